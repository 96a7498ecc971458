"""Recipes: each adds an operator on a given tensor, with operands and attributes that fit it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from refgraph.fuzz.scope import Scope
from refgraph.fuzz.tensors import arrays
from refgraph.ir import dtypes
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.graphs import AttributeRef
from refgraph.ir.values import Tensor

DTYPES = (dtypes.FLOAT32, dtypes.INT64, dtypes.FLOAT64, dtypes.INT32)
MAX_RANK = 4
MAX_SIZE = 64
"""Recipes that grow a tensor stop here, counting a symbol as 3."""


class Recipe(NamedTuple):
    fits: Callable[[Tensor], object]
    add: Callable[[Scope, str], object]


def shape_of(x: Tensor) -> Dims:
    assert x.shape is not None
    return x.shape


def _is_number(x: Tensor) -> bool:
    return x.dtype != dtypes.BOOL


def _is_float(x: Tensor) -> bool:
    return dtypes.is_float(x.dtype)


def _can_grow(x: Tensor) -> bool:
    plain = all(isinstance(dim, int) or len(dim.terms) == 1 for dim in shape_of(x))
    return plain and math.prod(d if isinstance(d, int) else 3 for d in shape_of(x)) < MAX_SIZE


def _axis(scope: Scope, rank: int) -> int:
    return scope.draw(st.integers(-rank, rank - 1))


def _partner(scope: Scope, name: str) -> str:
    """A tensor of the same dtype that broadcasts to this one's shape."""
    x = scope.tensor(name)

    def fits(other: Tensor) -> bool:
        pairs = zip(reversed(shape_of(other)), reversed(shape_of(x)), strict=False)
        shorter = len(shape_of(other)) <= len(shape_of(x))
        return other.dtype == x.dtype and shorter and all(a in (1, b) for a, b in pairs)

    if scope.draw(st.booleans()):
        tail = [dim if isinstance(dim, int) else 1 for dim in shape_of(x)]
        shape = tuple(tail[scope.draw(st.integers(0, len(tail))) :])
        return scope.constant(scope.draw(arrays(x.dtype, shape)))
    return scope.choose(scope.tensors(fits))


def _unary(*ops: str) -> Callable[[Scope, str], str]:
    return lambda scope, x: scope.emit(scope.choose(ops), x)


def _binary(*ops: str) -> Callable[[Scope, str], str]:
    def add(scope: Scope, x: str) -> str:
        operands = scope.draw(st.permutations([x, _partner(scope, x)]))
        return scope.emit(scope.choose(ops), *operands)

    return add


def _leaky_relu(scope: Scope, x: str) -> str:
    references = [AttributeRef(name) for name in scope.references]
    return scope.emit("LeakyRelu", x, alpha=scope.choose([*references, 0.5, -2.0]))


def _where(scope: Scope, x: str) -> str:
    test = scope.emit(scope.choose(["Less", "Equal"]), x, _partner(scope, x))
    return scope.emit("Where", test, x, _partner(scope, x))


def _cast(scope: Scope, x: str) -> str:
    return scope.emit("Cast", x, to=dtypes.TABLE[scope.choose(DTYPES)].code)


def _reduce(scope: Scope, x: str) -> str:
    rank = len(shape_of(scope.tensor(x)))
    axes = scope.draw(st.lists(st.integers(0, rank - 1), min_size=1, unique=True))
    op = scope.choose(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"])
    return scope.emit(op, x, scope.constant(axes), keepdims=scope.draw(st.integers(0, 1)))


def _softmax(scope: Scope, x: str) -> str:
    axis = _axis(scope, len(shape_of(scope.tensor(x))))
    return scope.emit(scope.choose(["Softmax", "LogSoftmax"]), x, axis=axis)


def _transpose(scope: Scope, x: str) -> str:
    perm = scope.draw(st.permutations(range(len(shape_of(scope.tensor(x))))))
    return scope.emit("Transpose", x, perm=tuple(perm))


def _unsqueeze(scope: Scope, x: str) -> str:
    axis = _axis(scope, len(shape_of(scope.tensor(x))) + 1)
    return scope.emit("Unsqueeze", x, scope.constant([axis]))


def _reshape(scope: Scope, x: str) -> str:
    """To the reverse of its own shape, computed in the graph as exporters do."""
    order = scope.constant(np.arange(len(shape_of(scope.tensor(x))))[::-1].copy())
    target = scope.emit("Gather", scope.emit("Shape", x, offer=False), order, offer=False)
    return scope.emit("Reshape", x, target, allowzero=1)


def _concat(scope: Scope, x: str) -> str:
    like = scope.tensor(x)
    others = scope.tensors(lambda y: (y.dtype, y.shape) == (like.dtype, like.shape))
    return scope.emit("Concat", x, scope.choose(others), axis=_axis(scope, len(shape_of(like))))


def _filled_axes(x: Tensor) -> list[tuple[int, int]]:
    return [(axis, dim) for axis, dim in enumerate(shape_of(x)) if isinstance(dim, int) and dim]


def _gather(scope: Scope, x: str) -> str:
    axis, size = scope.choose(_filled_axes(scope.tensor(x)))
    index = st.integers(-size, size - 1)
    indices = scope.draw(index | st.lists(index, min_size=1, max_size=3))
    return scope.emit("Gather", x, scope.constant(indices), axis=axis)


def _slice(scope: Scope, x: str) -> str:
    axis, size = scope.choose(_filled_axes(scope.tensor(x)))
    start, end = (scope.draw(st.integers(-size - 1, size + 1)) for _ in range(2))
    entries = (start, end, axis, scope.choose([1, 2, -1]))
    return scope.emit("Slice", x, *(scope.constant([entry]) for entry in entries))


def _matmul(scope: Scope, x: str) -> str:
    like = scope.tensor(x)
    inner: Dim = shape_of(like)[-1]
    assert isinstance(inner, int)
    weight = scope.draw(arrays(like.dtype, (inner, scope.draw(st.integers(1, 3)))))
    return scope.emit("MatMul", x, scope.constant(weight))


RECIPES = (
    Recipe(_is_number, _binary("Add", "Sub", "Mul", "Max", "Min")),
    Recipe(_is_number, _unary("Neg", "Abs")),
    Recipe(_is_float, _unary("Relu", "Tanh", "Sigmoid", "Exp", "Erf", "Sqrt", "Floor")),
    Recipe(_is_float, _binary("Div")),
    Recipe(_is_float, _leaky_relu),
    Recipe(_is_number, _where),
    Recipe(lambda _: True, _cast),
    Recipe(lambda x: _is_number(x) and x.shape, _reduce),
    Recipe(lambda x: _is_float(x) and x.shape, _softmax),
    Recipe(lambda x: x.shape, _transpose),
    Recipe(lambda x: len(shape_of(x)) < MAX_RANK, _unsqueeze),
    Recipe(lambda x: x.shape, _reshape),
    Recipe(lambda x: x.shape and _can_grow(x), _concat),
    Recipe(_filled_axes, _gather),
    Recipe(_filled_axes, _slice),
    Recipe(lambda x: _is_number(x) and x.shape and isinstance(x.shape[-1], int), _matmul),
)
