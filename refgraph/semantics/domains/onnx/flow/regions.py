"""What the operators that run regions share: checking a region, and stacking what it gives."""

from collections.abc import Sequence

import numpy as np

from refgraph.errors import GraphError
from refgraph.ir import dtypes
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor, Value, shapes_differ
from refgraph.semantics import rules
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body

SCANNED = Rule("A scan output is a tensor, of the same shape in every iteration.")

EMPTY_SCAN = Unspecified(
    "After no iterations, only the length 0 of a scan output is fixed. Canonically its other sizes"
    " are those that the body would give. One that only a run could tell is as the body declares"
    " it, or else 0.",
    undefined=True,
)


def check_region(body: Body, inputs: int, outputs: int) -> None:
    found = len(body.region.inputs), len(body.region.outputs)
    rules.REGION_ARITY.require(
        found == (inputs, outputs),
        f"{body.region.name!r} has {found[0]} input(s) and {found[1]} output(s), not {inputs} and"
        f" {outputs}",
    )


def is_constraint(error: GraphError) -> bool:
    """Whether an operator's own constraint broke, which other shapes might keep."""
    return ".C" in (error.rule or "")


def listing(values: Sequence[Value]) -> str:
    return f"({', '.join(map(str, values))})"


def stacked_type(value: Value, *lengths: Dim) -> Tensor:
    if not isinstance(value, Tensor):
        SCANNED.fail(f"found {value}")
    return Tensor(value.dtype, None if value.shape is None else (*lengths, *value.shape))


class Stack:
    """One scan output, as the iterations add to it."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._first: Tensor | None = None
        self._rows: list[Array] = []

    def add(self, value: Value) -> None:
        assert isinstance(value, Tensor)
        first = self._first = self._first or Tensor(value.dtype, value.shape)
        if value.shape != first.shape:
            SCANNED.fail(f"found {first}, then {value}")
        self._body.afford(stacked_type(first, len(self._rows) + 1))
        # A view would keep alive the whole tensor that the iteration cut it from.
        self._rows.append(value.array if value.array.base is None else value.array.copy())

    def result(self) -> Tensor:
        assert self._first
        data = np.stack(self._rows)
        return Tensor(self._first.dtype, data.shape, data)


def blank(shape: Sequence[Dim], dtype: DType) -> Array:
    """Zeros, or empty strings. A size that is not known is taken as 0."""
    sizes = [size if isinstance(size, int) else 0 for size in shape]
    return np.full(sizes, dtypes.zero(dtype), dtype)


def empty_stacks(
    body: Body, would_give: Sequence[Value], first: int, choose: Choices
) -> list[Tensor]:
    """The scan outputs after no iterations. The body's outputs from `first` on are their slices."""
    stacks = []
    for value, port in zip(would_give[first:], body.region.outputs[first:], strict=True):
        assert isinstance(value, Tensor)
        empty = blank((0, *_slice_shape(value, port.type)), value.dtype)
        stacks.append(Tensor.of(choose.undefined(EMPTY_SCAN, empty)))
    return stacks


def _slice_shape(inferred: Tensor, declared: Value | None) -> Dims:
    """The inferred shape, with the declared one filling its gaps unless the two disagree."""
    claimed = declared.shape if isinstance(declared, Tensor) else None
    if inferred.shape is None or claimed is None or shapes_differ(inferred.shape, claimed):
        return (claimed if inferred.shape is None else inferred.shape) or ()
    pairs = zip(inferred.shape, claimed, strict=True)
    return tuple(size if isinstance(size, int) else claim for size, claim in pairs)
