"""How much a plan may assume about a value, which is all that goes into its cache key."""

from collections.abc import Hashable

from refgraph.ir import dtypes
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value

MOST_STATIC = 4096
"""The most elements in a value that is computed while planning."""

MOST_STATIC_FLOATS = 16
"""A float constant with more elements is a weight. Smaller ones may be scales or exponents."""


class Static(Tensor):
    """The plan is made for these very contents."""

    __slots__ = ()


class Fixed(Tensor):
    """The same in every run, as a weight is. It may be packed, but the plan does not read it."""

    __slots__ = ()


class Fresh(Tensor):
    """A kernel's result in an array of its own, which the caller can have without a copy."""

    __slots__ = ()


def static(x: Tensor) -> Static:
    return Static(x.dtype, x.shape, x.data)


def constant(x: Tensor) -> Tensor:
    most = MOST_STATIC_FLOATS if dtypes.is_float(x.dtype) else MOST_STATIC
    is_static = x.array.size <= most or x.dtype == dtypes.STRING
    return (Static if is_static else Fixed)(x.dtype, x.shape, x.data)


def varying(value: Value, known: type[Tensor] = Static) -> Value:
    """The same value, but not marked as `known`, so that nothing is made specially for it."""
    return Tensor(value.dtype, value.shape, value.data) if isinstance(value, known) else value


def stand_in(value: Value) -> Value:
    """What planning sees of a value. Unless that is all of it, it is a new object."""
    if isinstance(value, Static):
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
    if isinstance(value, Static):
        data = value.array
        contents = tuple(data.flat) if value.dtype == dtypes.STRING else data.tobytes()
        return value.dtype, value.shape, contents
    if isinstance(value, Tensor):
        return value.dtype, value.shape, isinstance(value, Fixed)
    if isinstance(value, Buffer):
        return value.dtype, value.shape
    return value and str(_shapeless(value))
