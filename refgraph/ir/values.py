"""The six kinds of value, each holding as much as is known about it.

A type is a value whose contents are not known. The verifier passes types along a graph's edges and
the interpreter passes contents, and both use these classes, so one rule can serve both.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import Array, DType

Shape: TypeAlias = Dims | None
"""None when even the rank is unknown."""


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    dtype: DType
    shape: Shape
    data: Array | None = None
    """The elements, when all are known. Floats not yet rounded to `dtype` are held as float64."""
    symbolic: Array | None = None
    """The elements as dims, for a small integer or bool tensor that is computed from shapes."""

    @staticmethod
    def of(array: Array) -> "Tensor":
        return Tensor(array.dtype, array.shape, array)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> Dim:
        return UNKNOWN if self.shape is None else dims.product(self.shape)

    @property
    def array(self) -> Array:
        """The elements, for code that runs only when they are known."""
        assert self.data is not None
        return self.data

    def __str__(self) -> str:
        return _describe(self.dtype, self.shape)

    def __repr__(self) -> str:
        contents = self.symbolic if self.data is None else self.data
        return str(self) if contents is None else f"{self} {show_elements(contents)}"


@dataclass(frozen=True, slots=True, eq=False)
class Seq:
    """A list of tensors of one dtype."""

    element: Tensor
    """A type that covers every item."""
    items: Sequence[Tensor] | None = None
    """They never change. If there are none, this is `()`."""

    def __str__(self) -> str:
        return f"seq({self.element})"

    def __repr__(self) -> str:
        return str(self) if self.items is None else repr(list(self.items))


@dataclass(frozen=True, slots=True, eq=False)
class _Prefix(Sequence[Tensor]):
    """The first items of a list that only grows, and that longer sequences share."""

    shared: list[Tensor]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Tensor]:
        return islice(self.shared, self.length)

    def __getitem__(self, at: Any) -> Any:
        return tuple(self)[at] if isinstance(at, slice) else self.shared[range(self.length)[at]]


def appended(items: Sequence[Tensor], item: Tensor) -> Sequence[Tensor]:
    """A loop that appends must not copy all the earlier items each time."""
    length = len(items)
    if isinstance(items, _Prefix):
        if len(items.shared) == length:
            items.shared.append(item)
        if items.shared[length] is item:  # or else another sequence has taken that place
            return _Prefix(items.shared, length + 1)
    return _Prefix([*items, item], length + 1)


@dataclass(frozen=True, slots=True, eq=False)
class Opt:
    """A tensor or a sequence that may be absent."""

    element: Tensor | Seq
    """The contents if present, and otherwise their type."""
    present: bool | None = None

    def __str__(self) -> str:
        return f"optional({self.element})"

    def __repr__(self) -> str:
        return f"empty {self}" if self.present is False else f"optional({self.element!r})"


@dataclass(frozen=True, slots=True, eq=False)
class Map:
    """Scalars by int64 or string keys; or a sequence of such maps that all have the same keys."""

    keys: Tensor
    """A vector."""
    element: Tensor
    """The keys' values: a vector, or for a sequence a matrix with a row for each map."""

    @staticmethod
    def typed(keys: DType, values: DType, *, sequence: bool = False) -> "Map":
        return Map(Tensor(keys, (UNKNOWN,)), Tensor(values, (UNKNOWN,) * (1 + sequence)))

    @staticmethod
    def of(given: Any, declared: "Map | None" = None) -> "Map":
        """From a dict or a list of them. Raises ValueError. Unless the type is `declared`, Python's
        floats are taken for float32, which is what runtimes give them for."""
        rows = [given] if isinstance(given, Mapping) else given
        keys = list(rows[0]) if rows else []
        if not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
            raise ValueError("its items are not all maps with the same keys")
        values = [row[key] for row in rows for key in keys]
        shape = (len(keys),) if isinstance(given, Mapping) else (len(rows), len(keys))
        return Map(
            Tensor.of(_scalars(keys, declared.keys if declared else None)),
            Tensor.of(_scalars(values, declared.element if declared else None).reshape(shape)),
        )

    @property
    def is_sequence(self) -> bool:
        return self.element.rank == 2

    def in_order(self) -> "Map":
        """With its keys ascending. A map has no order of its own."""
        order, values = np.argsort(self.keys.array), self.element
        sorted_values = Tensor(values.dtype, values.shape, values.array[..., order])
        return Map(Tensor.of(self.keys.array[order]), sorted_values)

    def as_python(self) -> Any:
        """The reverse of `of`."""
        keys, values = self.keys.array.tolist(), np.atleast_2d(self.element.array)
        rows: Any = values if self.element.dtype == dtypes.FLOAT64 else values.tolist()
        maps = [dict(zip(keys, row, strict=True)) for row in rows]
        return maps if self.is_sequence else maps[0]

    def __str__(self) -> str:
        text = f"map({dtypes.name_of(self.keys.dtype)}, {dtypes.name_of(self.element.dtype)})"
        return f"seq({text})" if self.is_sequence else text

    def __repr__(self) -> str:
        if self.keys.data is None or self.element.data is None:
            return str(self)
        return f"{self} {show_elements(self.keys.data)}: {show_elements(self.element.data)}"


def holds_maps(x: Any) -> bool:
    """Whether a caller's value is a dict or a list that begins with one."""
    return isinstance(x[0] if isinstance(x, list | tuple) and x else x, Mapping)


