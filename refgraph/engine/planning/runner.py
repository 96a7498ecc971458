"""A run on a fast engine: a segment, the node that breaks the graph, the next segment."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias
from weakref import WeakKeyDictionary

from refgraph.engine.planning.cache import Recent
from refgraph.engine.planning.lowering import Executable, GaveUp
from refgraph.engine.planning.places import Plan
from refgraph.engine.planning.plan import Call, Kind, Op, Segment
from refgraph.engine.planning.planner import Planner
from refgraph.engine.planning.recording import Recording
from refgraph.engine.planning.specialisation import Fixed, varying
from refgraph.engine.planning.tally import GAVE_UP, TalliedRun, Tally
from refgraph.engine.planning.tracer import Locals
from refgraph.errors import DeviceError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.evaluate import Scope as Captured
from refgraph.interpreter.feeds import Foreign
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir.values import Buffer, Tensor, Value
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Operands
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typing

EXECUTABLES_KEPT = 256
"""For each plan. A function with a break has one for each set of weights that it is called with."""

Mark: TypeAlias = Callable[[list[Value]], list[Value]]
"""Marks the static ones among the main graph's arguments."""


class Target(Protocol):
    """What makes an engine: which operations it has kernels for, and how it runs a segment."""

    epilogues: bool
    """Whether the kernel of a product or a window can carry out what follows it."""

    def kind_of(self, op: Op) -> Kind: ...

    def rewrite(
        self, ops: Sequence[Op | Call], outputs: Collection[Value], /
    ) -> Sequence[Op | Call]:
        """See `Rewrite`."""

    def build(self, segment: Segment, arguments: Sequence[Value]) -> Executable:
        """If the segment has open sizes, the result is for their examples."""

    def run(
        self, main: Typing, feeds: Mapping[str, Any], run: Interpreter, mark: Mark
    ) -> list[Any]:
        """A whole run, from the caller's arrays to the caller's arrays."""


class Engine:
    """A model's plans, and the executables made from them. Several threads may use it at once."""

    def __init__(self, target: Target, limits: Limits, fusing: bool) -> None:
        self.target, self.tally = target, Tally()
        self.planner = Planner(target.kind_of, target.rewrite, limits, fusing, target.epilogues)
        self._built: WeakKeyDictionary[Segment, Recent[Executable]] = WeakKeyDictionary()

    def executable(self, segment: Segment, arguments: Sequence[Value]) -> Executable:
        built = self._built.get(segment)
        if built is None:
            built = self._built[segment] = Recent(EXECUTABLES_KEPT)
        weights: Hashable = tuple([x for x in arguments if isinstance(x, Fixed)])
        return built.get(weights, lambda: self.target.build(segment, arguments))


class PlannedRun(TalliedRun):
    """The interpreter, with each stretch of nodes that can be planned handed to an engine. The
    bodies of a node that runs on the host come back here, and have plans of their own."""

    def __init__(self, engine: Engine, policy: Canonical, recording: Recording | None) -> None:
        super().__init__(policy, engine.planner.limits)
        self._engine, self._recording, self.tally = engine, recording, engine.tally
        self._functions: set[Block] = set()

    def evaluate(self, block: Block, arguments: Operands, captured: Captured) -> list[Value]:
        if not (arguments and self.policy.path) or block in self._functions:
            return self._run_block(block, arguments, captured)
        # A composite gives its region values that it has not yet rounded. Those on a device are
        # rounded, and a look at them would fetch them.
        arguments = [
            rounded(x) if isinstance(x, Tensor) and not isinstance(x, Foreign) else x
            for x in arguments
        ]
        # A loop may carry what it computes from constants alone. That must not get a plan, or be
        # kept as a weight, for each of its values.
        results = self._run_block(block, [x and varying(x) for x in arguments], captured)
        return [x if x in arguments else varying(x, Fixed) for x in results]

    def _run_block(self, block: Block, arguments: Operands, captured: Captured) -> list[Value]:
        planner = self._engine.planner
        scope = {**captured, **planner.bind(block, arguments)}
        position = 0
        while True:
            plan = planner.find(block, position, scope, self._engine.target.build)
            segment = plan.segment
            self._run_segment(block, plan, scope)
            if segment.reason is None:
                outputs = (scope[port.name] for port in block.region.outputs)
                return [value for value in outputs if value is not None]
            self._run_node(block, block.steps[segment.stop], scope, segment.reason)
            position = segment.stop + 1
            for name in segment.spent:
                scope.pop(name, None)

    def _run_segment(self, block: Block, plan: Plan, scope: Locals) -> None:
        segment = plan.segment
        arguments = [x for name in segment.inputs if (x := scope[name]) is not None]
        undo = self._checkpoint(arguments)
        seconds: list[float] = []
        launches = None
        try:
            self.entered += segment.entered
            self.limits.check_steps(self.entered)
            executable = plan.executable or self._engine.executable(segment, arguments)
            results = executable(arguments, self, seconds if self._recording else None)
            scope.update(zip(segment.outputs, results, strict=True))
            launches = executable.launches
        except DeviceError:
            raise  # the reference must not quietly stand in for a device
        except (GaveUp, RuleViolation, RefgraphError, MemoryError):
            undo()
        if self._recording:
            self._recording.segment(
                tuple(self.policy.path), segment, plan.solution, launches, seconds
            )
        if launches is None:
            for step in block.steps[segment.start : segment.stop]:
                self._run_node(block, step, scope, None)
            constants = self._engine.planner.constants(block)
            scope.update((name, constants[name]) for name in segment.outputs if name not in scope)
            last_reads = self._engine.planner.last_reads(block)
            for step in block.steps[segment.start : segment.stop]:
                for name in step.node.outputs:
                    if last_reads.get(name, -1) < segment.stop:
                        scope.pop(name, None)

    def _checkpoint(self, arguments: Sequence[Value]) -> Callable[[], None]:
        """Gives a function that takes back all that a segment can have changed."""
        cells = [(x.cell, x.cell.contents) for x in arguments if isinstance(x, Buffer) and x.cell]
        entered, draws = self.entered, dict(self.policy.draws)

        def undo() -> None:
            for cell, contents in cells:
                cell.contents = contents
            self.entered = entered
            self.policy.draws.clear()
            self.policy.draws.update(draws)

        return undo

    def _run_node(self, block: Block, step: Step, scope: Locals, reason: str | None) -> None:
        constants = self._engine.planner.constants(block)
        read = {name: scope[name] if name in scope else constants[name] for name in step.reads}
        start = time.perf_counter()
        if step.operator is CALL:
            self._functions.add(step.bodies["body"])
        results = self.execute(step, read)
        if step.operator is not CALL:
            results = list(map(varying, results))
        scope.update(zip(step.node.outputs, results, strict=False))
        path, seconds = (*self.policy.path, step.node), time.perf_counter() - start
        if not step.bodies:  # those have plans of their own
            self.tally.add(path, lambda: f"it needs {reason}" if reason else GAVE_UP, seconds)
        if self._recording:
            operands = [read.get(name) for name in step.node.inputs]
            self._recording.node(path, step, operands, results, reason, seconds)
