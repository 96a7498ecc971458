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
from refgraph.onnx.builder.dimensions import Dimensions, Size, shown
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


class Results(Dimensions):
    def _value(self, name: str) -> Value:
        if not isinstance(name, str) or name not in self._types:
            self._check_known(name)
        return self._types[name]

    def _shape(self, name: str) -> Shape:
        value = self._types.get(name)
        return value.shape if isinstance(value, Tensor | Buffer) else None

    def _prepared(self, name: str, found: Value) -> Value:
        """A new result's type, with what was declared of it. Nothing is changed yet."""
        value = merged(found, self._declared.get(name, UNTYPED))
        if value is None:
            declared = describe(self._declared[name])
            raise GraphError(f"{name!r} is declared {declared} but is {describe(found)}")
        self._watch(name, UNTYPED, value)
        return value

    def _define(self, name: str, value: Value) -> None:
        self._known_names.add(name)
        self._outer.discard(name)
        self._record(name, value)

    def _record(self, name: str, value: Value) -> None:
        self._types[name] = value
        for axis, dim in enumerate(value.shape or () if isinstance(value, Tensor) else ()):
            if isinstance(dim, dims.Expr) and dim != UNKNOWN and dim not in self._sources:
                self._sources[dim] = name, axis
                self._register([dim])

    def _watch(self, name: str, old: Value, new: Value) -> None:
        """Raises where an environment variable asks to see who sets this."""
        if not self._watching:
            return
        shape = getattr(new, "shape", None)
        if self._is_on("NULLSHAPE") and 0 in (shape or ()):
            raise GraphError(f"stopped by NULLSHAPE: {name!r} is {describe(new)}")
        events = {
            "ONNXSTOPTYPE": is_typed(new) and not is_typed(old),
            "ONNXSTOPSHAPE": shape != getattr(old, "shape", None),
            "ONNXSTOPSEQUENCE": isinstance(new, Seq),
            "ONNXSTOPVALUESHAPE": _elements(new) is not None,
        }
        for switch, happened in {"ONNXSTOP": any(events.values()), **events}.items():
            if happened and name in self._switches[switch]:
                self._stop_at(switch, name, f"it is {describe(new)}")

    def _declare(self, name: str, new: Value, precise: bool = True, exc: bool = True) -> bool:
        """Adds what the user says of a result, unless it contradicts what is known."""
        if not isinstance(name, str) or not name:
            raise GraphError(f"a result needs a name, not {name!r}")
        old = self._types.get(name, UNTYPED)
        value = merged(old, new, precise)
        if value is None:
            if exc:
                raise GraphError(f"{name!r} is {describe(old)}, not {describe(new)}")
            return False
        self._watch(name, old, value)
        if isinstance(old, Tensor) and isinstance(new, Tensor):
            self._register(new.shape or ())
            for pair in zip(old.shape or (), new.shape or (), strict=False):
                self._constrain(*pair)
        if repr(value) != repr(old):
            said = new if precise else type_of(value)
            self._declared[name] = merged(self._declared.get(name, UNTYPED), said) or said
        self._record(name, value)
        return True

    def has_type(self, name: str) -> bool:
        return is_typed(self._types.get(name, UNTYPED))

    def get_type(self, name: str) -> int:
        """ONNX's number for the element type; for a sequence, that of its items."""
        value = self._value(name)
        while isinstance(value, Seq | Opt):
            value = value.element
        if not isinstance(value, Tensor | Buffer) or not is_typed(value):
            raise InputError(f"the type of {name!r} is not known; give it with set_type")
        return dtypes.TABLE[value.dtype].code

    def set_type(self, name: str, dtype: Any, exc: bool = True) -> bool:
        """Sets the element type, or checks it. Without `exc`, a mismatch gives False."""
        tensor = Tensor(as_dtype(dtype), None)
        return self._declare(name, Seq(tensor) if self.is_sequence(name) else tensor, exc=exc)

    def get_type_known(self, name: str) -> int | None:
        """The element type that the tracer recorded for a node that `process` has reached."""
        return self._traced_types.get(name)

    def has_rank(self, name: str) -> bool:
        return self._shape(name) is not None

    def get_rank(self, name: str) -> int:
        return len(self.get_shape(name))

    def rank(self, name: str) -> int:
        return self.get_rank(name)

    def set_rank(self, name: str, value: int) -> None:
        if not isinstance(value, int | np.integer) or value < 0:
            raise GraphError(f"the rank of {name!r} cannot be {value!r}")
        self._declare(name, Tensor(NO_DTYPE, (UNKNOWN,) * int(value)))

    def has_shape(self, name: str, full: bool = False) -> bool:
        """Whether more than the rank is known; with `full`, whether every dim is a number."""
        shape = self._shape(name)
        if shape is None or full:
            return shapes.all_known(shape) is not None
        return set(shape) != {UNKNOWN}

    def get_shape(self, name: str) -> tuple[Size, ...]:
        value, shape = self._value(name), self._shape(name)
        if shape is None:
            advice = "; give it with set_shape" if isinstance(value, Tensor) else ""
            raise InputError(f"{name!r} is {describe(value)}: its shape is not known{advice}")
        return tuple(map(shown, shape))

    def set_shape(
        self,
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
        new = Tensor(NO_DTYPE, self._dims(shape, name))
        if not self._declare(name, new, set_if_more_precise, exc):
            message = f"{name!r} is {describe(self._types[name])}, so it cannot have shape {shape}"
            warnings.warn(message, RefgraphWarning, stacklevel=2)

    def set_type_shape_or_rank(self, name: str, like: str) -> None:
        self._declare(name, type_of(self._value(like)))

    def is_sequence(self, name: str) -> bool:
        return name in self._sequences or isinstance(self._types.get(name), Seq)

    def get_sequence(self, name: str) -> dict[str, Any]:
        """Its `dtype`, each item's shape and rank if known, and whether the length is `unknown`."""
        if name in self._sequences:
            return dict(self._sequences[name])
        value = self._value(name)
        if not isinstance(value, Seq):
            raise InputError(f"{name!r} is {describe(value)}, not a sequence")
        known = [item.shape for item in value.items or () if item.shape is not None]
        complete = value.items is not None and len(known) == len(value.items)
        return {
            "dtype": self.get_type(name),
            "shapes": tuple(tuple(map(shown, shape)) for shape in known) if complete else None,
            "ranks": tuple(map(len, known)) if complete else None,
            "unknown": value.items is None,
        }

    def set_sequence(
        self,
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
            listed = [self._dims(shape, name) for shape in shapes]
            if ranks is not None and list(ranks) != list(map(len, listed)):
                raise GraphError(f"the shapes {shapes} of {name!r} do not have the ranks {ranks}")
        kind, common = kinds.pop(), listed[0] if listed else None
        for shape in listed:
            common = join_shapes(common, shape)
        items = tuple(Tensor(kind, shape) for shape in listed) if listed and not unknown else None
        self._declare(name, Seq(Tensor(kind, common), items))
        self._sequences[name] = {
            "dtype": dtypes.TABLE[kind].code,
            "shapes": None if shapes is None else tuple(tuple(map(shown, x)) for x in listed),
            "ranks": tuple(map(len, listed)) if listed else None,
            "unknown": unknown,
        }

    def value_as_shape(self, name: str) -> tuple[Size, ...] | Size:
        """The elements of a small integer vector or scalar, as dims; None if none is known."""
        elements = _elements(self._value(name))
        if elements is None:
            return None
        return tuple(map(shown, elements.tolist())) if elements.ndim else shown(elements.item())

    def set_value_shape(
        self, name: str, value: Any, equal_to: tuple[str, str] | None = None
    ) -> None:
        """Says which dims a result holds, so that a Reshape or an Expand by it has a shape.

        `equal_to` is a pair of dimensions that are equal, which becomes a constraint.
        """
        vector = isinstance(value, tuple | list)
        if value is None or (vector and not value):
            raise GraphError(f"the value of {name!r} cannot be empty")
        elements = np.array(list(map(self._dim, value)) if vector else self._dim(value), object)
        if not vector and self._shape(name) == (1,):
            elements = elements.reshape(1)
        dtype = as_dtype(self.get_type(name)) if self.has_type(name) else dtypes.INT64
        if not dtypes.is_integer(dtype):
            raise GraphError(f"{name!r} is {describe(self._types[name])}, so it holds no shape")
        known = _elements(self._types.get(name, UNTYPED))
        if known is not None and shapes_differ(tuple(known.ravel().tolist()), tuple(elements.flat)):
            raise GraphError(f"{name!r} holds {self.value_as_shape(name)}, not {value}")
        self._declare(name, Tensor(dtype, elements.shape, symbolic=elements))
        self._register(elements.flat)
        if equal_to:
            self._constrain(*map(self._dim, equal_to))

    def get_is_dimension(
        self,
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
        if name in self._dimension_names or name in self.dynamic_objects:
            return True
        elements = _elements(self._value(name))
        return elements is not None and elements.size == 1 and elements.dtype == object

    def elem_size(self, elem_type: Any) -> int:
        """The bytes that one element takes in memory."""
        dtype = as_dtype(elem_type)
        if dtype == dtypes.STRING:
            raise InputError("strings have no fixed size")
        return dtype.itemsize


def _elements(value: Value) -> dtypes.Array | None:
    if not isinstance(value, Tensor) or not dtypes.is_integer(value.dtype):
        return None
    elements = value.symbolic if value.data is None else value.data
    if elements is None or elements.ndim > 1 or elements.size > shapes.MAX_PROPAGATED:
        return None
    return None if set(elements.ravel().tolist()) == {UNKNOWN} else elements
