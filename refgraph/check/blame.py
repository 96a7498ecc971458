"""Which of several wrong nodes comes first, and which node is really behind a wrong value."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Fault, System
from refgraph.errors import RefgraphError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.results import are_identical, as_value, outline, tensors_in
from refgraph.oracle.subjects import result_names
from refgraph.semantics.link import Step

MOST = 16
"""Faults whose effect is measured. Each costs a run of the reference."""

RIVAL = 1 / 10
"""An earlier fault comes before the worst one if it has this share of its effect."""

SLIGHT = 1 / 100
"""Faults with less than this share of the outputs' error do not explain it."""


class Wrong(NamedTuple):
    """A fault, with the top-level nodes that have it and the system's values around them."""

    fault: Fault
    steps: Sequence[Step]
    values: Mapping[str, Value]

    @staticmethod
    def at(fault: Fault, steps: Sequence[Step], values: Mapping[str, Value]) -> "Wrong":
        names = (name for step in steps for name in (*step.reads, *step.node.outputs))
        return Wrong(fault, steps, {name: values[name] for name in names if name in values})


def ranked(
    case: Case, found: Sequence[Wrong], outputs: Counterexample | None, settings: Settings
) -> tuple[list[Fault], bool]:
    """The faults, with the one that does most to the outputs first, and whether that one explains
    them. `outputs` is the model's own counterexample, if they are wrong."""
    faults = [one.fault for one in found]
    if len(found) < 2 and not (found and outputs):
        return faults, bool(found)
    names = result_names(case.main)
    wrong = outputs.judgement.output if outputs else None
    places = [i for i, name in enumerate(names) if name == wrong or wrong not in names]
    try:
        due = case.run(settings)
    except RefgraphError:
        return faults, True

    def error(results: Sequence[Value | None]) -> float:
        pairs = ((results[i], due[i]) for i in places if i < min(len(results), len(due)))
        return max((_distance(*pair) for pair in pairs), default=math.inf)

    settings.progress("measuring what each fault does to the outputs")
    worst = sorted(found, key=lambda x: -(x.fault.counterexample.judgement.ratio or 0))
    measured = {id(one) for one in (*found[: MOST // 2], *worst[: MOST // 2])}
    effects = [error(_run_with(case, x, settings)) if id(x) in measured else 0 for x in found]
    first = next(i for i, effect in enumerate(effects) if effect >= RIVAL * max(effects))
    seen = error([as_value(x) for x in outputs.results]) if outputs and outputs.results else 0
    return [faults.pop(first), *faults], max(effects) >= SLIGHT * seen


def _run_with(case: Case, wrong: Wrong, settings: Settings) -> list[Value]:
    """The reference's outputs if it makes just this error. None if it then has no result."""
    right = dict(wrong.values)

    class Erring(Interpreter):
        def execute(self, step: Step, values: Scope) -> list[Value]:
            results = super().execute(step, values)
            if self.policy.path or step is not wrong.steps[-1]:
                return results
            named = zip(step.node.outputs, results, strict=False)
            return [_erring(x, right.get(name), wrong.values.get(name)) for name, x in named]

    with suppress(RefgraphError), np.errstate(all="ignore"):
        for step in wrong.steps:
            made = Interpreter(Canonical(), settings.limits).execute(step, right)
            right.update(zip(step.node.outputs, made, strict=False))
        arguments = admit(case.main, case.feeds)
        return Erring(Canonical(), settings.limits).run(case.main.block, arguments)
    return []


def _erring(x: Value, right: Value | None, got: Value | None) -> Value:
    """`x` with the error that `got` has against `right`."""
    if got is None or not outline(x) == outline(right) == outline(got):
        return x if got is None else got
    if not isinstance(x, Tensor) or not dtypes.is_float(x.dtype):
        return x if are_identical(right, got) else got
    mine, due, theirs = (tensors_in(one)[0].array.astype(np.float64) for one in (x, right, got))
    moved = np.where((mine == due) | ~np.isfinite(due), theirs, mine + (theirs - due))
    return Tensor.of(np.asarray(moved).astype(x.dtype))


def _distance(got: Value | None, due: Value) -> float:
    """Relative, in the 2-norm. It is infinite where a number stands for none, or the reverse."""
    if outline(got) != outline(due):
        return math.inf
    worst = 0.0
    for x, y in zip(tensors_in(got), tensors_in(due), strict=True):
        if dtypes.TABLE[x.dtype].kind in ("string", "complex"):
            worst = max(worst, float(not np.array_equal(x.array, y.array)))
            continue
        a, b = x.array.astype(np.float64), y.array.astype(np.float64)
        if not np.array_equal(finite := np.isfinite(b), np.isfinite(a)):
            return math.inf
        with np.errstate(all="ignore"):
            size = float(np.linalg.norm(b[finite])) or 1
            worst = max(worst, float(np.linalg.norm(a[finite] - b[finite])) / size)
    return worst


def overwriter(fault: Fault, system: System, settings: Settings) -> Fault | None:
    """For a value that is right until a later node runs and then holds that node's result, the
    same fault put down to the later node."""
    case, name = fault.counterexample.case, fault.counterexample.judgement.output
    if not fault.node or name not in fault.node.outputs or not fault.together_with:
        return None
    before = extract.backward_slice(case, [name]).computing
    later = [node for node in case.computing if node not in before]
    if not later:
        return None
    exposed = extract.with_outputs(case, (x for node in later for x in node.outputs if x))
    names, results = result_names(exposed.main), system.run(exposed).results
    if results is None or len(results) != len(names):
        return None
    got, due = (
        dict(zip(names, map(as_value, results), strict=True)),
        exposed.values(names, settings),
    )

    def holds(made: str) -> bool:
        moves = _contents(due[made]) == _contents(due[name])
        return not moves and _contents(got[made]) == _contents(got[name])

    for node in later:
        if any(holds(made) for made in node.outputs if made):
            others = tuple(other for other in case.computing if other is not node)
            return replace(fault, node=node, together_with=others, remark=f"it overwrites {name!r}")
    return None


def _contents(value: Value | None) -> list[bytes]:
    return [x.array.tobytes() for x in tensors_in(value)]
