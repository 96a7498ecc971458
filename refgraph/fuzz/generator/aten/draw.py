"""What the recipes share: drawing ATen's kinds of argument, and adding a node that holds them."""

from collections.abc import Collection, Sequence
from typing import Any

from refgraph.data.elements import ANY, Interval
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.context import Context
from refgraph.fuzz.generator.scope import Unfit, Variable
from refgraph.fuzz.generator.swarm import any_dtype
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.semantics.domains.aten.overloads import REALS, Schema
from refgraph.semantics.signature import Number


def require(holds: object) -> None:
    if not holds:
        raise Unfit


def add(s: Context, op: str, /, *tensors: Variable | None, results: Any = 1, **given: Any) -> Any:
    """A Variable among the attributes is a number that only a run knows."""
    schema = signature_of(op, s.opset)
    assert isinstance(schema, Schema)
    attributes, numbers = schema.stored(given, Variable)
    omitted = [None] * (len(schema.inputs) - 1 - len(tensors)) if numbers else []
    return s.scope.add(op, *tensors, *omitted, *numbers, results=results, **attributes)


def emit(s: Context, /, *tensors: Variable | None, **given: Any) -> None:
    s.scope.offer(*add(s, s.op, *tensors, **given))


def name(s: Context) -> str:
    return s.op.partition(".")[2]


def flag(s: Context) -> bool:
    return s.chance(0.5)


def dtype(s: Context, among: Collection[DType] = REALS) -> DType:
    """Often that of the graph's other data."""
    constraints = s.scope.draft.constraints
    usable = (x for x in dtypes.TABLE if x in among)
    allowed = [x for x in usable if constraints.allows_data(s.op, [dtypes.name_of(x)])]
    require(allowed)
    usual = s.scope.swarm.dtype
    return usual if usual in allowed and s.chance(0.4) else any_dtype(s.source, allowed)


def number(s: Context, like: DType, *, any_kind: bool = False) -> Number:
    """One that the dtype holds, unless it may be of `any_kind`, and so promote."""
    if dtypes.is_float(like) or (any_kind and s.chance(0.3)):
        return s.choice([0.5, 2, -1, 0.1, 1.0, 3, -2.5, 0, 1e-3, 7.0])
    if like == dtypes.BOOL:
        return flag(s)
    return s.choice([2, 1, 3, 0, 7] + [-1, -3] * (like != dtypes.UINT8))


def size_of(s: Context, x: Variable, axis: int, share: float = 0.25) -> Any:
    """The size of an axis, which is sometimes read from `x` in the run."""
    if s.scope.draft.allows("aten.sym_size.int") and s.chance(share):
        return add(s, "aten.sym_size.int", x, dim=axis)[0]
    return x.shape[axis]


def other(s: Context, x: Variable, interval: Interval = ANY, position: int = 1) -> Variable:
    """A second operand, which is sometimes of another dtype, or of rank 0."""
    kind = dtype(s, s.allowed(position)) if s.chance(0.3) else x.dtype
    return s.operand(kind, () if s.chance(0.12) else s.compatible(x.shape), interval, 0.15)


def places(s: Context, shape: Sequence[int], size: int, *, signed: bool = False) -> Variable:
    require(size)
    return s.within(dtypes.INT64, shape, -size if signed else 0, size - 1)


def replaced(shape: Sequence[int], axis: int, *sizes: Any) -> list[Any]:
    axis %= len(shape)
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]
