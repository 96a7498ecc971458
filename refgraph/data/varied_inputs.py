"""Inputs of varied sizes and flavours on which a graph has a result, for Hypothesis."""

from contextlib import suppress
from typing import Any

import numpy as np

from refgraph.data import elements
from refgraph.data.elements import ANY, Draws, Interval
from refgraph.data.feeder import DEFAULT_SIZE, Feeder, trial_error
from refgraph.data.generated_inputs import make_inputs
from refgraph.data.index_ranges import find_roles
from refgraph.data.notes import note_on
from refgraph.errors import InputError, LimitError
from refgraph.interpreter.limits import Limits
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Buffer, Opt, Seq, Tensor
from refgraph.semantics.verify import Typing, verify

SIZES = (1, 2, 3, 0, 5)
"""In the order in which they shrink. An empty axis is a case worth keeping but not a simple one."""

_LIMITS = Limits(tensor_bytes=2**30, steps=100_000)


def draw_feeds(source: Draws, program: Program) -> dict[str, Any]:
    """A trial run decides whether drawn sizes and values suit the program. If they do not, the
    next draw is more careful: first with its sizes, then with its values."""
    main = verify(program)
    wild, feeds = source.chance(0.2), {}
    for resized, boundaries in dict.fromkeys([(True, wild), (False, wild), (False, False)]):
        feeds = Varied(source, resized, boundaries).feeds_for(main)
        if not trial_error(main, feeds, _LIMITS):
            return feeds
    with suppress(InputError, LimitError):
        ordinary = make_inputs(program, {}, source.choice(range(100)), _LIMITS)
        if not trial_error(main, ordinary, _LIMITS):
            return ordinary
    return feeds


class Varied(Feeder):
    def __init__(self, source: Draws, resized: bool, boundaries: bool) -> None:
        self._source = source
        self._resized, self._boundaries = resized, boundaries
        self._sizes: dict[str, int] = {}

    def feeds_for(self, main: Typing) -> dict[str, Any]:
        region = main.block.region
        fed = [
            p for p in region.inputs if p.name not in region.constants or self._source.chance(0.6)
        ]
        for port in region.inputs:
            if port not in fed and isinstance(port.type, Tensor):  # its default fixes its symbols
                named = zip(port.type.shape or (), region.constants[port.name].shape, strict=False)
                self._sizes.update((name, n) for dim, n in named if (name := dims.symbol_name(dim)))
        feeds = self.feeds(fed)
        return feeds | self._indices(main, [port for port in fed if not note_on(port)], feeds)

    def _indices(self, main: Typing, ports: list[Port], feeds: dict[str, Any]) -> dict[str, Any]:
        """New values for those of these inputs that turn out to index something."""
        arrays = {p.name: feeds[p.name] for p in ports if isinstance(feeds[p.name], np.ndarray)}
        zeros = {name: np.zeros_like(x) for name, x in arrays.items() if dtypes.is_integer(x.dtype)}
        try:
            roles = find_roles(main, feeds | zeros, zeros, _LIMITS) if zeros else {}
        except InputError:
            return {}
        last = {name: max(min(role.bounds) - 1, 0) for name, role in roles.items() if role.bounds}
        return {
            name: elements.draw_array(self._source, x.dtype, x.shape, Interval(0, last[name]))
            for name, x in zeros.items()
            if name in last
        }

    def length(self, port: Port, declared: Opt | Seq) -> int:
        if note := note_on(port):
            return note.length if isinstance(declared, Seq) else min(note.length, 1)
        if isinstance(declared, Seq):
            return self._size()
        return not self._resized or self._source.chance(0.5)

    def array(self, port: Port, declared: Tensor | Buffer) -> Array:
        source, note = self._source, note_on(port)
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
        return self._source.choice(SIZES) if self._resized else DEFAULT_SIZE
