"""Which sizes of its inputs a plan leaves open, and whether other inputs fit it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from refgraph.engine.planning.plan import Sizes
from refgraph.engine.planning.specialisation import Counted, Fixed, Static, signature, stand_in
from refgraph.ir import sizes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.values import Buffer, Tensor, Value


@dataclass
class History:
    """Of the plans that start at one place. A size goes by its value's name and its position."""

    first: dict[tuple[str, int], int] = field(default_factory=dict)
    varied: set[tuple[str, int]] = field(default_factory=set)


class Pattern:
    """A size is open if the verifier did not know it, or if it has been seen to vary. A size of 1
    is not: it broadcasts, and takes an axis out of every loop."""

    def __init__(self, verified: Mapping[str, Value | None], history: History) -> None:
        self.symbols = sizes.Symbols()
        self._verified, self._history = verified, history
        self._outlines: dict[str, Hashable] = {}
        self._numbers: list[int] = []
        """For each size of the inputs, what it must be; or `~n` for the n-th symbol."""
        self._open: list[int] = []
        self._firsts: list[int] = []
        """Where each symbol is first among the numbers."""
        self._named: dict[tuple[Dim, int], int] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def stand_in(self, name: str, value: Value | None) -> Value | None:
        self._outlines[name], numbers = _taken_apart(value)
        if not numbers or not isinstance(value, Tensor | Buffer):
            return value and stand_in(value)
        verified = _verified_sizes(self._verified.get(name), value, len(numbers))
        given = value.array.ravel().tolist() if type(value) is Counted else numbers
        chosen = [
            self._size((name, position), number, dim)
            for position, (number, dim) in enumerate(zip(given, verified, strict=True))
        ]
        if not sizes.vary(chosen):
            return stand_in(value)
        if type(value) is Counted:
            return Tensor(value.dtype, value.shape, None, sizes.array_of(chosen, value.array.shape))
        return (Tensor if isinstance(value, Tensor) else Buffer)(value.dtype, tuple(chosen))

    def solve(self, scope: Mapping[str, Value | None]) -> list[int] | None:
        """The solution for these inputs, if they fit."""
        numbers: list[int] = []
        for name, expected in self._outlines.items():
            outline, own = _taken_apart(scope.get(name))
            if outline != expected:
                return None
            numbers += own
        symbols = [numbers[place] for place in self._firsts]
        if numbers != [x if x >= 0 else symbols[~x] for x in self._numbers]:
            return None
        return self.symbols.solve(symbols)

    def _size(self, where: tuple[str, int], number: int, dim: Dim) -> int:
        if self._history.first.setdefault(where, number) != number:
            self._history.varied.add(where)
        is_steady = isinstance(dim, int) and where not in self._history.varied
        if number == 1 or number < 0 or is_steady:
            self._numbers.append(max(number, 0))
            return number
        symbol = len(self._open)
        if dim != UNKNOWN and not isinstance(dim, int):
            symbol = self._named.setdefault((dim, number), symbol)
        if symbol == len(self._open):
            self._open.append(self.symbols.symbol(number))
            self._firsts.append(len(self._numbers))
        self._numbers.append(~symbol)
        return sizes.settled(self._open[symbol])


def _taken_apart(value: Value | None) -> tuple[Hashable, Sequence[int]]:
    """What has to be the same for one plan, and the numbers that need not be."""
    if type(value) is Tensor:
        return (True, value.dtype, len(shape := cast(Sizes, value.shape))), shape
    if type(value) is Counted:
        listed = value.array.ravel().tolist()
        negative = tuple(min(number, 0) for number in listed)  # such as Reshape's -1
        return (Counted, value.dtype, value.shape, negative), [max(x, 0) for x in listed]
    if isinstance(value, Fixed):
        return value, ()
    if isinstance(value, Tensor | Buffer) and not isinstance(value, Static):
        shape = cast(Sizes, value.shape)
        return (isinstance(value, Tensor), value.dtype, len(shape)), shape
    return signature(value), ()


def _verified_sizes(verified: Any, value: Value, count: int) -> Sequence[Dim]:
    if not isinstance(verified, Tensor | Buffer):
        return [0] * count
    found: Any = verified.shape
    if isinstance(value, Counted):
        found = getattr(verified, "symbolic", None)
        found = None if found is None else list(found.flat)
    return found if found is not None and len(found) == count else [UNKNOWN] * count
