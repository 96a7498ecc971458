"""Several sets of inputs, as `--samples` takes them."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from refgraph.data.files import read_input_sets
from refgraph.errors import InputError, RefgraphError
from refgraph.interpreter.feeds import admit
from refgraph.ir.graphs import Program
from refgraph.semantics.unknown import UnknownOperators
from refgraph.semantics.verify import verify

_SUFFIXES = (".npz", ".npy", ".safetensors", ".json", ".pb")


def sample_paths(folder: Path) -> list[Path]:
    """One file or one `test_data_set_N` for each set, in the order of the numbers in their names.
    If there are such folders, they are the samples, whatever lies beside them. A file stands for
    itself, since Polygraphy saves many sets in one."""
    if folder.is_file():
        return [folder]
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    sets = [x for x in entries if x.is_dir() and x.name.lower().startswith("test_data_set_")]
    found = sets or [x for x in entries if x.suffix.lower() in _SUFFIXES and not x.is_dir()]
    if not found:
        raise InputError(
            f"{folder} has no samples: no test_data_set_N folder, and no file that ends in"
            f" {', '.join(_SUFFIXES)}"
        )
    return sorted(found, key=_natural)


def read_samples(
    folder: Path, program: Program, note: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    """Each set by the name of its file or folder. One that does not fit the model is refused."""
    samples = {}
    for name, found in read_each(folder, program, note).items():
        if isinstance(found, RefgraphError):
            raise found
        samples[name] = found
    return samples


def read_each(
    folder: Path, program: Program, note: Callable[[str], None]
) -> dict[str, dict[str, Any] | RefgraphError]:
    """The same, with the error in place of a set that cannot be used."""
    main, notes = None, list[str]()
    with suppress(UnknownOperators):  # a check can go on with those, and admits the feeds itself
        main = verify(program)
    samples: dict[str, dict[str, Any] | RefgraphError] = {}
    for path in sample_paths(folder):
        try:
            sets = read_input_sets([path], program, notes.append)
        except InputError as error:
            samples[path.name] = _placed(error, path)
            continue
        for name, feeds in zip(set_names(path, len(sets)), sets, strict=True):
            try:
                if main:
                    admit(main, feeds)
                samples[name] = feeds
            except InputError as error:
                samples[name] = _placed(error, path.with_name(name))
    for text in dict.fromkeys(notes):
        note(text)
    return samples


def _placed(error: InputError, path: Path) -> RefgraphError:
    return error if str(path) in str(error) else error.at(str(path))


def set_names(path: Path, count: int) -> list[str]:
    """For the sets in one file. Polygraphy counts its iterations from 0."""
    return [path.name] if count == 1 else [f"{path.name}[{i}]" for i in range(count)]


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
