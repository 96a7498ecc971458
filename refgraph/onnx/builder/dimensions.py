"""Dynamic dimensions: their names, expressions and constraints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refgraph.errors import GraphError, InputError
from refgraph.ir import dims
from refgraph.ir.dim_text import dim_text, parse_dim
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.onnx.builder.state import BuilderState

Size: TypeAlias = int | str | None
"""A dim as users see it: a number, a name or an expression, or None if unknown."""


def shown(dim: Dim) -> Size:
    return None if dim == UNKNOWN else dim_text(dim) if isinstance(dim, dims.Expr) else int(dim)


@dataclass(frozen=True)
class Expression:
    """A parsed dimension. Two that simplify to the same form are equal."""

    dim: Dim

    def __str__(self) -> str:
        return dim_text(self.dim)

    @property
    def names(self) -> set[str]:
        return dims.symbols_in(self.dim)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        value = dims.substitute(self.dim, {name: int(size) for name, size in sizes.items()})
        if not isinstance(value, int):
            raise InputError(f"{self} has no value for the sizes {dict(sizes)}")
        return value


class WrapSym:
    """Holds a symbolic int, so that comparing or hashing it adds no guard to a trace."""

    def __init__(self, sym: Any) -> None:
        self.sym = sym

    def __repr__(self) -> str:
        return f"WrapSym({self.sym})"


def size_text(size: Any) -> str | None:
    """The text of a name, a `torch.SymInt` or a `torch.export.Dim`."""
    size = size.sym if isinstance(size, WrapSym) else size
    if isinstance(size, str | Expression) or hasattr(size, "node"):
        return str(size)
    return size.__name__ if hasattr(size, "__name__") and hasattr(size, "min") else None


def as_dim(g: BuilderState, size: Any) -> Dim:
    if size is None:
        return UNKNOWN
    if isinstance(size, int | np.integer) and not isinstance(size, bool):
        return int(size)
    if isinstance(size, float) and size.is_integer():
        return int(size)
    text = size_text(size)
    if text is None:
        raise GraphError(f"a dimension is an integer, a name or None, not {size!r}")
    if text in ("", "?"):
        return UNKNOWN
    dim: Dim = dims.symbol(text)
    if dim not in g._sources:
        try:
            dim = parse_dim(text)
        except GraphError:
            # ONNX allows any text as a name, but this much arithmetic is a mistake.
            if any(sign in text for sign in "+*%^("):
                raise
    return dims.substitute(dim, g._dynamic_alias)


def as_dims(g: BuilderState, shape: Any, name: str | None = None) -> Dims:
    what = f"the shape of {name!r}" if name else "a shape"
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise GraphError(f"{what} is a tuple of dimensions, not {shape!r}")
    found = tuple(as_dim(g, x) for x in shape)
    if any(dims.less(dim, 0) for dim in found):
        raise GraphError(f"{what} has a negative size: {shape}; name a dynamic one, or use None")
    return found


def register_dims(g: BuilderState, shape: Iterable[Dim]) -> None:
    for dim in shape:
        if isinstance(dim, dims.Expr) and dim != UNKNOWN:
            for text in (*sorted(dims.symbols_in(dim)), dim_text(dim)):
                if text not in g.dynamic_objects:
                    note_dynamic(g, text, text)


def note_dynamic(g: BuilderState, key: str, value: Any) -> None:
    g.dynamic_objects[key] = WrapSym(value) if hasattr(value, "node") else value
    g.dynamic_objects_rev[size_text(value) or str(value)] = key
    g._log(key in g._switches["ONNXDYNDIM"], f"dimension {key} is {value}")


def add_alias(g: BuilderState, value: Any, dim: Dim) -> None:
    """Makes a tracer's own name for a size, such as `s0`, stand for the user's."""
    symbolic = hasattr(value, "node") or isinstance(value, WrapSym)
    text = size_text(value)
    if symbolic and text and text.isidentifier() and dim != dims.symbol(text):
        g._dynamic_alias.setdefault(text, dim)


def add_dynamic_object(
    g: BuilderState,
    key: str,
    value: Any,
    name: str | None = None,
    dim: int | None = None,
    parse: bool = False,
) -> None:
    """Registers a dimension, which is axis `dim` of the input `name` if those are given.

    `parse` also registers each name in it.
    """
    if not isinstance(key, str) or not key:
        raise GraphError(f"a dynamic dimension needs a name, not {key!r}")
    if (name is None) != (dim is None):
        raise GraphError(f"the source of {key!r} needs both an input and an axis")
    size, known = as_dim(g, key), as_dim(g, value)
    add_alias(g, value, size)
    note_dynamic(g, key, value)
    if name is not None and dim is not None:
        g._stated_sources[size] = name, dim
    if parse:
        register_dims(g, [size, known])


def register_constraint_dimension(g: BuilderState, dim_name: str, value: Any) -> None:
    """Notes in `constraints_` that a dimension has to agree with a size, or with a set."""
    sizes = value if isinstance(value, set | frozenset | list | tuple) else [value]
    found = {shown(as_dim(g, size)) for size in sizes}
    g.constraints_.setdefault(dim_name, set()).update(found)
    g._log(dim_name in g._switches["ONNXDYNDIM"], f"{dim_name} agrees with {found}")


def constrain(g: BuilderState, a: Dim, b: Dim) -> None:
    if a != b and UNKNOWN not in (a, b):
        for this, other in ((a, b), (b, a)):
            if isinstance(this, dims.Expr):
                register_constraint_dimension(g, dim_text(this), Expression(other))
