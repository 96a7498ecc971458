"""A correct backend that takes every liberty, and computes nothing as the reference does.

It works in float32, or in float64 for float64, and rounds every step of a composite. It adds up
backward, one term at a time; divides by a reciprocal; flushes subnormal results; keeps 16-bit
values in 32 bits between nodes; runs the nodes in a shuffled order; takes the last answer to each
open question; and leaves garbage wherever a result is undefined.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.main_graph import run_main
from refgraph.ir import Tensor, dtypes
from refgraph.onnx import from_proto
from refgraph.oracle.answers import Shuffled
from refgraph.semantics import table
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.domains.onnx.sums import reduce_axes
from refgraph.semantics.verify import Typing, verify

Array = np.ndarray
_USUAL = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)


def run(model: Any, feeds: dict[str, Any]) -> list[Any]:
    return run_verified(verify(from_proto(model)), feeds)


def run_verified(main: Typing, feeds: dict[str, Any]) -> list[Any]:
    return run_main(main, feeds, _Native(_Liberal(1), Limits(steps=10_000)))


class _Native(Interpreter):
    def apply(self, operator: Any, operands: Any, attributes: Any) -> list[Any]:
        if operator in _KERNELS and operands[0].dtype in _USUAL:
            (due,) = operator.result_types(operands, attributes)
            arrays = [
                _working(x.array, x.dtype) if _is_float(x) else x and x.array for x in operands
            ]
            if (result := _KERNELS[operator](*arrays, **attributes)) is not None:
                return [Tensor(due.dtype, due.shape, _stored(result, due.dtype).reshape(due.shape))]
        return super().apply(operator, operands, attributes)


class _Liberal(Shuffled):
    def perturb(self, result: Array, dtype: Any, allowance: Any, *_: Any) -> Array:
        return _stored(result, dtype) if allowance.magnitude and dtype in _USUAL else result

    def round(self, x: Tensor) -> Tensor:
        if x.dtype in _USUAL and x.array.dtype != x.dtype:
            return Tensor(x.dtype, x.shape, _working(x.array, x.dtype).astype(np.float64))
        return super().round(x)

    def either(self, question: Unspecified, canonical: Any, *others: Any) -> Any:
        super().either(question, canonical, *others)
        return others[-1] if others else canonical

    def undefined(self, question: Unspecified, canonical: Array, where: Any = True) -> Array:
        x = np.asarray(super().undefined(question, canonical, where))
        if x.dtype.kind not in "fiu" or not np.any(where):
            return canonical
        return np.where(where, x.dtype.type(1), x).reshape(x.shape)


def _working(x: Array, dtype: Any) -> Array:
    return np.asarray(x).astype(np.float64 if dtype == dtypes.FLOAT64 else np.float32)


def _stored(x: Array, dtype: Any) -> Array:
    x = _working(x, dtype)
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x).astype(np.float64)


def _backward(combine: np.ufunc, terms: Array) -> Array:
    """Along the last axis. Unlike a reduction, an accumulation goes strictly in sequence."""
    if not terms.shape[-1]:
        return np.full(terms.shape[:-1], combine.identity, terms.dtype)
    return combine.accumulate(terms[..., ::-1], -1)[..., -1]


def _reduce(combine: np.ufunc, x: Array, axes: Array | None = None, **attributes: int) -> Array:
    over = reduce_axes.over(x, axes, **attributes)["axis"]
    over = tuple(range(x.ndim)) if over is None else over
    moved = np.moveaxis(x, over, range(x.ndim - len(over), x.ndim))
    kept, gone = moved.shape[: x.ndim - len(over)], moved.shape[x.ndim - len(over) :]
    return _backward(combine, moved.reshape(*kept, int(np.prod(gone))))


def _mean(x: Array, *axes: Array, **attributes: int) -> Array | None:
    total = _reduce(np.add, x, *axes, **attributes)
    return total * (total.size / x.dtype.type(x.size)) if x.size else None


def _matmul(a: Array, b: Array) -> Array:
    rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return _backward(np.add, rows[..., :, None, :] * columns.swapaxes(-1, -2)[..., None, :, :])


def _divide(a: Array, b: Array) -> Array:
    reciprocal = 1 / b
    usable = np.isfinite(reciprocal) & (np.abs(reciprocal) >= np.finfo(b.dtype).tiny)
    return np.where(usable, a * reciprocal, a / b)


def _softmax(x: Array, *, axis: int, logarithm: bool = False) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    total = np.expand_dims(_backward(np.add, np.moveaxis(np.exp(shifted), axis, -1)), axis)
    return shifted - np.log(total) if logarithm else np.exp(shifted) * (1 / total)


def _in_working_type(name: str) -> Callable[..., Array]:
    """NumPy's own float32 loops, in place of its float64 ones."""
    operator, _ = table.newest(name)
    choose = {"choose": _Liberal()} if "choose" in operator.signature.context else {}
    return partial(operator.meaning, **choose)


_FUNCTIONS: dict[str, Callable[..., Array | None]] = {
    "Div": _divide,
    "Erf": special.erf,
    "LogSoftmax": partial(_softmax, logarithm=True),
    "MatMul": _matmul,
    "ReduceMean": _mean,
    "ReduceProd": partial(_reduce, np.multiply),
    "ReduceSum": partial(_reduce, np.add),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax": _softmax,
    "Tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
    **{
        name: _in_working_type(name)
        for name in ("Conv", "Cos", "CumSum", "Einsum", "Exp", "Log", "Sin", "Sqrt", "Tan")
    },
}


def _is_float(x: Tensor | None) -> bool:
    return x is not None and dtypes.is_float(x.dtype)


_KERNELS = {table.newest(name)[0]: function for name, function in _FUNCTIONS.items()}
