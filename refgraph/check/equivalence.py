"""A model that claims to be the same as another. Both run on the reference."""

import warnings

from refgraph.backends.failure import Failure, Kind
from refgraph.check import changes
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome
from refgraph.errors import (
    GraphError,
    InputError,
    LimitError,
    RefgraphError,
    RefgraphWarning,
    RunError,
)
from refgraph.formats import Artifact
from refgraph.interpreter.feeds import release
from refgraph.ir.graphs import Program, Region
from refgraph.ir.values import Tensor, Value, join, shapes_differ
from refgraph.semantics import rules, table


def run_optimised(case: Case, artifact: Artifact, settings: Settings) -> Outcome:
    try:
        other, _ = case.format.load(artifact)
    except GraphError as error:
        return _failed(Kind.INVALID_MODEL, "is not valid", error)
    changes.note(case.program, other)
    return run_in_place_of(case, other, settings)


def run_in_place_of(case: Case, other: Program, settings: Settings) -> Outcome:
    """The reference's results for `other`, on the case's inputs."""
    old, new, stand_in = case.program.main, other.main, Case(other, case.feeds)
    if change := _input_change(old, new) or _output_change(old, new):
        return Outcome(
            None, Failure(Kind.OTHER_INTERFACE, f"the interface differs: {change}", "", change)
        )
    try:
        with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
            results = stand_in.run(settings)
    except (RunError, InputError) as error:
        return _failed(Kind.MODEL_FAILS, "fails", error)
    except LimitError as error:
        return _failed(Kind.DECLINED, "cannot be run", error)
    except GraphError as error:
        if error.rule == rules.KNOWN_OPERATOR.label and _leaves_the_standard(other):
            return _failed(Kind.DECLINED, "cannot be run", error)
        return _failed(Kind.INVALID_MODEL, "is not valid", error)
    arrays = [release(value) for value in results]
    return Outcome(arrays, redraw=lambda seed: stand_in.run(settings, seed=seed))


def _failed(kind: Kind, how: str, error: RefgraphError) -> Outcome:
    message = f"the new model {how}: {error}"
    return Outcome(failure=Failure(kind, message, error.rule or "", error.args[0]))


def _leaves_the_standard(program: Program) -> bool:
    nodes = (node for node in program.walk() if node.callee not in program.functions)
    return any(node.domain or node.opset > table.DOMAINS[node.domain].newest for node in nodes)


def _output_change(old: Region, new: Region) -> str | None:
    before, after = ([port.name for port in region.outputs] for region in (old, new))
    return None if before == after else f"the outputs {before} became {after}"


def _input_change(old: Region, new: Region) -> str | None:
    was, now = ({port.name: port.type for port in region.inputs} for region in (old, new))
    for name, declared in was.items():
        if name not in now:
            return f"the input {name!r} is gone"
        if _narrows(declared, now[name]):
            return f"the input {name!r} was {declared} and is {now[name]}"
        if name in old.constants and name not in new.constants:
            return f"the input {name!r} has lost its default"
    if added := [name for name in now if name not in was and name not in new.constants]:
        return f"the input {added[0]!r} is new"
    # Some runtimes take inputs by position.
    before, after = (
        [n for n in names if n in was and n not in old.constants] for names in (was, now)
    )
    return None if before == after else f"the inputs {before} became {after}"


def _narrows(old: Value | None, new: Value | None) -> bool:
    """Whether some value fits the old type and not the new."""
    if old is None or new is None or join(old, new) is None:
        return True
    if not isinstance(old, Tensor) or not isinstance(new, Tensor) or new.shape is None:
        return False
    if old.shape is None or shapes_differ(old.shape, new.shape):
        return True
    return any(isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape, strict=True))
