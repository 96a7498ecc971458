"""A model that takes some of its stretches from B, and the rest from A."""

import math
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from refgraph.compare import metrics
from refgraph.compare.models import Model, Sample, Values, execute
from refgraph.compare.pairing import Pair, Pairing, is_conversion
from refgraph.compare.unroll import unrolled
from refgraph.errors import RunError
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.link import Step

_NODE_COST = 5_000
"""What starting a node costs, in elements."""


@dataclass(eq=False)
class Stretch:
    """The nodes of A between paired values. The turns of a loop share one."""

    node: Node
    """The one that it is named after."""
    position: int
    pairs: list[Pair] = field(default_factory=list)
    """Its results."""
    steps: list[Step] = field(default_factory=list)
    local: float = 0.0
    """The error of its results when it reads A's values."""


class Mixed:
    """A and B on one sample."""

    def __init__(self, a: Model, b: Model, sample: Sample) -> None:
        self.a, self.b = a, b = unrolled(a, b, sample)
        pairing = Pairing(a, b, sample)
        self.values, self.pairs, self.constants = pairing.values, pairing.pairs, pairing.constants
        self.fixed, self._grids = pairing.fixed_in_a, pairing.grids
        self.stretches: dict[Node, Stretch] = {}
        self.owners: dict[str, Stretch] = {}
        """By the name of each result."""
        self._slices: dict[str, list[Step]] = {}
        for pair in sorted(self.pairs.values(), key=lambda one: a.position(one.a)):
            if pair.steps:
                self._cut(pair)
        self.local = {name: self._local(self.pairs[name]) for name in self.owners}
        for stretch in self.stretches.values():
            stretch.local = max(self.local[pair.a] for pair in stretch.pairs)

    def _cut(self, pair: Pair) -> None:
        steps, _ = self.a.slice(pair.a, (self.pairs, self.fixed))
        self._slices[pair.a] = steps
        named = {step.node.name for step in pair.steps if step.node.name}

        def weight(step: Step) -> tuple[bool, bool, int, bool]:
            sizes = [x.array.size for x in self.weights([step]).values()]
            is_own = step.node not in self.a.origins or step.node.name != ""
            works = not is_conversion(step, self.values)
            return works, is_own, max(sizes, default=0), step.node.name in named

        lead = max(steps, key=weight)
        node = self.a.origin(lead.node) or lead.node
        # The last step to an output belongs to whatever made that value.
        before = self.owners.get(lead.reads[0]) if lead.node.outputs[0] in self.a.outputs else None
        stretch = before or self.stretches.setdefault(node, Stretch(node, self.a.positions[lead]))
        stretch.pairs.append(pair)
        stretch.steps += [step for step in steps if step not in stretch.steps]
        self.owners[pair.a] = stretch

    def weights(self, steps: Collection[Step]) -> dict[str, Tensor]:
        """The float constants that these nodes of A read."""
        read = ((name, self.values[name]) for step in steps for name in step.reads)
        found = {name: x for name, x in read if name in self.fixed and isinstance(x, Tensor)}
        return {name: x for name, x in found.items() if metrics.is_float(x)}

    def in_b(self, pair: Pair, values: Values) -> Values:
        """Runs B's nodes for one result on these values of A, and gives all that B then holds."""
        held: Values = {x: self.constants.get(x) for step in pair.steps for x in step.reads}
        held.update((source.b, source.encode(values[source.a])) for source in pair.sources)
        execute(pair.steps, held, self.b.interpreter())
        return held

    def from_b(self, pair: Pair, values: Values) -> Value | None:
        return pair.decode(self.in_b(pair, values)[pair.b], self.values[pair.a])

    def _from_rounded(self, pair: Pair, values: Values) -> Value | None:
        """What A's nodes make of the inputs as B holds them."""
        steps = self._slices[pair.a]
        seen: Values = {name: values.get(name) for step in steps for name in step.reads}
        seen.update((source.a, _round_trip(source, values[source.a])) for source in pair.sources)
        execute(steps, seen, self.a.interpreter())
        return seen[pair.a]

    def _own(self, pair: Pair, values: Values) -> Value | None:
        """B's result, without the rounding of inputs that arrive as codes. That is the error of
        the node that made them, and would otherwise be laid on both."""
        found = self.from_b(pair, values)
        if not any(x.storage and x.storage.is_code for x in pair.sources):
            return found
        steps = self._slices[pair.a]
        seen: Values = {name: values.get(name) for step in steps for name in step.reads}
        execute(steps, seen, self.a.interpreter())
        exact, rounded = seen[pair.a], self._from_rounded(pair, values)
        if not all(isinstance(x, Tensor) and metrics.is_float(x) for x in (found, exact, rounded)):
            return found
        assert isinstance(found, Tensor) and isinstance(exact, Tensor)
        assert isinstance(rounded, Tensor)
        if not found.shape == exact.shape == rounded.shape:
            return found
        change = np.where(found.array == rounded.array, 0, found.array - rounded.array)
        return Tensor.of(np.asarray(exact.array + change, exact.dtype))

    def _local(self, pair: Pair) -> float:
        if any(map(self._overflows, pair.sources)):
            return 0.0  # it would only repeat the overflow of the stretch before it
        try:
            found = self._own(pair, self.values)
            local = self.error_of(pair, found) or metrics.error(self.values[pair.a], found)
            if not local:
                return 0.0
            rounds = any(x.storage and not x.storage.is_code for x in pair.sources)
            # A node that only passes on the rounding of its inputs has no error of its own.
            passed = rounds and not metrics.error(self._from_rounded(pair, self.values), found)
        except RunError:
            return math.inf
        return 0.0 if passed else local

    def _overflows(self, pair: Pair) -> bool:
        x, storage = self.values[pair.a], pair.storage
        if not storage or storage.is_code or not isinstance(x, Tensor):
            return False
        return bool((np.isfinite(x.array) & np.isinf(storage.encode(x).array)).any())

    def error_of(self, pair: Pair, found: Value | None) -> float:
        """Against A's value. A clamped mask would drown the other elements, so it is left out."""
        ours = self.values[pair.a]
        if pair.storage and pair.storage.clamp and isinstance(ours, Tensor):
            inside = np.abs(ours.array) <= pair.storage.bounds[1]
            if isinstance(found, Tensor) and found.shape == ours.shape:
                return metrics.relative(metrics.wide(ours)[inside], metrics.wide(found)[inside])
        return metrics.error(ours, found)

    def run(self, chosen: Collection[Node], alone: bool = False) -> Values:
        """The values when these stretches come from B. Only what they change is computed.

        With `alone`, each brings only its own error. Otherwise the model is what a converter makes
        if it is told to leave the other stretches.
        """
        values, changed, interpreter = dict(self.values), set[str](), self.a.interpreter()
        taken = {x.a: x for node in chosen if node in self.stretches for x in self._results(node)}
        shared = set() if alone else self._still_quantised(taken.values())
        quantised = shared | (self._grids.keys() & taken.keys())
        taken |= {x: self.pairs[x] for x in shared if self._is_enclosed(self.pairs[x], quantised)}

        def quantise(name: str) -> None:
            if isinstance(x := values[name], Tensor):
                values[name] = self._grids[name].decode(self._grids[name].encode(x), x.dtype)
                changed.add(name)

        for name in shared.intersection(self.a.inputs):
            quantise(name)
        for step in self.a.steps:
            names = step.node.outputs
            stale = not changed.isdisjoint(step.reads) and names[0] not in self.fixed
            if stale and not all(name in taken for name in names):
                execute([step], values, interpreter)
                changed.update(names)
            for name in names:
                if name in taken:
                    values[name] = (self._own if alone else self.from_b)(taken[name], values)
                    changed.add(name)
                if name in shared:
                    quantise(name)
        return values

    def error(self, chosen: Collection[Node], alone: bool = False) -> float:
        """Of the outputs. A run that fails, say on an index made from a NaN, is infinitely off."""
        try:
            values = self.run(chosen, alone)
        except RunError:
            return math.inf
        return max(metrics.error(self.values[name], values[name]) for name in self.a.outputs)

    def _results(self, node: Node) -> list[Pair]:
        return self.stretches[node].pairs

    def _still_quantised(self, taken: Collection[Pair]) -> set[str]:
        """In QDQ form, a value that one reader needs quantised is quantised for all of them."""
        return {x.a for pair in taken for x in pair.sources if x.a in self._grids}

    def _is_enclosed(self, pair: Pair, quantised: Container[str]) -> bool:
        """Whether a runtime would quantise the node anyway. onnxruntime does that to the weights
        of a layer whose input and result are both quantised, when it loads the model."""
        is_layer = pair.steps and self.owners[pair.a].node.op in ("Conv", "ConvTranspose", "Gemm")
        return bool(is_layer) and any(x.a in quantised for x in pair.sources)

    def companions(self, stretch: Stretch) -> Iterator[Stretch]:
        """The stretches that would still quantise its values, or fail to hold them, if only it
        were left unconverted."""
        for pair in stretch.pairs:
            if pair.storage and (pair.storage.is_code or self._overflows(pair)):
                yield from self._readers.get(pair, ())
            for source in pair.sources:
                if source.a in self._grids and not source.storage:
                    yield from self._readers[source]

    @cached_property
    def _readers(self) -> dict[Pair, list[Stretch]]:
        found: dict[Pair, list[Stretch]] = {}
        for name, stretch in self.owners.items():
            for source in self.pairs[name].sources:
                found.setdefault(source, []).append(stretch)
        return found

    @cached_property
    def cost(self) -> int:
        """Of one run of A: about the number of elements that it reads."""
        steps = [step for step in self.a.steps if step.node.outputs[0] not in self.fixed]
        read = (self.values[name] for step in steps for name in step.reads)
        return _NODE_COST * len(steps) + sum(x.array.size for x in read if isinstance(x, Tensor))


def _round_trip(pair: Pair, x: Value | None) -> Value | None:
    return pair.decode(pair.encode(x), x)
