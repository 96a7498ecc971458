"""Finds, for the values of A, the values of B that stand for them.

B runs one node at a time. A result is paired with the value of A that it resembles most, among
those that A computes from the same paired values. Then A's value takes its place, so that errors do
not add up and each comparison sees only the error of one stretch. A name is only a hint, since a
quantiser reuses names for other values.
"""

import math
from collections import ChainMap, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from refgraph.compare.metrics import is_float, norm, peak, wide
from refgraph.compare.models import Model, Sample, Values, execute
from refgraph.compare.storage import Storage
from refgraph.errors import RunError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.link import Step

_CONVERSIONS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")

_MOST_CANDIDATES = 200
_LOOKAHEAD = 8
_COMPARED = 8192
"""The most elements on which two values are compared."""

_ALIKE = 0.5
"""The distance up to which contents alone make a pair. Unrelated values are about 1.4 apart."""

_CLAMPED = 1e4
"""The least magnitude to which converters clamp a constant."""


@dataclass(frozen=True, eq=False)
class Pair:
    a: str
    b: str
    storage: Storage | None
    """None if B holds it as A does."""
    steps: Sequence[Step] = ()
    """B's nodes that make it from the `sources`."""
    sources: Sequence["Pair"] = ()

    def encode(self, x: Value | None) -> Value | None:
        return self.storage.encode(x) if self.storage and isinstance(x, Tensor) else x

    def decode(self, x: Value | None, like: Value | None) -> Value | None:
        if self.storage and isinstance(x, Tensor) and isinstance(like, Tensor):
            return self.storage.decode(x, like.dtype)
        return x


class _Match(NamedTuple):
    score: float
    """The distance, lessened by each other sign that the two belong together."""
    pair: Pair
    convincing: bool


