"""Narrowing a fault down to the nodes that it needs."""

from dataclasses import replace

from refgraph.check.blame import overwriter
from refgraph.check.bodies import Enclosed, extract_bodies
from refgraph.check.case import Settings
from refgraph.check.counterexample import Counterexample, Fault, System, reproduces
from refgraph.check.reduce import values
from refgraph.check.reduce.nodes import Reducer
from refgraph.check.trees import with_its_tree
from refgraph.ir.analysis import live_in

SECONDS = 40
"""After cutting nodes for this long, or shrinking for half as long, the best so far stands."""


def localise(fault: Fault, settings: Settings, *, shrink: bool) -> Fault:
    """Reduces the counterexample. Where no node is wrong alone, as in a faulty fusion, what is
    left says which are wrong together."""
    system = fault.system
    assert system
    reducer = Reducer(fault.counterexample, system, settings, fault.node, keeps_size=True)
    reducer.allow(SECONDS * fault.counterexample.case.format.SLOWNESS)
    reducer.cut_nodes()
    reducer.confirm()
    reduced = replace(fault, counterexample=reducer.best)
    if not reducer.out_of_time:
        if inside := _within(reduced, system, settings, shrink):
            return inside
        reduced = named(reduced)
        reduced = overwriter(reduced, system, settings) or with_its_tree(reduced, settings)
    if shrink:
        reducer.allow(SECONDS / 2)
        reducer.follow(values.STAGES)
        reducer.confirm()
    example = reducer.best
    while isinstance(system, Enclosed):
        whole, system = system.enclose(example.case), system.system
        example = reproduces(whole, system, settings) or replace(example, case=whole)
    return replace(reduced, counterexample=example, system=system)


def named(fault: Fault) -> Fault:
    """Puts the fault down to the node that makes the wrong value, together with the rest."""
    nodes, output = fault.counterexample.case.computing, fault.counterexample.judgement.output
    makers = [node for node in nodes if output in node.outputs] or nodes
    if not makers:
        return fault
    node = fault.node or makers[-1]
    others = tuple(other for other in nodes if other.outputs != node.outputs)
    return replace(fault, node=node, together_with=others)


def _within(fault: Fault, system: System, settings: Settings, shrink: bool) -> Fault | None:
    """Follows a fault that needs only one call, branch or loop into its body."""
    case = fault.counterexample.case
    steps = [step for step in case.main.block.steps if step.node not in case.held]
    if len(steps) != 1 or not steps[0].bodies:
        return None
    (step,) = steps
    operands = case.values(live_in([step.node]), settings)
    for body in extract_bodies(case, step, operands, settings):
        for tried in (system, Enclosed(system, step)):
            example = reproduces(body, tried, settings)
            if example and _is_like(example, fault.counterexample):
                inner = Fault(example, (*fault.around, step.node), system=tried)
                return localise(inner, settings, shrink=shrink)
    return None


def _is_like(inner: Counterexample, outer: Counterexample) -> bool:
    """A body on its own may meet another fault. A wrong value is not explained by a wrong shape."""
    has_element = inner.judgement.element or not outer.judgement.element
    return inner.symptom == outer.symptom and bool(has_element)
