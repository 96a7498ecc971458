"""The operators that `max.graph.ops` has too.

Each entry takes a function that gives an operand's MAX value, the result's type, and then the
arguments of the operator's meaning.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from max.dtype import DType
from max.graph import ops

from refgraph.ir import dtypes
from refgraph.ir.values import Tensor

Lift: TypeAlias = Callable[[Tensor], Any]
Build: TypeAlias = Callable[..., Any]


def known(x: Tensor) -> Any:
    if x.data is None:
        raise NotImplementedError("an axis, a bound or a step is known only at run time")
    return x.data.tolist()


def _shape(x: Tensor) -> list[Any]:
    return list(x.shape or ())


def _direct(function: Build) -> Build:
    return lambda lift, _, *operands: function(*map(lift, operands))


def _on_floats(function: Build) -> Build:
    """On integers MAX means something else by it: `/` gives floats, and a mean is exact."""

    def build(lift: Lift, result: Tensor, *operands: Tensor, **attributes: Any) -> Any:
        if any(x and not dtypes.is_float(x.dtype) for x in operands[:1]):
            raise NotImplementedError("MAX has this operator only for floats")
        return function(lift, result, *operands, **attributes)

    return build


def _folded(function: Build) -> Build:
    return lambda lift, _, *operands: reduce(function, map(lift, operands))


def _along_axis(function: Build) -> Build:
    return lambda lift, _, x, *, axis: function(lift(x), axis=axis)


def _reduction(function: Build) -> Build:
    def build(
        lift: Lift, result: Tensor, x: Tensor, axes: Tensor | None = None, **attributes: int
    ) -> Any:
        listed = known(axes) if axes else []
        every = [] if attributes["noop_with_empty_axes"] else range(len(_shape(x)))
        reduced = reduce(lambda y, axis: function(y, axis=axis), listed or every, lift(x))
        return ops.reshape(reduced, _shape(result))

    return build


def _search(function: Build) -> Build:
    def build(lift: Lift, result: Tensor, x: Tensor, **attributes: int) -> Any:
        if attributes["select_last_index"]:
            raise NotImplementedError("MAX picks the first of equals")
        return ops.reshape(function(lift(x), axis=attributes["axis"]), _shape(result))

    return build


def _reshape(lift: Lift, result: Tensor, x: Tensor, *_: Any, **__: Any) -> Any:
    return ops.reshape(lift(x), _shape(result))


def _cast(lift: Lift, result: Tensor, x: Tensor, **_: Any) -> Any:
    return ops.cast(lift(x), DType.from_numpy(result.dtype))


def _transpose(lift: Lift, _: Tensor, x: Tensor, *, perm: Any) -> Any:
    return ops.permute(lift(x), list(range(len(_shape(x)))[::-1] if perm is None else perm))


def _slice(
    lift: Lift,
    _: Tensor,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Any:
    sizes, count = _shape(x), len(known(starts))
    indices = [slice(None)] * len(sizes)
    listed = known(axes) if axes else range(count), known(steps) if steps else [1] * count
    for start, end, axis, step in zip(known(starts), known(ends), *listed, strict=True):
        if step < 0:
            raise NotImplementedError("MAX slices only forward")
        first, last, _step = slice(start, end).indices(sizes[axis])  # MAX does not clamp
        indices[axis] = slice(first, max(first, last), step)
    return lift(x)[tuple(indices)]


_SAME = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Add": ops.add,
    "And": ops.logical_and,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "IsNaN": ops.is_nan,
    "Less": lambda a, b: ops.greater(b, a),
    "LessOrEqual": lambda a, b: ops.greater_equal(b, a),
    "Log": ops.log,
    "Log1p": ops.log1p,
    "MatMul": ops.matmul,
    "Mul": ops.mul,
    "Neg": ops.negate,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Relu": ops.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sqrt": ops.sqrt,
    "Sub": ops.sub,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.logical_xor,
}

OPERATORS: dict[str, Build] = {
    **{name: _direct(function) for name, function in _SAME.items()},
    "Div": _on_floats(_direct(ops.div)),
    "Pow": _on_floats(lambda lift, y, x, e: ops.pow(lift(x), _cast(lift, y, e))),
    "Gelu": lambda lift, _, x, *, approximate: ops.gelu(lift(x), approximate),
    "Max": _folded(ops.max),
    "Min": _folded(ops.min),
    "Softmax": _along_axis(ops.softmax),
    "LogSoftmax": _along_axis(ops.logsoftmax),
    "ReduceSum": _reduction(ops.sum),
    "ReduceProd": _reduction(ops.prod),
    "ReduceMean": _on_floats(_reduction(ops.mean)),
    "ReduceMax": _reduction(ops.max),
    "ReduceMin": _reduction(ops.min),
    "ArgMax": _search(ops.argmax),
    "ArgMin": _search(ops.argmin),
    "Cast": _cast,
    "Retype": _cast,
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Rebind"), _reshape),
    "Expand": lambda lift, result, x, _: ops.broadcast_to(lift(x), _shape(result)),
    "Transpose": _transpose,
    "Slice": _slice,
    "Concat": lambda lift, _, *parts, axis: ops.concat([lift(x) for x in parts], axis),
    "Gather": lambda lift, _, x, indices, *, axis: ops.gather(lift(x), lift(indices), axis),
}
