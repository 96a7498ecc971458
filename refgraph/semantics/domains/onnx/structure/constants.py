"""Operators that make a tensor, or pass one on."""

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import typesets
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Constants")

ONE_VALUE = Rule("Exactly one attribute is given.")

_SHORTHANDS = [f"value_{kind}{s}" for kind in ("float", "int", "string") for s in ("", "s")]


@family.structural(
    "Constant",
    (1, 9, 11, 12, 13, 19, 21, 23, 24, 25),
    "-> T",
    # Version 1 lists only floats, but exporters wrote integers from the start and all accept them.
    types={"T": typesets.STORABLE},
    added={"sparse_value": 11, **dict.fromkeys(_SHORTHANDS, 12)},
    rules=(ONE_VALUE,),
)
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Tensor:
    """The tensor that its one attribute holds.

    Takes:
        value: Any tensor.
        sparse_value: A sparse tensor, which is made dense when it is loaded.
        value_float, value_int, value_string: A scalar of float32, of int64 or of strings.
        value_floats, value_ints, value_strings: A vector of float32, of int64 or of strings.
    Gives:
        held
    Where:
        held: The shape of the attribute that is given.

    >>> op.Constant(value_ints=[2, 3])
    int64[2] [2, 3]
    """
    forms = [
        (value, None),
        (sparse_value, None),
        (value_float, dtypes.FLOAT32),
        (value_floats, dtypes.FLOAT32),
        (value_int, dtypes.INT64),
        (value_ints, dtypes.INT64),
        (value_string, dtypes.STRING),
        (value_strings, dtypes.STRING),
    ]
    given = [np.asarray(contents, dtype) for contents, dtype in forms if contents is not None]
    ONE_VALUE.require(len(given) == 1, f"{len(given)} are given")
    return Tensor.of(given[0])


@family.structural("Identity", (1, 13, 14, 16, 19, 21, 23, 24, 25), "value -> value")
def identity(x: Value) -> Value:
    """Its input, unchanged.

    Takes:
        x: A tensor, a sequence, an optional or a map.
    Gives:
        x.shape

    >>> op.Identity([1.5])
    float32[1] [1.5]
    """
    return x
