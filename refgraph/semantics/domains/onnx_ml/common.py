"""What the operators of `ai.onnx.ml` share: rows of features, and parameters held as attributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor
from refgraph.semantics import typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.rules import Rule

NAME = "ai.onnx.ml"
NUMBERS = typesets.of("float32 float64 int32 int64")
LABELS = typesets.of("int64 string")

ROWS = Rule("An input is a matrix with a row for each example, or a vector for one example.")
WIDTH = Rule("The input has as many features as the attributes describe.")
ONE_FORM = Rule("Where several attributes can give the same list, exactly one of them does.")
LENGTHS = Rule("Each list has the length that the operator describes.")
KNOWN_CHOICE = Rule("An attribute that names a choice names one of those that are described.")

_DTYPES = {str: dtypes.STRING, float: dtypes.FLOAT32, int: dtypes.INT64}


def rows_and_width(x: Tensor, width: int | None = None) -> tuple[Dim, Dim]:
    """The numbers of examples and of features. There have to be `width` of those."""
    if x.shape is None:
        return UNKNOWN, UNKNOWN
    ROWS.require(len(x.shape) in (1, 2), f"found {x}")
    rows, found = (1, *x.shape)[-2:]
    WIDTH.require(width is None or not dims.differ(found, width), f"{x} does not have {width}")
    return rows, found


def as_rows(op: Ops, x: Term) -> Any:
    return op.Unsqueeze(x, [0]) if x.rank == 1 else x


def as_float_rows(op: Ops, x: Term) -> Any:
    return as_rows(op, x).computed_as(dtypes.FLOAT32)


def one_of(attributes: Mapping[str, Any], *names: str, required: bool = True) -> Array:
    """The one list or tensor among `names` that is given and not empty, as a vector."""
    lists = (attributes.get(name) for name in names)
    vectors = (np.ravel(x) if isinstance(x, np.ndarray) else x for x in lists if x is not None)
    given = [x for x in vectors if len(x)]
    if len(given) > 1 or (required and not given):
        ONE_FORM.fail(f"{len(given)} of {', '.join(names)} are given")
    if not given:
        return np.zeros(0, dtypes.FLOAT32)
    (items,) = given
    return items if isinstance(items, np.ndarray) else np.array(items, _DTYPES[type(items[0])])


def check_length(name: str, items: Any, *allowed: int) -> None:
    found = 0 if items is None else len(items)
    LENGTHS.require(found in allowed, f"`{name}` has {found} entries, not {allowed[0]}")


def check_choice(name: str, value: Any, choices: Any) -> None:
    KNOWN_CHOICE.require(value in choices, f"`{name}` is {value!r}")


def drawn_floats(s: Any, count: int, low: int = -8, high: int = 8) -> list[float]:
    """For a recipe. They are quarters, as many generated inputs are, so that some of them tie."""
    return [s.integer(low, high) / 4 for _ in range(count)]


def drawn_labels(s: Any, count: int, ints: str = "classlabels_ints") -> dict[str, Any]:
    if s.chance(0.3):
        return {"classlabels_strings": [f"class {i}" for i in range(count)]}
    return {ints: s.source.sample(range(-1, 9), count) if s.chance(0.3) else list(range(count))}
