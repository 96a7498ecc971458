"""Taking a function, a branch or a loop body out as a graph of its own, and putting one back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, System, declined
from refgraph.errors import GraphError, RunError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.feeds import release
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.analysis import live_in, producers
from refgraph.ir.edit import prune_functions
from refgraph.ir.graphs import ONNX_DOMAIN, Function, Node, Port, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.domains.onnx.flow.control import CALL, if_
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import bind


def extract_bodies(
    case: Case, step: Step, operands: Mapping[str, Value], settings: Settings
) -> Iterator[Case]:
    """Each of a node's bodies that runs, on the values of its first and of its last entry."""
    return (body for _, body in entered_bodies(case, step, operands, settings))


def entered_bodies(
    case: Case, step: Step, operands: Mapping[str, Value], settings: Settings
) -> Iterator[tuple[str, Case]]:
    """The same, each with its key in the step's bodies."""
    entries: dict[tuple[Block, bool], Scope] = {}

    class Recorder(Interpreter):
        def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
            if len(self.policy.path) == 1:
                captured = {name: outer[name] for name in block.region.captures}
                entries[block, (block, False) in entries] = bind(block, arguments, captured)
            return super().enter(block, arguments, outer)

    try:
        with np.errstate(all="ignore"):
            Recorder(Canonical(), settings.limits).execute(step, operands)
    except RunError:
        return
    keys = {block: key for key, block in step.bodies.items()}
    for (block, _), scope in entries.items():
        if body := _as_case(case, step, operands, block, scope):
            yield keys[block], body


def untaken_branches(
    case: Case, step: Step, operands: Mapping[str, Value], keys: Iterable[str]
) -> Iterator[tuple[str, Case]]:
    """These branches as graphs, on the values that they would have got."""
    for key in keys if step.operator.meaning is if_ else ():
        block = step.bodies[key]
        scope = bind(block, [], {name: operands[name] for name in block.region.captures})
        if body := _as_case(case, step, operands, block, scope):
            yield key, body


def _as_case(
    case: Case, step: Step, operands: Mapping[str, Value], block: Block, scope: Scope
) -> Case | None:
    static = [operands[name] for name in step.reads if extract.is_static(case.main.types[name])]
    region = block.region
    given = {name: scope[name] for name in live_in(region.nodes)}
    made = producers(region.nodes)
    results = [port.name for port in region.outputs if port.name in made]
    present = {name: value for name, value in given.items() if value is not None}
    fixed = [*static, *block.constants.values()]
    constants = {k: x.array for k, x in present.items() if isinstance(x, Tensor) and x in fixed}
    fed = {name: value for name, value in present.items() if name not in constants}
    inputs = tuple(Port(name, extract.declared_type(value)) for name, value in fed.items())
    nodes = tuple(extract.omitting(node, given.keys() - present.keys()) for node in region.nodes)
    body = Region(region.name, inputs, nodes, (), constants)
    feeds = {name: release(value) for name, value in fed.items()}
    program = prune_functions(replace(case.program, main=body))
    try:
        return extract.with_outputs(Case(program, feeds), results) if results else None
    except GraphError:
        return None  # an omitted argument is read from deeper inside, or a branch does not fit


@dataclass(frozen=True)
class Enclosed:
    """A system that gets each case as the body of a node like `step`'s. It shows the faults that
    the system has only in functions, in branches or in loops."""

    system: System
    step: Step

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        try:
            whole = self.enclose(case)
        except GraphError as error:
            return declined(str(error))
        outcome = replace(self.system.run(whole, meanwhile), redraw=None)
        if outcome.results is None or not self._stacks:
            return outcome
        if any(np.shape(x)[:1] != (1,) for x in outcome.results):
            return declined("one iteration gave no stack of one")
        return Outcome([x[0, ...] for x in outcome.results])

    def enclose(self, case: Case) -> Case:
        main, node, names = case.program.main, self.step.node, Names.beside(case.program.main)
        results = tuple(names.fresh(f"{port.name}/out") for port in main.outputs)
        body = replace(main, inputs=(), constants={}, hints=())
        functions, feeds = dict(case.program.functions), {}
        if self.step.operator is CALL:
            body = replace(body, inputs=tuple(map(Port, body.captures)))
            functions[node.callee] = Function(node.callee, body)
            outer = replace(node, inputs=tuple(port.name for port in body.inputs), attributes={})
        elif self._stacks:
            feeds = {names.fresh("trips"): np.array(1), names.fresh("go"): np.array(True)}
            attributes = {"body": _as_loop_body(body, names, node.opset)}
            outer = Node("Loop", tuple(feeds), (), attributes, ONNX_DOMAIN, node.opset, node.name)
        else:
            feeds = {names.fresh("go"): np.array(True)}
            outer = replace(node, inputs=tuple(feeds), attributes=dict.fromkeys(node.regions, body))
        inputs = (*main.inputs, *(Port(name, Tensor(x.dtype, ())) for name, x in feeds.items()))
        region = Region(main.name, inputs, (replace(outer, outputs=results),), (), main.constants)
        program = replace(case.program, main=region, functions=functions)
        return extract.with_outputs(Case(program, {**case.feeds, **feeds}), results)

    @property
    def _stacks(self) -> bool:
        """Every operator that repeats its body is stood in for by a Loop of one iteration."""
        return self.step.operator is not CALL and self.step.operator.meaning is not if_


def _as_loop_body(body: Region, names: Names, opset: int) -> Region:
    count = Port(names.fresh("iteration"), Tensor(dtypes.INT64, ()))
    before, after = (Port(names.fresh("more"), Tensor(dtypes.BOOL, ())) for _ in range(2))
    copy = Node("Identity", (before.name,), (after.name,), opset=opset)
    return replace(
        body, inputs=(count, before), nodes=(*body.nodes, copy), outputs=(after, *body.outputs)
    )
