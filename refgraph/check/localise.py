"""Narrowing a fault down to the nodes that it needs."""

from dataclasses import replace

from refgraph.check.bodies import Enclosed, extract_bodies
from refgraph.check.case import Settings
from refgraph.check.counterexample import Fault, System, reproduces
from refgraph.check.reduce import values
from refgraph.check.reduce.nodes import Reducer
from refgraph.ir.analysis import live_in

SECONDS = 40
"""After cutting nodes for this long, or shrinking for half as long, the best so far stands."""


def localise(fault: Fault, system: System, settings: Settings, *, shrink: bool) -> Fault:
    """Reduces the counterexample. Where no node is wrong alone, as in a faulty fusion, what is
    left says which are wrong together."""
    reducer = Reducer(fault.counterexample, system, settings, fault.node)
    reducer.allow(SECONDS)
    reducer.cut_nodes()
    reducer.confirm()
    reduced = replace(fault, counterexample=reducer.best)
    if not reducer.out_of_time:
        if inside := _within(reduced, system, settings, shrink):
            return inside
        reduced = named(reduced)
    if shrink:
        reducer.allow(SECONDS / 2)
        reducer.follow(values.STAGES)
        reducer.confirm()
    example = reducer.best
    while isinstance(system, Enclosed):
        whole, system = system.enclose(example.case), system.system
        example = reproduces(whole, system, settings) or replace(example, case=whole)
    return replace(reduced, counterexample=example)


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
            if example and example.symptom == fault.counterexample.symptom:
                inner = Fault(example, (*fault.around, step.node))
                return localise(inner, tried, settings, shrink=shrink)
    return None