class Pairing:
    """The pairs of A and B on one sample, with A's values and B's constants."""

    def __init__(self, a: Model, b: Model, sample: Sample) -> None:
        self.a, self.b = a, b
        self.values = a.start(sample)
        execute(a.steps, self.values, a.interpreter())
        self.fixed_in_a, self.constants = set(a.constants(sample)), b.constants(sample)
        self.pairs: dict[str, Pair] = {}
        """By the name in A."""
        self.grids: dict[str, Storage] = {}
        """The values that B quantises in QDQ form, for all their readers."""
        self._in_b: dict[str, Pair] = {}
        self._interpreter = b.interpreter()
        self._settings = self._find_settings()
        self._roots = [x for x in a.steps if self.fixed_in_a.issuperset(x.reads)]
        self._ends = set(a.outputs)
        self._held: Values = {**b.start(sample), **self.constants}
        self._codes = _find_codes(b, self.constants)
        for ours, theirs in zip(a.inputs, b.inputs, strict=True):
            self._add(Pair(ours, theirs, None))
        for step in b.steps:
            if step.node.outputs[0] not in self.constants:
                self._visit(step)
            elif step.node.outputs[0] in b.outputs:
                self._add_output(step.node.outputs[0])
        del self._held

    def _find_settings(self) -> set[str]:
        """A's values that follow from shapes alone. B may have them folded into constants."""
        found = set(self.fixed_in_a)
        for step in self.a.steps:
            if found.issuperset(step.reads):
                found.update(step.node.outputs)
        return found

    def _visit(self, step: Step) -> None:
        execute([step], self._held, self._interpreter)
        for name in filter(None, step.node.outputs):
            if name in self.b.outputs:
                self._add_output(name)
            elif self._is_about_to_be_quantised(step, name) or self._is_only_decoded(step, name):
                continue
            elif (match := self._best(name, self._held)) and self._is_final(match):
                self._add(match.pair)

    def _is_final(self, match: _Match) -> bool:
        return match.convincing and not self._improves_later(match)

    def _add(self, pair: Pair) -> None:
        self.pairs[pair.a] = self._in_b[pair.b] = pair
        if grid := self._grid(pair.b):
            self.grids[pair.a] = grid
        ours, theirs = pair.encode(self.values[pair.a]), self._held[pair.b]
        # Indices and masks that differ from A's go on with A's, as floats do.
        if not isinstance(ours, Tensor) or isinstance(theirs, Tensor):
            self._held[pair.b] = ours

    def _grid(self, name: str) -> Storage | None:
        if self._made_by(name) != "QuantizeLinear":
            readers = [x.node for x in self._readers(name)]
            if [node.op for node in readers] != ["QuantizeLinear"]:
                return None
            name = readers[0].outputs[0]
        x, ops = self.b.main.types[name], {step.node.op for step in self._readers(name)}
        if name not in self._codes or not isinstance(x, Tensor) or ops != {"DequantizeLinear"}:
            return None
        return Storage(x.dtype, x.dtype, *self._codes[name])

    def _readers(self, name: str) -> list[Step]:
        """Of a value's elements in B."""
        return [step for step in self.b.readers.get(name, ()) if step.node.op != "Shape"]

    def _add_output(self, name: str) -> None:
        ours = self.a.outputs[self.b.outputs.index(name)]
        steps, sources = self._slice(name)
        self.pairs[ours] = Pair(ours, name, None, steps, sources)

    def _slice(self, name: str) -> tuple[list[Step], list[Pair]]:
        steps, ends = self.b.slice(name, (self._in_b, self.constants))
        return steps, [self._in_b[end] for end in ends if end in self._in_b]

    def _is_about_to_be_quantised(self, step: Step, name: str) -> bool:
        """In QDQ form, a quantised node ends at the code of its result, after any folded Relu."""
        readers = [x.node for x in self._readers(name)]
        if len(readers) != 1 or readers[0].op != "QuantizeLinear":
            return False
        floats = [x for x in step.reads if is_float(self._held[x])]
        coded = [x for x in floats if self._made_by(x) == "DequantizeLinear"]
        weighted = any(x in self.constants for x in coded)
        return readers[0].outputs[0] in self._codes and bool(weighted or coded == floats != [])

    def _is_only_decoded(self, step: Step, name: str) -> bool:
        """An integer operator's code that only float nodes use goes away with that operator."""
        readers = [x.node.op for x in self._readers(name)]
        return step.node.op != "QuantizeLinear" and readers == ["DequantizeLinear"]

    def _made_by(self, name: str) -> str | None:
        return self.b.makers[name].node.op if name in self.b.makers else None

    def _best(self, name: str, held: Values) -> _Match | None:
        if not isinstance(x := held[name], Tensor):
            return None
        steps, sources = self._slice(name)
        pair = Pair("", name, self._storage(name, x), steps, sources)
        if self.b.precision is not None:  # B is A itself
            known = name in self.a.makers and name not in self.fixed_in_a
            return _Match(0, self._completed(pair, name, x), True) if known else None
        best = None
        for candidate in self._candidates(sources, x, pair.storage):
            match = self._match(self._completed(pair, candidate, x), x, held)
            if match and (not best or match.score < best.score):
                best = match
        return best

    def _storage(self, name: str, x: Tensor) -> Storage | None:
        if name in self._codes:
            return Storage(x.dtype, x.dtype, *self._codes[name])
        return Storage(x.dtype, self.b.rounding(x.dtype)) if is_float(x) else None

    def _completed(self, pair: Pair, candidate: str, x: Tensor) -> Pair:
        ours, storage = self.values[candidate], pair.storage
        assert isinstance(ours, Tensor)
        if storage and storage.rounding == ours.dtype:
            storage = None
        elif storage and not storage.is_code and (top := storage.bounds[1]) < peak(ours.array):
            # Where B is finite although A is out of range, a constant was clamped.
            there = np.abs(wide(x)[np.isfinite(ours.array) & (np.abs(ours.array) > top)])
            if ours.array.shape == x.array.shape and (held := peak(there)) >= _CLAMPED:
                storage = replace(storage, clamp=held if _is_mask(ours, top) else None)
        return replace(pair, a=candidate, storage=storage)

    def _candidates(self, sources: list[Pair], x: Tensor, storage: Storage | None) -> Iterator[str]:
        """The values of this shape that A makes from the sources, the nearest first."""
        a, known = self.a, {source.a for source in sources}
        last = max(map(a.position, known), default=-1)
        todo = deque(step for name in sorted(known) for step in a.readers.get(name, ()))
        todo.extend(() if known else self._roots)
        left = _MOST_CANDIDATES
        while todo and left:
            step = todo.popleft()
            needed = (n for n in step.reads if n not in known and n not in self._settings)
            if any(is_float(self.values[name]) for name in needed):
                continue
            for name in step.node.outputs:
                if not name or any(name in y for y in (known, self.pairs, self.fixed_in_a)):
                    continue
                known.add(name)
                left = max(left - 1, 0)
                todo.extend(a.readers.get(name, ()))
                y = self.values[name]
                fits = isinstance(y, Tensor) and y.shape == x.shape and name not in self._ends
                if fits and a.positions[step] > last:
                    assert isinstance(y, Tensor)
                    if y.dtype == x.dtype or (storage and is_float(y)):
                        yield name

    def _match(self, pair: Pair, x: Tensor, held: Values) -> _Match | None:
        ours = self.values[pair.a]
        assert isinstance(ours, Tensor)
        if not is_float(ours):
            pair = replace(pair, storage=None)
        steps, _ = self.a.slice(pair.a, (self.pairs, self.fixed_in_a))
        our_work, their_work = _work(steps, self.values), _work(pair.steps, held)
        last, maker = self.b.makers[pair.b].node, self.a.makers[pair.a].node
        if not their_work and (our_work or last.op != maker.op or len(steps) != len(pair.steps)):
            return None  # only another form of its source
        if their_work and not our_work:
            return None
        twin = len(our_work) == len(their_work) and all(map(_is_form_of, their_work, our_work))
        missing = sum(not any(_is_form_of(x, y) for x in their_work) for y in our_work)
        named = pair.a == pair.b
        read_alike = _uses(self.a, pair.a) == _uses(self.b, pair.b)
        distance = _distance(ours, x, pair.storage)
        score = (distance + 1e-6) * 0.6 ** (twin + named) * 0.8**read_alike * 1.2 ** min(missing, 3)
        signs = named + read_alike + (distance < 0.98)
        plausible = missing < len(our_work) and signs >= 2
        return _Match(score, pair, distance < _ALIKE or twin or plausible)

    def _improves_later(self, match: _Match) -> bool:
        """B may take several nodes for one of A's, as MatMul and Add for Gemm."""
        name, held = match.pair.b, ChainMap[str, Value | None]({}, self._held)
        shape = getattr(held[name], "shape", None)
        for _ in range(_LOOKAHEAD if match.score > 1e-4 else 0):
            readers = self._readers(name)
            if len(readers) != 1 or readers[0].bodies:
                break
            if any(x not in held for x in readers[0].reads):
                break
            try:
                execute(readers, held, self._interpreter)
            except RunError:
                break
            name = readers[0].node.outputs[0]
            if getattr(held.get(name), "shape", None) != shape or name in self.b.outputs:
                break
            if readers[0].node.op in _CONVERSIONS or not (later := self._best(name, held)):
                continue
            if later.pair.a == match.pair.a and later.score < match.score:
                return True
            if later.convincing:
                break
        return False


