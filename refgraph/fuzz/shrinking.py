"""A strategy for programs that Hypothesis shrinks in few calls of a test.

Shrinking the generator's own draws takes thousands of calls, since one changed draw changes all
that follows. So a program is drawn as a seed and then one choice for each of its parts: keep it,
which is nearly certain, or edit it away. The choices shrink, and the seed does not.
"""

import copy
import sys
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.internal.conjecture.data import ConjectureData

from refgraph.check.case import Case, Settings
from refgraph.check.reduce import Part, edited, parts_left, parts_of
from refgraph.data.elements import ANY, POSITIVE
from refgraph.data.notes import Note, note_on
from refgraph.data.varied_inputs import draw_feeds
from refgraph.errors import GraphError, RefgraphError, RefgraphWarning
from refgraph.fuzz.generator.constraints import constraints_for
from refgraph.fuzz.generator.coverage_targets import draw_target
from refgraph.fuzz.generator.exclusions import is_excluded
from refgraph.fuzz.generator.options import Options
from refgraph.fuzz.generator.programs import generate
from refgraph.fuzz.generator.sources import Drawn, Seeded
from refgraph.fuzz.generator.usage import uses
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node, Port, Program
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import shapes
from refgraph.semantics.operator import Operands

_SETTINGS = Settings(limits=Limits(tensor_bytes=2**24, steps=2_000))
_NEARLY_CERTAIN = 1 - 1e-6
_REDRAWN = 0.4
"""The share of programs whose feeds are not those that they were made for."""

_FEEDS: WeakKeyDictionary[ConjectureData, dict[Program, Any]] = WeakKeyDictionary()
"""For each example, the feeds of its programs. They shrink with them, so a failure stays one."""


class Graphs(st.SearchStrategy[Program]):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        # This fills the generator's tables, which would make the first draw look slow.
        draw_target(Seeded(0), constraints_for(options))

    def __repr__(self) -> str:
        return "graphs()"

    def do_draw(self, data: ConjectureData) -> Program:
        _stop_tracing()
        seed = int.from_bytes(data.draw_bytes(4, 4))
        _seal(data, seed, 0)
        case, stages = _generated(seed, self._options)
        chosen: dict[Part, int] = {}
        for place, parts in enumerate(stages, 1):
            left = parts_left(case, chosen)
            # A part that is gone leaves no choice, and so costs no call of the test.
            drawn = {x: _mostly(data, 0 if x in left else kept, kept) for x, kept in parts.items()}
            _seal(data, seed, place)
            if edits := {part: edit for part, edit in drawn.items() if edit < parts[part]}:
                chosen |= edits
                case = _smaller(seed, self._options, tuple(chosen.items())) or reject()
        _FEEDS.setdefault(data, {})[case.program] = case.feeds
        return case.program


class Inputs(st.SearchStrategy[dict[str, Any]]):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program

    def __repr__(self) -> str:
        return "inputs_for(graph)"

    def do_draw(self, data: ConjectureData) -> dict[str, Any]:
        if (own := _FEEDS.get(data, {}).pop(self._program, None)) is not None:
            return copy.deepcopy(dict(own))
        return draw_feeds(Drawn(data.draw), self._program)


def _mostly(data: ConjectureData, low: int, high: int) -> int:
    """`high` at first. Only shrinking brings a lower one."""
    return data.draw_integer(low, high, weights={high: _NEARLY_CERTAIN} if low < high else None)


def _seal(data: ConjectureData, seed: int, place: int) -> None:
    """Rejects the example, at no cost, if shrinking has changed the seed or moved the choices.

    Hypothesis replaces a recorded choice that is out of its range with the least one.
    """
    least = 100 + zlib.crc32(f"{seed} {place}".encode())
    if _mostly(data, least, least + 1) == least:
        reject()


def _stop_tracing() -> None:
    """Hypothesis traces each line of a failing test to find the one at fault. That makes our
    interpreter several times slower, and the graph shows the fault better."""
    if type(getattr(sys.gettrace(), "__self__", None)).__module__.startswith("hypothesis."):
        sys.settrace(None)


@lru_cache(maxsize=16)
def _generated(seed: int, options: Options) -> tuple[Case, list[dict[Part, int]]]:
    source = Seeded(seed)
    case = Case(*generate(source, options))
    parts = parts_of(case, _SETTINGS)
    if source.chance(_REDRAWN):
        case = Case(case.program, draw_feeds(source, case.program))
    return case, parts


@lru_cache(maxsize=64)
def _smaller(seed: int, options: Options, chosen: tuple[tuple[Part, int], ...]) -> Case | None:
    """None unless the generator could have made it."""

    def require_undisputed(path: Sequence[Node], operands: Operands, made: Sequence[Value]) -> None:
        if is_excluded(path[-1], operands, made):
            raise GraphError("its validity is disputed")

    try:
        with warnings.catch_warnings(action="error", category=RefgraphWarning):
            case = edited(_generated(seed, options)[0], dict(chosen), _SETTINGS)
            results = case.run(_SETTINGS, require_undisputed)
            used = uses(case.program, case.main)
    except (RefgraphError, RefgraphWarning):
        return None
    if not case.computing or not used.operators <= constraints_for(options).operators:
        return None
    if not used.features <= uses(_generated(seed, options)[0].program).features | {
        *options.features
    }:
        return None
    main = case.program.main
    inputs = tuple(_noted(port, case.feeds.get(port.name)) for port in main.inputs)
    outputs = tuple(map(_ranked, main.outputs, results))
    return case.with_main(inputs=inputs, outputs=outputs)


def _noted(port: Port, fed: Any) -> Port:
    """An input that an edit has made or resized says which other feeds suit it."""
    note = note_on(port)
    if not isinstance(fed, np.ndarray) or (note and note.shape == fed.shape):
        return port
    if dtypes.TABLE[fed.dtype].kind in ("int", "uint", "bool"):
        return replace(port, metadata=Note(fed.shape, exactly=fed.tolist()).metadata)
    domain = note.domain if note else POSITIVE if POSITIVE.holds(fed) else ANY
    return replace(port, metadata=Note(fed.shape, domain).metadata)


def _ranked(port: Port, result: Value) -> Port:
    """ONNX's checker wants a rank for each output."""
    if isinstance(port.type, Tensor) and port.type.shape is None and isinstance(result, Tensor):
        return replace(port, type=Tensor(result.dtype, shapes.unknown(result.array.ndim)))
    return port
