"""Makes plans on demand, and keeps the recent ones. A model owns one planner."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from refgraph.engine.planning import specialisation
from refgraph.engine.planning.breaks import Break
from refgraph.engine.planning.derived import Derived
from refgraph.engine.planning.fusion import fuse
from refgraph.engine.planning.lowering import Executable, GaveUp
from refgraph.engine.planning.patterns import Pattern
from refgraph.engine.planning.places import Place, Plan, reads
from refgraph.engine.planning.plan import Kind, Op, Rewrite, Segment
from refgraph.engine.planning.specialisation import is_open, is_static, open_signature, stand_in
from refgraph.engine.planning.tracer import Locals, Tracer
from refgraph.interpreter.limits import Limits
from refgraph.ir.collection import uncollected
from refgraph.ir.values import Chain, Tensor, Value
from refgraph.semantics.link import Block
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import Typing

Build: TypeAlias = Callable[[Segment, Sequence[Value]], Executable]

NEEDS_NUMBERS: tuple[type[Exception], ...] = (Exception,)
"""If one ends planning on open sizes, plans for given sizes take over. A real fault recurs."""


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

    def verified(self, main: Typing) -> None:
        """Tells it which sizes the program does not fix."""
        for typing in main.walk():
            self._facts(typing.block).verified = typing.types

    def find(self, block: Block, start: int, scope: Locals, build: Build | None) -> Plan:
        """The plan of the nodes from `start` on. `scope` has the values that they may read.
        With `build`, its sizes may be open, and then it comes with an executable for this run's."""
        place = self._facts(block).place(start)
        if plan := place.find(scope, build is not None):
            return plan
        if build and place.opens:
            try:
                return self._open(block, place, scope, build)
            except NEEDS_NUMBERS:
                place.opens = False
        return place.keep(self._plan(block, start, scope, _closed, None), scope)

    def function(self, block: Block, arguments: Operands, derived: Derived | None) -> Segment:
        scope = self.bind(block, arguments)
        if not derived or not any(map(is_open, arguments)):
            return self.find(block, 0, scope, None).segment
        key = (block, *map(open_signature, scope.values()))
        if key not in derived.functions:
            derived.functions[key] = self._plan(block, 0, scope, _closed, derived)
        return derived.functions[key]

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

    @uncollected()
    def _open(self, block: Block, place: Place, scope: Locals, build: Build) -> Plan:
        """Lowering adds guards too, so no other thread sees the plan before that is done."""
        pattern = Pattern(self._facts(block).verified, place.history)
        segment = self._plan(block, place.start, scope, pattern.stand_in, Derived(pattern.symbols))
        if not pattern.is_open:
            return place.keep(segment, scope)
        if segment.entered > self.limits.steps:
            raise GaveUp  # no run gets as far as its kernels
        segment.symbols = pattern.symbols
        executable = build(segment, [x for name in segment.inputs if (x := scope[name])])
        pattern.symbols.close()
        return place.keep_open(pattern, Plan(segment, executable, pattern.symbols.examples), scope)

    @uncollected()
    def _plan(
        self,
        block: Block,
        start: int,
        outer: Locals,
        seen_as: Callable[[str, Value | None], Value | None],
        derived: Derived | None,
    ) -> Segment:
        """It looks only at the values that its nodes read, however many others are alive."""
        scope: Locals = {}
        given: Locals = {}
        tracer, stop, reason = Tracer(self, derived), start, None
        try:
            while True:
                for name in reads(block, stop):
                    if name not in scope and name in outer:
                        scope[name] = given[name] = seen_as(name, outer[name])
                if stop == len(block.steps):
                    break
                tracer.node(block.steps[stop], block, scope)
                stop += 1
        except Break as broken:
            reason = broken.reason
        arguments = {name: x for name, x in given.items() if not is_static(x) and x != Chain()}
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


def _closed(_: str, value: Value | None) -> Value | None:
    return value and stand_in(value)


class _Facts:
    """What is kept about one block."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._places: dict[int, Place] = {}
        self.verified: Mapping[str, Value | None] = {}

    def place(self, start: int) -> Place:
        return self._places.get(start) or self._places.setdefault(start, Place(self._block, start))

    @cached_property
    def constants(self) -> dict[str, Tensor]:
        return {name: specialisation.constant(x) for name, x in self._block.constants.items()}

    @cached_property
    def last_read(self) -> dict[str, int]:
        steps, outputs = self._block.steps, self._block.region.outputs
        last = {name: position for position, step in enumerate(steps) for name in step.reads}
        return last | {port.name: len(steps) for port in outputs}
