"""What is known of each result: its type, its shape, and its elements if they spell a shape."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.errors import GraphError, InputError, RefgraphWarning
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_text import dim_text
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.values import (
    Buffer,
    Opt,
    Seq,
    Shape,
    Tensor,
    Value,
    join_shapes,
    map_tensors,
    shapes_differ,
    show_shape,
    type_of,
)
from refgraph.onnx.builder.conversions import as_dtype
from refgraph.onnx.builder.dimensions import Size, as_dim, as_dims, constrain, register_dims, shown
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import NO_DTYPE, UNTYPED, is_typed
from refgraph.semantics import shapes


def describe(value: Value) -> str:
    if isinstance(value, Tensor) and not is_typed(value):
        return f"?{show_shape(value.shape)}"
    return str(spelled(value))


def spelled(value: Value) -> Value:
    """The type as a file holds it, where an expression is only the name of a dim."""

    def spell(x: Tensor) -> Tensor:
        named = (
            d if shown(d) == d or d == UNKNOWN else dims.symbol(dim_text(d)) for d in x.shape or ()
        )
        return Tensor(x.dtype, x.shape and tuple(named))

    return map_tensors(type_of(value), spell)


def merged(old: Value, new: Value, precise: bool = True) -> Value | None:
    """All that the two say of one result, or None if they contradict each other.

    Where they give a dim two ways the old one stays, unless `precise` and the new is a number.
    """

    def pick(a: Dim, b: Dim) -> Dim:
        return b if a == UNKNOWN or (precise and isinstance(b, int)) else a

    if old is UNTYPED or new is UNTYPED:
        return new if old is UNTYPED else old
    if isinstance(old, Seq | Opt) and isinstance(new, type(old)):
        element: Any = merged(old.element, new.element, precise)
        return element and replace(old, element=element)
    if not isinstance(old, Tensor | Buffer) or not isinstance(new, type(old)):
        return old if old == new else None
    if len({old.dtype, new.dtype} - {NO_DTYPE}) > 1 or shapes_differ(old.shape, new.shape):
        return None
    shape = old.shape if new.shape is None else new.shape
    if old.shape and new.shape:
        shape = tuple(map(pick, old.shape, new.shape))
    both = replace(old, dtype=old.dtype if is_typed(old) else new.dtype, shape=shape)
    if isinstance(both, Tensor) and isinstance(new, Tensor) and both.data is None:
        return both if new.symbolic is None else replace(both, symbolic=new.symbolic)
    return both


def known_type(g: BuilderState, name: str) -> Value:
    if not isinstance(name, str) or name not in g._types:
        g._check_known(name)
    return g._types[name]


def known_shape(g: BuilderState, name: str) -> Shape:
    value = g._types.get(name)
    return value.shape if isinstance(value, Tensor | Buffer) else None


def with_declared(g: BuilderState, name: str, found: Value) -> Value:
    """A new result's type, with what was declared of it. Nothing is changed yet."""
    value = merged(found, g._declared.get(name, UNTYPED))
    if value is None:
        declared = describe(g._declared[name])
        raise GraphError(f"{name!r} is declared {declared} but is {describe(found)}")
    _watch(g, name, UNTYPED, value)
    return value


def define(g: BuilderState, name: str, value: Value) -> None:
    g._known_names.add(name)
    g._outer.discard(name)
    record_type(g, name, value)


def record_type(g: BuilderState, name: str, value: Value) -> None:
    g._types[name] = value
    for axis, dim in enumerate(value.shape or () if isinstance(value, Tensor) else ()):
        if isinstance(dim, dims.Expr) and dim != UNKNOWN and dim not in g._sources:
            g._sources[dim] = name, axis
            register_dims(g, [dim])


