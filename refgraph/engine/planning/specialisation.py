"""How much a plan may assume about a value, which is all that goes into its cache key."""

from collections.abc import Hashable, Sequence

import numpy as np

from refgraph.ir import dtypes, sizes
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value

MOST_STATIC = 4096
"""The most elements in a value that is computed while planning."""

MOST_STATIC_FLOATS = 16
"""A float constant with more elements is a weight. Smaller ones may be scales or exponents."""


class Static(Tensor):
    """The plan is made for these very contents."""

    __slots__ = ()


class Counted(Static):
    """Sizes that one segment hands to a later one, whose plan may leave them open."""

    __slots__ = ()


class Fixed(Tensor):
    """The same in every run, as a weight is. It may be packed, but the plan does not read it."""

    __slots__ = ()


class Fresh(Tensor):
    """A kernel's result in an array of its own, which the caller can have without a copy."""

    __slots__ = ()


def static(x: Tensor) -> Static:
    return Static(x.dtype, x.shape, x.data)


def counted(dtype: dtypes.DType, shape: tuple[int, ...], listed: Sequence[int]) -> Counted:
    return Counted(dtype, shape, np.array(listed, dtype).reshape(shape))


def is_static(x: Value | None) -> bool:
    """Whether the plan has its elements, as numbers or as sizes."""
    return isinstance(x, Tensor) and (isinstance(x, Static) or x.symbolic is not None)


def is_open(x: Value | None) -> bool:
    """Whether a stand-in's shape or elements may differ between two runs of its plan."""
    has_sizes = isinstance(x, Tensor) and x.symbolic is not None
    return has_sizes or (isinstance(x, Tensor | Buffer) and sizes.vary(x.shape or ()))


def constant(x: Tensor) -> Tensor:
    most = MOST_STATIC_FLOATS if dtypes.is_float(x.dtype) else MOST_STATIC
    is_small = x.array.size <= most or x.dtype == dtypes.STRING
    return (Static if is_small else Fixed)(x.dtype, x.shape, x.data)


def varying(value: Value, known: type[Tensor] = Static) -> Value:
    """The same value, but not marked as `known`, so that nothing is made specially for it."""
    return Tensor(value.dtype, value.shape, value.data) if isinstance(value, known) else value


def stand_in(value: Value) -> Value:
    """What planning sees of a value. Unless that is all of it, it is a new object."""
    if is_static(value):
        return value
    if isinstance(value, Tensor):
        return (Fixed if isinstance(value, Fixed) else Tensor)(value.dtype, value.shape)
    return Buffer(value.dtype, value.shape) if isinstance(value, Buffer) else _shapeless(value)


def _shapeless(value: Value) -> Value:
    match value:
        case Seq(element):
            return Seq(Tensor(element.dtype, None))
        case Opt(Tensor(dtype)):
            return Opt(Tensor(dtype, None))
        case Opt(Seq(element)):
            return Opt(Seq(Tensor(element.dtype, None)))
    return value


def signature(value: Value | None) -> Hashable:
    """Two values share a signature if their stand-ins cannot be told apart."""
    if type(value) is Tensor:
        return value.dtype, value.shape, False
    if isinstance(value, Static):
        data = value.array
        contents = tuple(data.flat) if value.dtype == dtypes.STRING else data.tobytes()
        return value.dtype, value.shape, contents
    if isinstance(value, Tensor):
        return value.dtype, value.shape, isinstance(value, Fixed)
    if isinstance(value, Buffer):
        return value.dtype, value.shape
    return value and str(_shapeless(value))


def open_signature(value: Value | None) -> Hashable:
    """The same for stand-ins within one plan, which may be open."""
    if not isinstance(value, Tensor | Buffer) or not is_open(value):
        return signature(value)
    listed = getattr(value, "symbolic", None)
    elements = None if listed is None else tuple(map(sizes.key_of, listed.flat))
    return type(value).__name__, value.dtype, tuple(map(sizes.key_of, value.shape or ())), elements
