"""Each node's error against its allowance. This goes on past a fault."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from refgraph.check.bodies import extract_bodies
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import System
from refgraph.check.intermediates import as_operands, show
from refgraph.check.report import NodeError
from refgraph.check.stretches import judge_node
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.ir.values import Value
from refgraph.oracle.subjects import one_node
from refgraph.oracle.usage import used_allowance
from refgraph.semantics.link import Step


def errors_of_system(case: Case, system: System, settings: Settings) -> tuple[NodeError, ...]:
    """A node in a loop is listed for its first iteration and for its last."""
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning), suppress(GraphError):
        return tuple(_shown_by(system, case.lowered(), settings, ()))
    return ()  # only the whole of it can be run


def errors_of_values(
    case: Case, shown: Mapping[str, Any], settings: Settings
) -> tuple[NodeError, ...]:
    """For the nodes whose operands and results are all among `shown`, or are given."""
    values = as_operands(case, shown)
    steps = (step for step in case.main.block.steps if step.node not in case.held)
    return tuple(error for step in steps for error in _error(case, step, values, settings, ()))


def _shown_by(
    system: System, case: Case, settings: Settings, inside: tuple[str, ...]
) -> Iterator[NodeError]:
    steps = {step.node: step for step in case.main.block.steps}
    shown = show(case, [[node] for node in case.computing], system, settings)
    for done, ((node,), values) in enumerate(shown):
        settings.progress(f"measuring node {done + 1} of {len(case.computing)}")
        errors = list(_error(case, steps[node], values, settings, inside))
        yield from errors
        if errors and steps[node].bodies:
            for body in extract_bodies(case, steps[node], values, settings):
                yield from _shown_by(system, body, settings, (*inside, str(node)))


def _error(
    case: Case, step: Step, values: Mapping[str, Value], settings: Settings, inside: tuple[str, ...]
) -> Iterator[NodeError]:
    node, judgement = step.node, judge_node(step, values, case.given, settings)
    if judgement and judgement.verdict == "violation":
        yield NodeError(node.name, node.outputs, inside, judgement.ratio or math.inf)
    elif judgement and judgement.verdict == "conforms":
        subject = one_node(step, values, frozenset(step.reads).difference(case.given))
        results = [values[name] for name in node.outputs if name]
        ratio = used_allowance(subject, results, settings.profile, settings.limits)
        yield NodeError(node.name, node.outputs, inside, ratio)