def _scalars(items: list[Any], declared: Tensor | None) -> Array:
    first = items[0] if items else 0
    dtype = dtypes.FLOAT32 if type(first) is float else np.asarray(first).dtype
    dtype = declared.dtype if declared else dtypes.STRING if dtype.kind == "U" else dtype
    integers = (int, np.integer)
    kinds = {"O": str, "i": integers, "f": (*integers, float, np.floating)}.get(dtype.kind, ())
    for item in items:
        if not isinstance(item, kinds) or isinstance(item, bool):  # type: ignore[arg-type]
            raise ValueError(f"{item!r:.60} is no {dtype.name.replace('object', 'string')}")
    try:
        with np.errstate(over="raise"):
            return np.array(items, dtype)
    except (OverflowError, FloatingPointError):
        raise ValueError(f"a number is too large for {dtype.name}") from None


@dataclass(slots=True)
class Cell:
    """The only thing in a run that changes."""

    contents: Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A place that holds a tensor of a fixed dtype and shape."""

    dtype: DType
    shape: Shape
    cell: Cell | None = None

    def __str__(self) -> str:
        return f"buffer({_describe(self.dtype, self.shape)})"

    def __repr__(self) -> str:
        return f"buffer({self.cell.contents!r})" if self.cell else str(self)


@dataclass(frozen=True, slots=True)
class Chain:
    """Says that some effects have happened. It carries no data: its edges are its whole purpose."""

    def __repr__(self) -> str:
        return "chain"


Value: TypeAlias = Tensor | Seq | Opt | Map | Buffer | Chain
V = TypeVar("V", bound=Value)


def map_tensors(value: V, change: Callable[[Tensor], Tensor]) -> V:
    """Applies `change` to a tensor, or to each one inside a sequence or an optional, or to the
    values of a map."""
    if isinstance(value, Tensor):
        return cast(V, change(value))
    changed: Value = value
    match value:
        case Seq(element, items):
            changed = Seq(change(element), items and tuple(map(change, items)))
        case Opt(element, present):
            changed = Opt(map_tensors(element, change), present)
        case Map(keys, element):
            new = change(element)  # its rank tells a map from a sequence of them
            rank = None if new.shape is not None else element.rank or 1
            changed = Map(keys, Tensor(new.dtype, (UNKNOWN,) * rank) if rank else new)
    return cast(V, changed)


def type_of(value: V) -> V:
    """Forgets the contents."""
    if isinstance(value, Tensor) and value.data is None and value.symbolic is None:
        return value
    bare: Value = value
    match value:
        case Tensor(dtype, shape):
            bare = Tensor(dtype, shape)
        case Seq(element):
            bare = Seq(type_of(element))
        case Opt(element):
            bare = Opt(type_of(element))
        case Map(keys, element):
            bare = Map.typed(keys.dtype, element.dtype, sequence=element.rank == 2)
        case Buffer(dtype, shape):
            bare = Buffer(dtype, shape)
    return cast(V, bare)


def same_type(a: Value, b: Value) -> bool:
    if isinstance(a, Tensor | Buffer) and isinstance(b, type(a)):
        return a.dtype == b.dtype and a.shape == b.shape
    if isinstance(a, Seq | Opt) and isinstance(b, type(a)):
        return same_type(a.element, b.element)
    if isinstance(a, Map) and isinstance(b, Map):
        return str(a) == str(b)
    return a == b


def join(a: V, b: Value) -> V | None:
    """The most exact type that covers both, or None if their kinds or dtypes differ."""
    joined: Value | None = None
    if isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype == b.dtype:
        joined = Tensor(a.dtype, join_shapes(a.shape, b.shape))
    elif isinstance(a, Seq) and isinstance(b, Seq) and (item := join(a.element, b.element)):
        # An empty sequence says nothing about the shapes of items.
        joined = type_of(b) if a.items == () else type_of(a) if b.items == () else Seq(item)
    elif isinstance(a, Opt) and isinstance(b, Opt) and (element := join(a.element, b.element)):
        joined = Opt(element)
    elif isinstance(a, Chain | Map) and same_type(a, b):
        joined = type_of(a)
    return cast(V | None, joined)


def join_shapes(a: Shape, b: Shape) -> Shape:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else UNKNOWN for x, y in zip(a, b, strict=True))


def shapes_differ(a: Shape, b: Shape) -> bool:
    """Whether no tensor can have both shapes."""
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(map(dims.differ, a, b))


def span(shape: Shape) -> int:
    """The number of elements if each empty or unknown axis had one."""
    return math.prod(dim for dim in shape or () if isinstance(dim, int) and dim)


def stored_bytes(array: Array, most: float = math.inf) -> int:
    """With the UTF-8 text of each string. Counting stops once it is past `most`."""
    total = array.nbytes
    for text in array.flat if array.dtype == dtypes.STRING else ():
        if total > most:
            break
        total += len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return total


def show_shape(shape: Shape) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


def _describe(dtype: DType, shape: Shape) -> str:
    return dtypes.name_of(dtype) + show_shape(shape)


def show_elements(array: Array, most: int = 64) -> str:
    """Nested lists, with floats to six digits, or to the units where zeros would stand for more."""
    if array.size > most:
        return f"[{show_elements(array.flat[:6])[1:-1]}, ...]"
    if not array.size and max(array.shape) > most:
        return "[]"
    if dtypes.is_float(array.dtype):
        wide = array.astype(np.float64).flat
        short = [float(f"{x:.0f}" if 1e6 <= abs(x) < 1e16 else f"{x:.6g}") for x in wide]
        array = np.reshape(short, array.shape)
    return repr(array.tolist())
