"""Narrowing a fault down to the nodes that it needs."""

from dataclasses import replace

from refgraph.check import extract
from refgraph.check.bodies import Enclosed, interiors
from refgraph.check.case import Settings
from refgraph.check.counterexample import Fault, System, reproduces
from refgraph.check.reduce import values
from refgraph.check.reduce.nodes import Reducer

SECONDS = 40
"""After cutting nodes for this long, or shrinking for half as long, the best so far stands."""


def corner(fault: Fault, system: System, settings: Settings, *, shrink: bool) -> Fault:
    """Cuts the evidence down. Where no node is wrong alone, as in a faulty fusion, what is left
    says which are wrong together."""
    reducer = Reducer(fault.evidence, system, settings, fault.node)
    reducer.allow(SECONDS)
    reducer.cut_nodes()
    reducer.confirm()
    cornered = replace(fault, evidence=reducer.best)
    if not reducer.out_of_time:
        if inside := _within(cornered, system, settings, shrink):
            return inside
        cornered = named(cornered)
    if shrink:
        reducer.allow(SECONDS / 2)
        reducer.follow(values.STAGES)
        reducer.confirm()
    evidence = reducer.best
    while isinstance(system, Enclosed):
        whole, system = system.enclose(evidence.case), system.system
        evidence = reproduces(whole, system, settings) or replace(evidence, case=whole)
    return replace(cornered, evidence=evidence)


def named(fault: Fault) -> Fault:
    """Puts the fault down to the node that makes the wrong value, together with the rest."""
    nodes, output = fault.evidence.case.computing, fault.evidence.judgement.output
    makers = [node for node in nodes if output in node.outputs] or nodes
    if not makers:
        return fault
    node = fault.node or makers[-1]
    others = tuple(other for other in nodes if other.outputs != node.outputs)
    return replace(fault, node=node, together_with=others)


def _within(fault: Fault, system: System, settings: Settings, shrink: bool) -> Fault | None:
    """Follows a fault that needs only one call, branch or loop into its body."""
    case = fault.evidence.case
    steps = [step for step in case.main.block.steps if step.node not in case.held]
    if len(steps) != 1 or not steps[0].bodies:
        return None
    (step,) = steps
    operands = case.values(extract.live_in([step.node]), settings)
    for body in interiors(case, step, operands, settings):
        for tried in (system, Enclosed(system, step)):
            evidence = reproduces(body, tried, settings)
            if evidence and evidence.symptom == fault.evidence.symptom:
                inner = Fault(evidence, (*fault.around, step.node))
                return corner(inner, tried, settings, shrink=shrink)
    return None