def is_conversion(step: Step, values: Values) -> bool:
    """Whether a node gives the same number in another form."""
    if step.node.op == "Cast":
        return is_float(values[step.reads[0]]) == dtypes.is_float(step.attributes["to"])
    return step.node.op in _CONVERSIONS


def _work(steps: Sequence[Step], values: Values) -> list[str]:
    return [step.node.op for step in steps if not is_conversion(step, values)]


def _is_form_of(theirs: str, ours: str) -> bool:
    """Quantised and fused operators are named after the plain ones: QLinearConv, MatMulNBits."""
    return ours in theirs or (ours == "Gemm" and "MatMul" in theirs)


def _uses(model: Model, name: str) -> set[str]:
    """The operators that read a value, in whichever form."""
    found = set[str]()
    for step in model.readers.get(name, ()):
        if step.node.op in _CONVERSIONS:
            found |= _uses(model, step.node.outputs[0])
        elif step.node.op != "Shape":
            found.add(step.node.op.removeprefix("QLinear").removesuffix("Integer"))
    return found


def _is_mask(x: Tensor, top: float) -> bool:
    """Whether all that is out of range is far out, unlike a sum that has just crossed the edge.
    bfloat16's edge is so close to float32's that anything there is a mask."""
    outside = np.abs(x.array[np.isfinite(x.array) & (np.abs(x.array) > top)])
    return bool(outside.min() > min(1.1 * top, 1e38))


