"""The `cpu` engine's kernel table. See `docs/engines.md`.

A kernel here is a function of arrays with the signature of the meaning that it stands in for. The
type rule has already checked its arguments.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np

from refgraph._kernels.elementwise import Binary, Unary, binary, unary
from refgraph._kernels.layout import DTYPES
from refgraph._kernels.rows import Reduction, reduce, softmax
from refgraph.interpreter.evaluate import Kernel
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import table
from refgraph.semantics.operator import Attributes, Operands, Operator


def _power(base: Array, exponent: Array) -> Array | None:
    return binary(Binary.POW, base, exponent) if exponent.dtype == base.dtype else None


def _matmul(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # one tall product is faster than a batch of short ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[-1])
    return np.asarray(a @ b)


def _reduce(
    reduction: Reduction,
    x: Array,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Array:
    listed = [] if axes is None else sorted({axis % x.ndim for axis in axes.tolist()})
    if not listed and not noop_with_empty_axes:
        listed = list(range(x.ndim))
    result = reduce(reduction, x, listed)
    return np.expand_dims(result, listed) if keepdims else result


_FUNCTIONS: dict[str, Callable[..., Array | None]] = {
    "Abs": partial(unary, Unary.ABS),
    "Ceil": partial(unary, Unary.CEIL),
    "Cos": partial(unary, Unary.COS),
    "Erf": partial(unary, Unary.ERF),
    "Exp": partial(unary, Unary.EXP),
    "Floor": partial(unary, Unary.FLOOR),
    "Log": partial(unary, Unary.LOG),
    "Neg": partial(unary, Unary.NEG),
    "Reciprocal": partial(unary, Unary.RECIPROCAL),
    "Relu": partial(unary, Unary.RELU),
    "Sigmoid": partial(unary, Unary.SIGMOID),
    "Sin": partial(unary, Unary.SIN),
    "Sqrt": partial(unary, Unary.SQRT),
    "Tanh": partial(unary, Unary.TANH),
    "Add": partial(binary, Binary.ADD),
    "Div": partial(binary, Binary.DIV),
    "Mul": partial(binary, Binary.MUL),
    "Sub": partial(binary, Binary.SUB),
    "Pow": _power,
    "ReduceMax": partial(_reduce, Reduction.MAX),
    "ReduceMean": partial(_reduce, Reduction.MEAN),
    "ReduceMin": partial(_reduce, Reduction.MIN),
    "ReduceSum": partial(_reduce, Reduction.SUM),
    "LogSoftmax": partial(softmax, log=True),
    "Softmax": softmax,
    "MatMul": _matmul,
}


def kernels() -> Mapping[Operator, Kernel]:
    """For the newest definitions only: an older one reaches them through its expansion."""
    return {table.newest(name)[0]: partial(_run, function) for name, function in _FUNCTIONS.items()}


def _run(
    function: Callable[..., Array | None],
    operands: Operands,
    attributes: Attributes,
    _: list[Value],
) -> list[Value] | None:
    """Runs a kernel whose one result has the dtype of its first operand, or declines."""
    tensors = cast(Sequence[Tensor], operands)
    dtype = tensors[0].dtype
    if dtype not in DTYPES:
        return None
    # Inside an expansion, literals and unrounded steps are held as float64, and stay so.
    wide = any(x is not None and x.array.dtype == dtypes.FLOAT64 for x in tensors)
    result = function(*_held_as(dtypes.FLOAT64 if wide else dtype, tensors), **attributes)
    if result is not None and not wide and not np.isfinite(result).all():
        # Only a node's result may overflow: not a partial sum, nor a step of an expansion.
        result = function(*_held_as(dtypes.FLOAT64, tensors), **attributes)
    return None if result is None else [Tensor(dtype, result.shape, result)]


def _held_as(dtype: DType, tensors: Sequence[Tensor | None]) -> list[Array | None]:
    def held(x: Tensor) -> Array:
        return x.array.astype(dtype, copy=False) if dtypes.is_float(x.dtype) else x.array

    return [None if x is None else held(x) for x in tensors]
