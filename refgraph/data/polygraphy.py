"""The files of Polygraphy's `--save-inputs` and `--save-outputs`: JSON, with `.npy` in base64."""

import base64
import io
from pathlib import Path
from typing import Any, TypeAlias

from refgraph.data import npz
from refgraph.errors import InputError

Runs: TypeAlias = dict[str, list[dict[str, Any]]]
"""By runner, the values of each iteration. Inputs have no runner, and stand under ""."""

_CLASS = "polygraphy_class"


def is_saved(found: Any) -> bool:
    """Whether some parsed JSON is Polygraphy's: results, one set of inputs, or a list of sets."""
    first = found[0] if isinstance(found, list) and found else found
    return isinstance(first, dict) and any(map(_has_class, (first, *first.values())))


def _has_class(x: Any) -> bool:
    item = x[0] if isinstance(x, list) and x else x
    return isinstance(item, dict) and _CLASS in item


def iteration_files(folder: Path) -> list[Path]:
    """Given a path without a suffix, Polygraphy makes a folder with a file for each iteration."""
    return sorted(folder.glob(f"{'[0-9]' * 10}.json"))


def decode(found: Any, path: Path) -> Runs:
    try:
        match found:
            case {"polygraphy_class": "RunResults", "lst": list(runners)}:
                runs: Runs = {}
                for name, iterations in runners:
                    label = f"{name} ({len(runs) + 1})" if name in runs else str(name)
                    runs[label] = [_values(one["outputs"], path) for one in iterations]
                if not runs or not all(runs.values()):
                    raise InputError(f"{path} has no results, or a runner without any")
                return runs
            case {"polygraphy_class": other}:
                raise InputError(
                    f"{path} holds Polygraphy's {other}; give a file of --save-inputs or"
                    " --save-outputs"
                )
        return {"": [_values(one, path) for one in (found if isinstance(found, list) else [found])]}
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not as Polygraphy writes it: {error!r:.200}") from None


def _values(saved: dict[str, Any], path: Path) -> dict[str, Any]:
    return {name: _value(x, f"{name!r} in {path}") for name, x in saved.items()}


def _value(x: Any, place: str) -> Any:
    match x:
        case {"polygraphy_class": "LazyArray" | "LazyNumpyArray", "values": inner}:
            return _value(inner, place)
        case {"polygraphy_class": "ndarray", "array": str(text)}:
            return npz.read_stream(io.BytesIO(base64.b64decode(text, validate=True)), place)
        case {"polygraphy_class": "Tensor"}:
            raise InputError(
                f"{place} is a pickled PyTorch tensor, and refgraph unpickles nothing; give"
                " Polygraphy NumPy arrays, or save the tensors with safetensors"
            )
        case list():
            return [_value(item, place) for item in x]
        case None:
            return None
    found = f"its {_CLASS} is {x.get(_CLASS)!r}" if isinstance(x, dict) else f"it is {x!r:.40}"
    raise InputError(f"{place} is not a NumPy array as Polygraphy saves one: {found}")