def _distance(ours: Tensor, theirs: Tensor, storage: Storage | None) -> float:
    """0 for equal values, and at most 2. What B's type cannot hold is compared by its sign."""
    if not is_float(ours):
        return float(np.mean(_some(ours.array) != _some(theirs.array))) if ours.array.size else 0
    x, y = Tensor.of(_some(ours.array)), Tensor.of(_some(theirs.array))
    a, b = wide(x), wide(storage.decode(y, dtypes.FLOAT64) if storage else y)
    top = storage.bounds[1] if storage and not storage.is_code else np.finfo(np.float64).max
    inside = np.abs(a) <= top
    agree = np.where(np.isnan(a), np.isnan(b), (np.abs(b) >= _CLAMPED) & ((a > 0) == (b > 0)))
    missed = np.count_nonzero(np.where(inside, ~np.isfinite(b), ~agree)) / max(a.size, 1)
    a, b = a[usable := inside & np.isfinite(b)], b[usable]
    size = max(norm(a), norm(b))
    return min((norm(a - b) / size if size else 0) + math.sqrt(missed), 2)


def _some(x: Array) -> Array:
    flat = x.reshape(-1)
    if flat.size <= _COMPARED:
        return flat
    # A plain stride might always meet the same channel.
    return flat[np.arange(_COMPARED) * 2_654_435_761 % flat.size]


def _find_codes(model: Model, constants: Values) -> dict[str, tuple[float, int]]:
    """The scale and the zero point of each integer value that stands for floats. Every operator
    that reads one takes these two next, and an operator that only moves it passes them on."""
    found: dict[str, tuple[float, int]] = {}
    types = model.main.types

    def number(name: str) -> Tensor | None:
        x = constants.get(name)
        return x if isinstance(x, Tensor) and x.array.size == 1 else None

    for step in reversed(model.steps):
        inputs, result = (*step.node.inputs, "", ""), step.node.outputs[0]
        for at, name in enumerate(step.node.inputs):
            x, scale, zero = types.get(name), number(inputs[at + 1]), number(inputs[at + 2])
            if not isinstance(x, Tensor) or name in constants or not _is_narrow_integer(x):
                continue
            if scale and is_float(scale) and (not inputs[at + 2] or (zero and not is_float(zero))):
                if 0 < (size := wide(scale).item()) < math.inf:
                    found[name] = size, int(wide(zero).item()) if zero else 0
            elif result in found and getattr(types[result], "dtype", None) == x.dtype:
                found.setdefault(name, found[result])
    return found


def _is_narrow_integer(x: Tensor) -> bool:
    return dtypes.is_integer(x.dtype) and dtypes.TABLE[x.dtype].bits <= 16
