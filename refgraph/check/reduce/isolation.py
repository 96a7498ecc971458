"""Reducing a generated case. Unlike a user's model, it may lose its calls and dtypes."""

from contextlib import suppress
from functools import partial

from refgraph.check import extract
from refgraph.check.bodies import extract_bodies
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, System
from refgraph.check.reduce import structure, values
from refgraph.check.reduce.nodes import Reducer
from refgraph.errors import RunError


def isolate(
    example: Counterexample, system: System, settings: Settings, seconds: float, *, quick: bool
) -> Reducer:
    """Takes away all that the fault does not need, as far as that decides its cause."""
    reducer = Reducer(example, system, settings, quick=quick)
    reducer.allow(seconds)
    reducer.follow([partial(_the_wrong_output, example.judgement.output)])
    while example.case.is_lowered:
        reducer.cut_nodes()
        if not reducer.follow([structure.fewer_features, partial(_bodies, settings)]):
            break
    reducer.follow([structure.fewer_outputs, structure.plainer_nodes, values.ordinary_values])
    return reducer


def polish(reducer: Reducer) -> Counterexample:
    """Makes an isolated case easier to read."""
    reducer.follow([structure.smaller_bodies, structure.fewer_options, *values.STAGES])
    reducer.confirm()
    return reducer.best


def _the_wrong_output(name: str | None, case: Case) -> values.Candidates:
    names = [port.name for port in case.program.main.outputs]
    if name in names and len(names) > 1 and names.count(name) == 1:
        yield partial(extract.backward_slice, case, [name])


def _bodies(settings: Settings, case: Case) -> values.Candidates:
    """Each body that runs, as a graph of its own."""
    for step in case.main.block.steps:
        with suppress(RunError):
            operands = case.values(step.reads, settings) if step.bodies else None
            bodies = extract_bodies(case, step, operands, settings) if operands else ()
            yield from (partial(Case, body.program, body.feeds) for body in bodies)