def _watch(g: BuilderState, name: str, old: Value, new: Value) -> None:
    """Raises where an environment variable asks to see who sets this."""
    if not g._watching:
        return
    shape = getattr(new, "shape", None)
    if g._is_on("NULLSHAPE") and 0 in (shape or ()):
        raise GraphError(f"stopped by NULLSHAPE: {name!r} is {describe(new)}")
    events = {
        "ONNXSTOPTYPE": is_typed(new) and not is_typed(old),
        "ONNXSTOPSHAPE": shape != getattr(old, "shape", None),
        "ONNXSTOPSEQUENCE": isinstance(new, Seq),
        "ONNXSTOPVALUESHAPE": dim_elements(new) is not None,
    }
    for switch, happened in {"ONNXSTOP": any(events.values()), **events}.items():
        if happened and name in g._switches[switch]:
            g._stop_at(switch, name, f"it is {describe(new)}")


def declare(g: BuilderState, name: str, new: Value, precise: bool = True, exc: bool = True) -> bool:
    """Adds what the user says of a result, unless it contradicts what is known."""
    if not isinstance(name, str) or not name:
        raise GraphError(f"a result needs a name, not {name!r}")
    old = g._types.get(name, UNTYPED)
    value = merged(old, new, precise)
    if value is None:
        if exc:
            raise GraphError(f"{name!r} is {describe(old)}, not {describe(new)}")
        return False
    _watch(g, name, old, value)
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        register_dims(g, new.shape or ())
        for pair in zip(old.shape or (), new.shape or (), strict=False):
            constrain(g, *pair)
    if repr(value) != repr(old):
        said = new if precise else type_of(value)
        g._declared[name] = merged(g._declared.get(name, UNTYPED), said) or said
    record_type(g, name, value)
    return True


def has_type(g: BuilderState, name: str) -> bool:
    return is_typed(g._types.get(name, UNTYPED))


def get_type(g: BuilderState, name: str) -> int:
    """ONNX's number for the element type; for a sequence, that of its items."""
    value = known_type(g, name)
    while isinstance(value, Seq | Opt):
        value = value.element
    if not isinstance(value, Tensor | Buffer) or not is_typed(value):
        raise InputError(f"the type of {name!r} is not known; give it with set_type")
    return dtypes.TABLE[value.dtype].code


def set_shape(
    g: BuilderState,
    name: str,
    shape: Sequence[Any],
    set_rank: bool = True,
    set_if_more_precise: bool = False,
    exc: bool = False,
) -> None:
    """Sets the shape, or checks it: one that cannot be right raises with `exc`, or else warns.

    A number replaces a named dim only with `set_if_more_precise`. A shape always implies its
    rank, whatever `set_rank` says.
    """
    new = Tensor(NO_DTYPE, as_dims(g, shape, name))
    if not declare(g, name, new, set_if_more_precise, exc):
        message = f"{name!r} is {describe(g._types[name])}, so it cannot have shape {shape}"
        warnings.warn(message, RefgraphWarning, stacklevel=2)


def is_sequence(g: BuilderState, name: str) -> bool:
    return name in g._sequences or isinstance(g._types.get(name), Seq)


def get_sequence(g: BuilderState, name: str) -> dict[str, Any]:
    """Its `dtype`, each item's shape and rank if known, and whether the length is `unknown`."""
    if name in g._sequences:
        return dict(g._sequences[name])
    value = known_type(g, name)
    if not isinstance(value, Seq):
        raise InputError(f"{name!r} is {describe(value)}, not a sequence")
    known = [item.shape for item in value.items or () if item.shape is not None]
    complete = value.items is not None and len(known) == len(value.items)
    return {
        "dtype": get_type(g, name),
        "shapes": tuple(tuple(map(shown, shape)) for shape in known) if complete else None,
        "ranks": tuple(map(len, known)) if complete else None,
        "unknown": value.items is None,
    }


