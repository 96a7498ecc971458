"""Makes plans on demand, and keeps the recent ones. A model owns one planner."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property

from refgraph.engine.planning import specialisation
from refgraph.engine.planning.breaks import Break
from refgraph.engine.planning.cache import Recent
from refgraph.engine.planning.fusion import fuse
from refgraph.engine.planning.plan import Kind, Op, Rewrite, Segment
from refgraph.engine.planning.specialisation import Static, signature, stand_in
from refgraph.engine.planning.tracer import Locals, Tracer
from refgraph.interpreter.limits import Limits
from refgraph.ir.values import Chain, Tensor, Value
from refgraph.semantics.link import Block
from refgraph.semantics.operator import Operands

MOST_PLANS, LEAST_PLANS, NODES_KEPT = 64, 8, 40_000
"""For each place at which a segment starts. A plan takes about a kilobyte for each node."""


class Planner:
    def __init__(
        self,
        kind_of: Callable[[Op], Kind],
        rewrite: Rewrite,
        limits: Limits,
        fusing: bool,
        epilogues: bool,
    ) -> None:
        self.kind_of, self.limits = kind_of, limits
        self._rewrite, self._fusing, self._epilogues = rewrite, fusing, epilogues
        self._blocks: dict[Block, _Facts] = {}

    def segment(self, block: Block, start: int, scope: Locals) -> Segment:
        """The plan of the nodes from `start` on. `scope` has the values that they may read."""
        facts = self._facts(block)
        reach, names, plans = facts.plans.get(start) or (-1, [], Recent(1))

        def key() -> Hashable:
            return tuple([signature(scope.get(name)) for name in names])

        if segment := plans.find(key()):
            return segment
        segment = self._plan(block, start, scope)
        if segment.stop > reach:  # it read further than the keys so far cover
            read = (name for at in range(start, segment.stop + 1) for name in _reads(block, at))
            names = [name for name in dict.fromkeys(read) if name in scope]
            plans = Recent(min(max(NODES_KEPT // (block.size or 1), LEAST_PLANS), MOST_PLANS))
            facts.plans[start] = segment.stop, names, plans
        return plans.get(key(), lambda: segment)

    def function(self, block: Block, arguments: Operands) -> Segment:
        return self.segment(block, 0, self.bind(block, arguments))

    def bind(self, block: Block, arguments: Operands) -> Locals:
        """A block's parameters. Its constants are not put in a scope, since no key needs them."""
        given = iter(arguments)
        constants = self.constants(block)
        return {
            port.name: next(given, None) or constants.get(port.name) for port in block.region.inputs
        }

    def constants(self, block: Block) -> Mapping[str, Tensor]:
        return self._facts(block).constants

    def last_reads(self, block: Block) -> Mapping[str, int]:
        return self._facts(block).last_read

    def _facts(self, block: Block) -> "_Facts":
        return self._blocks.get(block) or self._blocks.setdefault(block, _Facts(block))

    def _plan(self, block: Block, start: int, outer: Locals) -> Segment:
        """It looks only at the values that its nodes read, however many others are alive."""
        scope: Locals = {}
        given: Locals = {}
        tracer, stop, reason = Tracer(self), start, None
        try:
            while True:
                for name in _reads(block, stop):
                    if name not in scope and name in outer:
                        scope[name] = given[name] = (value := outer[name]) and stand_in(value)
                if stop == len(block.steps):
                    break
                tracer.node(block.steps[stop], block, scope)
                stop += 1
        except Break as broken:
            reason = broken.reason
        arguments = {name: x for name, x in given.items() if not isinstance(x, Static | Chain)}
        last_read = self.last_reads(block)
        names = [name for name in scope if name not in given and last_read.get(name, -1) >= stop]
        names = names if reason else [port.name for port in block.region.outputs]
        outputs = {name: x for name in names if (x := tracer.read(name, block, scope))}
        ops = self._rewrite(tracer.ops, outputs.values()) if self._fusing else tracer.ops
        read: set[Value | None] = {*outputs.values(), *(x for op in ops for x in op.operands)}
        touched = (*given, *outputs, *block.steps[stop].node.outputs) if reason else ()
        return Segment(
            start,
            stop,
            reason,
            {name: x for name, x in arguments.items() if x is not None and x in read},
            tracer.weights,
            outputs,
            fuse(ops, outputs.values(), self._fusing, self._epilogues),
            tracer.nodes,
            tracer.size,
            tracer.entered,
            tuple(name for name in touched if last_read.get(name, -1) <= stop),
        )


def _reads(block: Block, position: int) -> Sequence[str]:
    """What the node there reads. After the last node come the block's outputs."""
    if position < len(block.steps):
        return block.steps[position].reads
    return [port.name for port in block.region.outputs]


class _Facts:
    """What is kept about one block."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.plans: dict[int, tuple[int, list[str], Recent[Segment]]] = {}
        """By starting position: the furthest that a plan from there has reached, the names that
        are read up to that point, and the plans by those names' signatures."""

    @cached_property
    def constants(self) -> dict[str, Tensor]:
        return {name: specialisation.constant(x) for name, x in self._block.constants.items()}

    @cached_property
    def last_read(self) -> dict[str, int]:
        steps, outputs = self._block.steps, self._block.region.outputs
        last = {name: position for position, step in enumerate(steps) for name in step.reads}
        return last | {port.name: len(steps) for port in outputs}
