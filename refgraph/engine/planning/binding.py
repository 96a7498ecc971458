"""Makes the objects that hold a plan's sizes again, with the numbers of another run."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar, cast

from refgraph.engine.planning.specialisation import counted
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.ir.sizes import Size, Symbols, settled
from refgraph.ir.values import Tensor

T = TypeVar("T")


class Movable(NamedTuple):
    """In a template, `work` is made with the storages of the bases from 1 on in place of its own.
    This then stands for `join(work, locate(its own storages))`; or for plain `work`, if that
    touches a storage that it does not show."""

    work: Any
    touched: Sequence[Strided]
    locate: Callable[[list[Storage]], Any]
    join: Callable[[Any, Any], Any]


class Bound(NamedTuple, Generic[T]):
    value: T
    solution: Sequence[int]
    parts: list[Any]
    """All that the value is made of. Nothing changes them."""


class Template(Generic[T]):
    """`root` holds sizes in tuples, lists, named tuples, views and tensors. A `partial` there
    stands for the result of its call. Another binding remakes only what depends on a symbol that
    has changed, and each distinct shape once.

    A size inside anything else is pinned if the first binding uses it.
    """

    def __init__(self, symbols: Symbols, root: Any) -> None:
        self._symbols = symbols
        self._moved: dict[Storage, int] | None = None
        """Within a `Movable`, the storages so far, with their new bases."""
        self._views = 0
        self._parts: list[Any] = []
        self._depends: list[int] = []
        """For each part, the bits of its symbols."""
        self._sizes: list[tuple[int, int]] = []
        """Each one's place among the parts, and in a solution."""
        self._steps: dict[int, list[tuple[int, Callable[..., Any], Any, bool]]] = {}
        self._places: dict[Hashable, int] = {}
        self._visited: list[Any] = []  # so that no id is used again
        self._root = self._place(root)
        # A part depends on all the symbols that its own parts do, so it comes after them.
        self._steps = dict(sorted(self._steps.items()))
        del self._places, self._visited, self._depends

    def first(self) -> Bound[T]:
        """For the sizes that the plan was made on."""
        return Bound(self._parts[self._root], self._symbols.examples, self._parts)

    def bind(self, solution: Sequence[int], other: Bound[T]) -> Bound[T]:
        parts, changed = other.parts.copy(), self._symbols.changed(other.solution, solution)
        for place, position in self._sizes:
            parts[place] = solution[position]
        for depends, steps in self._steps.items():
            if depends & changed:
                for place, make, take, spread in steps:
                    parts[place] = make(*take(parts)) if spread else make(take(parts))
        return Bound(parts[self._root], solution, parts)

    def _place(self, x: Any) -> int:
        place = self._places.get(id(x))
        if place is None:
            views, place = self._views, self._new_place(x)
            if views == self._views:  # what holds a view depends on the `Movable` around it
                self._places[id(x)] = place
                self._visited.append(x)
        return place

    def _new_place(self, x: Any) -> int:
        kind = type(x)
        if kind is int or kind is float or kind is str:
            key = kind.__name__, repr(x)  # the two zeros are equal
            if key not in self._places:
                self._places[key] = self._add(x, 0)
            return self._places[key]
        if kind is Size:
            if x.equal is not None:
                return self._place(settled(x))
            self._sizes.append((len(self._parts), self._symbols.want(x)))
            return self._add(x.example, x.symbols)
        if kind is Strided:
            storage, moved, self._views = x.storage, self._moved, self._views + 1
            if moved is not None:
                storage = _at_base(moved.setdefault(storage, len(moved) + 1))
            return self._made(Strided, (storage, x.dtype, x.shape, x.strides, x.offset), True)
        if kind is Movable:
            self._moved = {}
            work, found, self._moved = self._place(x.work), self._moved, None
            if any(view.storage not in found for view in x.touched):
                return self._place(x.work)
            return self._joined(x.join, [work, self._add(x.locate(list(found)), 0)], True)
        if kind is tuple or kind is list:
            return self._made(kind, x, False)
        if isinstance(x, tuple):
            return self._made(partial(tuple.__new__, kind), x, False, kind)
        if kind is partial:
            return self._made(partial(x.func, **x.keywords) if x.keywords else x.func, x.args, True)
        if isinstance(x, Tensor) and x.symbolic is not None:
            return self._made(counted, (x.dtype, x.shape, list(x.symbolic.flat)), True)
        return self._add(x, 0)

    def _made(self, make: Any, given: Sequence[Any], spread: bool, kind: Any = None) -> int:
        known = self._places
        places = [known[at] if (at := id(x)) in known else self._place(x) for x in given]
        key = (kind or make, *places)
        if key not in known:
            known[key] = self._joined(make, places, spread)
        return known[key]

    def _joined(self, make: Any, places: list[int], spread: bool) -> int:
        if len(places) > 1:
            take = itemgetter(*places)
        else:
            take = cast(Any, itemgetter(slice(places[0], places[0] + 1) if places else slice(0)))
        depends = 0
        for place in places:
            depends |= self._depends[place]
        parts = take(self._parts)
        place = self._add(make(*parts) if spread else make(parts), depends)
        if depends:
            self._steps.setdefault(depends, []).append((place, make, take, spread))
        return place

    def _add(self, part: Any, depends: int) -> int:
        self._parts.append(part)
        self._depends.append(depends)
        return len(self._parts) - 1


@cache
def _at_base(base: int) -> Storage:
    return Storage(0, base=base)
