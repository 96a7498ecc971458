"""Shapes: lists of dims."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from refgraph.graph.dim import Dim, DimLike, StaticDim, SymbolicDim, form_of
from refgraph.ir.dims import Dims
from refgraph.ir.values import show_shape

__all__ = ["Shape", "ShapeLike"]

ShapeLike: TypeAlias = Iterable[DimLike]


class Shape(list[Dim]):
    def __init__(self, dims: ShapeLike = ()) -> None:
        if isinstance(dims, str) or not hasattr(dims, "__iter__"):
            raise TypeError(f"a shape is a list of dims, not {dims!r}")
        super().__init__(dims if isinstance(dims, Shape) else map(Dim, dims))

    @property
    def rank(self) -> int:
        return len(self)

    @property
    def static_dims(self) -> list[int]:
        """The sizes that are known, without the others."""
        return [int(dim) for dim in self if isinstance(dim, StaticDim)]

    @property
    def parameters(self) -> Iterator[SymbolicDim]:
        return iter(dict.fromkeys(symbol for dim in self for symbol in dim.parameters))

    @staticmethod
    def is_static(shape: "Shape") -> bool:
        return all(isinstance(dim, StaticDim) for dim in shape)


def forms_of(shape: ShapeLike) -> Dims:
    """The IR's form of a shape."""
    return tuple([dim._form if isinstance(dim, Dim) else form_of(dim) for dim in shape])


def show(shape: ShapeLike) -> str:
    return show_shape(forms_of(shape))
