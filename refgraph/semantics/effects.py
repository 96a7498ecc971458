"""Checks that chains order every two effects whose order would show. See `spec/chains.md`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from refgraph.ir.graphs import Node
from refgraph.ir.values import Buffer, Chain, Value
from refgraph.semantics import rules
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.link import Step

Accesses: TypeAlias = dict[str, bool]
"""For each buffer that is touched, whether it is written."""


def accesses_of(step: Step, types: Mapping[str, Value | None], inner: list[Accesses]) -> Accesses:
    """What a node touches. `inner` says what its regions do, in their own names."""
    touched: list[tuple[str, bool]] = []
    if step.operator is CALL:
        parameters = (port.name for port in step.bodies["body"].region.inputs)
        passed = list(zip(parameters, step.node.inputs, strict=False))
        touched = [(name, inner[0][own]) for own, name in passed if own in inner[0]]
        for name, writes in touched:
            once = step.node.inputs.count(name) == 1
            rules.NO_ALIASING.require(once or not writes, f"the buffer {name!r} is passed twice")
    elif step.bodies:
        touched = [access for accesses in inner for access in accesses.items()]
    elif step.operator.has_effect:
        for position, name in enumerate(step.node.inputs):
            if name and isinstance(types[name], Buffer):
                touched.append((name, step.operator.signature.input(position).kind != "buffer"))
    return dict(sorted(touched))  # a write sorts after a read, and so wins


class _Effect(NamedTuple):
    node: Node
    line: int
    position: int


Clock: TypeAlias = Mapping[int, int]
"""A set of effects. They are laid out in lines, in which each waits for the one before, so it is
enough to say how many of each line have happened."""


@dataclass
class Timeline:
    """The effects of one region so far."""

    accesses: Accesses = field(default_factory=dict)
    _lengths: list[int] = field(default_factory=list)
    _before: dict[str, Clock] = field(default_factory=dict)
    """For each chain, the effects that have happened when it is ready."""
    _writes: dict[str, list[_Effect]] = field(default_factory=dict)
    _reads: dict[str, list[_Effect]] = field(default_factory=dict)
    """For each buffer, the last write and the reads since. All that came earlier is before them."""

    def add(self, step: Step, types: Mapping[str, Value | None], accesses: Accesses) -> None:
        taken = [name for name in step.reads if isinstance(types[name], Chain)]
        given = [name for name in step.node.outputs if name and isinstance(types[name], Chain)]
        done: dict[int, int] = {}
        for chain in taken:
            for line, count in self._before.get(chain, {}).items():
                done[line] = max(count, done.get(line, 0))
        if accesses:
            found = f"it touches {next(iter(accesses))!r} with no chain in or none out"
            rules.THREADED_CHAINS.require(not step.bodies or (taken and given), found)
            this = self._record(step.node, accesses, done)
            done[this.line] = this.position + 1
        self._before.update(dict.fromkeys(given, done))

    def _record(self, node: Node, accesses: Accesses, done: Clock) -> _Effect:
        for buffer, writes in accesses.items():
            rivals = self._writes.get(buffer, []) + (self._reads.get(buffer, []) if writes else [])
            for other in reversed(rivals):
                if done.get(other.line, 0) <= other.position:
                    found = f"it and {other.node} touch {buffer!r} in no fixed order"
                    rules.ORDERED_EFFECTS.fail(found)
        finished = (line for line, count in done.items() if count == self._lengths[line])
        line = next(finished, len(self._lengths))
        if line == len(self._lengths):
            self._lengths.append(0)
        this = _Effect(node, line, self._lengths[line])
        self._lengths[line] += 1
        for buffer, writes in accesses.items():
            if writes:
                self._writes[buffer], self._reads[buffer] = [this], []
            else:
                self._reads.setdefault(buffer, []).append(this)
            self.accesses[buffer] = writes or self.accesses.get(buffer, False)
        return this
