"""Checks that chains order every two effects whose order would show. See `spec/chains.md`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from refgraph.ir.graphs import Node
from refgraph.ir.values import Buffer, Chain, Value
from refgraph.semantics import rules
from refgraph.semantics.link import Step
from refgraph.semantics.operators.flow.control import CALL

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


@dataclass
class Timeline:
    """The effects of one region so far. A set of effects is an integer with one bit for each."""

    accesses: Accesses = field(default_factory=dict)
    _effects: list[Node] = field(default_factory=list)
    _before: dict[str, int] = field(default_factory=dict)
    """For each chain, the effects that have happened when it is ready."""
    _uses: dict[str, int] = field(default_factory=dict)
    _writes: dict[str, int] = field(default_factory=dict)

    def add(self, step: Step, types: Mapping[str, Value | None], accesses: Accesses) -> None:
        taken = [name for name in step.reads if isinstance(types[name], Chain)]
        given = [name for name in step.node.outputs if name and isinstance(types[name], Chain)]
        done = 0
        for chain in taken:
            done |= self._before.get(chain, 0)
        if accesses:
            found = f"it touches {next(iter(accesses))!r} with no chain in or none out"
            rules.THREADED_CHAINS.require(not step.bodies or (taken and given), found)
            done |= self._record(step.node, accesses, done)
        self._before.update(dict.fromkeys(given, done))

    def _record(self, node: Node, accesses: Accesses, done: int) -> int:
        this = 1 << len(self._effects)
        self._effects.append(node)
        for buffer, writes in accesses.items():
            unordered = (self._uses if writes else self._writes).get(buffer, 0) & ~done
            if unordered:
                other = self._effects[unordered.bit_length() - 1]
                rules.ORDERED_EFFECTS.fail(f"it and {other} touch {buffer!r} in no fixed order")
            self._uses[buffer] = self._uses.get(buffer, 0) | this
            if writes:
                self._writes[buffer] = self._writes.get(buffer, 0) | this
            self.accesses[buffer] = writes or self.accesses.get(buffer, False)
        return this