def set_sequence(
    g: BuilderState,
    name: str,
    dtype: Any,
    shapes: Sequence[Sequence[Any]] | None = None,
    ranks: Sequence[int] | None = None,
    unknown: bool = False,
) -> None:
    """Declares a sequence. `shapes` and `ranks` have one entry for each item."""
    kinds = set(map(as_dtype, dtype if isinstance(dtype, tuple | list) else [dtype]))
    if len(kinds) != 1:
        raise GraphError(f"the items of the sequence {name!r} need one type, not {dtype}")
    listed: list[dims.Dims] = [(UNKNOWN,) * rank for rank in ranks or ()]
    if shapes is not None:
        listed = [as_dims(g, shape, name) for shape in shapes]
        if ranks is not None and list(ranks) != list(map(len, listed)):
            raise GraphError(f"the shapes {shapes} of {name!r} do not have the ranks {ranks}")
    kind, common = kinds.pop(), listed[0] if listed else None
    for shape in listed:
        common = join_shapes(common, shape)
    items = tuple(Tensor(kind, shape) for shape in listed) if listed and not unknown else None
    declare(g, name, Seq(Tensor(kind, common), items))
    g._sequences[name] = {
        "dtype": dtypes.TABLE[kind].code,
        "shapes": None if shapes is None else tuple(tuple(map(shown, x)) for x in listed),
        "ranks": tuple(map(len, listed)) if listed else None,
        "unknown": unknown,
    }


def value_as_shape(g: BuilderState, name: str) -> tuple[Size, ...] | Size:
    """The elements of a small integer vector or scalar, as dims; None if none is known."""
    elements = dim_elements(known_type(g, name))
    if elements is None:
        return None
    return tuple(map(shown, elements.tolist())) if elements.ndim else shown(elements.item())


def set_value_shape(
    g: BuilderState, name: str, value: Any, equal_to: tuple[str, str] | None = None
) -> None:
    """Says which dims a result holds, so that a Reshape or an Expand by it has a shape.

    `equal_to` is a pair of dimensions that are equal, which becomes a constraint.
    """
    vector = isinstance(value, tuple | list)
    if value is None or (vector and not value):
        raise GraphError(f"the value of {name!r} cannot be empty")
    elements = np.array([as_dim(g, x) for x in value] if vector else as_dim(g, value), object)
    if not vector and known_shape(g, name) == (1,):
        elements = elements.reshape(1)
    dtype = as_dtype(get_type(g, name)) if has_type(g, name) else dtypes.INT64
    if not dtypes.is_integer(dtype):
        raise GraphError(f"{name!r} is {describe(g._types[name])}, so it holds no shape")
    known = dim_elements(g._types.get(name, UNTYPED))
    if known is not None and shapes_differ(tuple(known.ravel().tolist()), tuple(elements.flat)):
        raise GraphError(f"{name!r} holds {value_as_shape(g, name)}, not {value}")
    declare(g, name, Tensor(dtype, elements.shape, symbolic=elements))
    register_dims(g, elements.flat)
    if equal_to:
        constrain(g, *(as_dim(g, x) for x in equal_to))


def get_is_dimension(
    g: BuilderState,
    name: str,
    elem_type: int | None = None,
    shape: Sequence[Any] | None = None,
    n_outputs: int | None = None,
) -> bool:
    """Whether a name is a dynamic dimension, or a result that holds one.

    A type, a shape or a number of outputs that no dimension has makes the answer False.
    """
    if elem_type and not dtypes.is_integer(as_dtype(elem_type)):
        return False
    if tuple(shape or ()) not in ((), (1,)) or n_outputs not in (None, 1):
        return False
    if name in g._dimension_names or name in g.dynamic_objects:
        return True
    elements = dim_elements(known_type(g, name))
    return elements is not None and elements.size == 1 and elements.dtype == object


def dim_elements(value: Value) -> dtypes.Array | None:
    if not isinstance(value, Tensor) or not dtypes.is_integer(value.dtype):
        return None
    elements = value.symbolic if value.data is None else value.data
    if elements is None or elements.ndim > 1 or elements.size > shapes.MAX_PROPAGATED:
        return None
    return None if set(elements.ravel().tolist()) == {UNKNOWN} else elements
