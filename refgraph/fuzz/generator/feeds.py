"""Feeds on which a given program has a result."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from refgraph.data import elements
from refgraph.data.elements import ANY, Interval
from refgraph.data.generated_inputs import make_inputs
from refgraph.data.index_ranges import find_uses
from refgraph.errors import InputError, LimitError, RunError
from refgraph.fuzz.generator.notes import Note, note_on
from refgraph.fuzz.generator.sources import Source
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value
from refgraph.semantics.verify import Typing, verify

SIZES = (1, 2, 3, 0, 5)
"""In the order in which they shrink. An empty axis is a case worth keeping but not a simple one."""

_LIMITS = Limits(tensor_bytes=2**30, steps=100_000)


def draw_feeds(source: Source, program: Program) -> dict[str, Any]:
    """A trial run decides whether drawn sizes and values suit the program. If they do not, the
    next draw is more careful: first with its sizes, then with its values."""
    main = verify(program)
    wild, feeds = source.chance(0.2), {}
    for resized, boundaries in dict.fromkeys([(True, wild), (False, wild), (False, False)]):
        feeds = _Feeder(source, resized, boundaries).feeds(main)
        if _has_result(main, feeds):
            return feeds
    with suppress(InputError, LimitError):
        if _has_result(main, plain := make_inputs(program, {}, source.integer(0, 99), _LIMITS)):
            return plain
    return feeds


def draw_value(source: Source, declared: Value, boundaries: bool) -> Any:
    return _Feeder(source, True, boundaries).value(declared, None)


def _has_result(main: Typing, feeds: Mapping[str, Any]) -> bool:
    try:
        Interpreter(Canonical(), _LIMITS).run(main.block, border.admit(main, feeds))
    except (InputError, RunError, LimitError):
        return False
    return True


class _Feeder:
    def __init__(self, source: Source, resized: bool, boundaries: bool) -> None:
        self._source = source
        self._resized, self._boundaries = resized, boundaries
        self._sizes: dict[str, int] = {}

    def feeds(self, main: Typing) -> dict[str, Any]:
        region = main.block.region
        fed = [
            p for p in region.inputs if p.name not in region.constants or self._source.chance(0.6)
        ]
        for port in region.inputs:
            if port not in fed and isinstance(port.type, Tensor):  # its default fixes its symbols
                named = zip(port.type.shape or (), region.constants[port.name].shape, strict=False)
                self._sizes.update((name, n) for dim, n in named if (name := dims.symbol_name(dim)))
        feeds = {port.name: self.value(port.type, note_on(port)) for port in fed}
        return feeds | self._indices(main, [port for port in fed if not note_on(port)], feeds)

    def _indices(self, main: Typing, ports: list[Port], feeds: dict[str, Any]) -> dict[str, Any]:
        """New values for those of these inputs that turn out to index something."""
        arrays = {p.name: feeds[p.name] for p in ports if isinstance(feeds[p.name], np.ndarray)}
        zeros = {name: np.zeros_like(x) for name, x in arrays.items() if dtypes.is_integer(x.dtype)}
        try:
            uses = find_uses(main, feeds | zeros, zeros, _LIMITS) if zeros else {}
        except InputError:
            return {}
        ranges = {
            name: Interval(0, max(min(u.bounds) - 1, 0)) for name, u in uses.items() if u.bounds
        }
        return {
            name: elements.draw_array(self._source, zeros[name].dtype, zeros[name].shape, domain)
            for name, domain in ranges.items()
        }

    def value(self, declared: Value | None, note: Note | None) -> Any:
        source = self._source
        match declared:
            case Opt(element):
                present = note.length if note else not self._resized or source.chance(0.5)
                return self.value(element, note) if present else None
            case Seq(element):
                length = note.length if note else self._size()
                return [self.value(element, note) for _ in range(length)]
        assert isinstance(declared, Tensor | Buffer), "an input of the main graph has a type"
        if note and note.exactly is not None:
            return np.array(note.exactly, declared.dtype).reshape(note.shape)
        shape = (dims.UNKNOWN,) if declared.shape is None else declared.shape
        known = note.shape if note and len(note.shape) == len(shape) else [None] * len(shape)
        sizes = list(map(self._dim, shape, known))
        wild = self._boundaries and source.chance(0.8)
        flavour = source.choice(elements.BOUNDARY_FLAVOURS if wild else elements.FLAVOURS)
        domain = note.domain if note else ANY
        return elements.draw_array(source, declared.dtype, sizes, domain, flavour)

    def _dim(self, dim: dims.Dim, known: int | None) -> int:
        for name in sorted(dims.symbols_in(dim) - self._sizes.keys()):
            keeps = known is not None and (not self._resized or self._source.chance(0.3))
            self._sizes[name] = known or 0 if keeps else self._size()
        size = dims.substitute(dim, self._sizes)
        return size if isinstance(size, int) else self._size() if known is None else known

    def _size(self) -> int:
        return self._source.choice(SIZES) if self._resized else 2
