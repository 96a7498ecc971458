"""Rules B2 to B8: a backend keeps the laws that the reference keeps.

A backend may round two forms of one graph differently, so they are not compared bit for bit. Each
has to lie in what the specification allows, and the law is broken when one does and another not.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeAlias

from refgraph.check import extract
from refgraph.check.case import Case
from refgraph.check.report import Report
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.fuzz.cases import case as generated
from refgraph.fuzz.conformance import forms
from refgraph.fuzz.conformance.inferred_types import misfit, sizes_of
from refgraph.fuzz.conformance.runner import Attempt, Group, Runner, Sample, citing
from refgraph.fuzz.generator.options import Options
from refgraph.ir import dims, dtypes
from refgraph.ir.values import Tensor
from refgraph.oracle.results import as_value
from refgraph.passes import fold_constants, inline_calls

Forms: TypeAlias = dict[str, Case]
"""By how each is written. There are none if the law has nothing to say about a case."""

CASES = 40
"""For each law."""
_DRAWS = 100
"""How many graphs may be drawn for each that a law applies to. Text holds about one in 25."""

_COMMON = """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv
    CumSum Div Equal Erf Exp Expand Flatten Floor Gather Gemm Greater Identity If LayerNormalization
    LeakyRelu Less Loop MatMul Max MaxPool Min Mul Neg Not Pad Range ReduceMax ReduceMean ReduceSum
    Relu Reshape Scan Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile Transpose
    Unsqueeze Where
"""
_PLAIN = Options(
    max_steps=5,
    features=(),
    operators=_COMMON.split(),
    dtypes=("float32", "int64", "int32", "bool"),
    opsets=range(14, 22),
    max_size=256,
)
"""A law is about a graph's structure, so its graphs keep to what most backends have."""


def plain_but(*features: str) -> Options:
    return replace(_PLAIN, features=features)


@dataclass(frozen=True)
class Law:
    rule: str
    forms: Callable[[Case], Forms]
    options: dict[str, Options]
    """By the name of a group."""

    def groups(self, sample: Sample) -> Iterator[Group]:
        for name in self.options:
            yield Group(name, partial(self._attempts, name, sample))

    def cases(self, name: str, sample: Sample) -> Iterator[Forms]:
        count = sample.count(CASES // len(self.options))
        seeds = sample.seeds(f"{self.rule}/{name}")[: count * _DRAWS]
        drawn = (self._forms_of(Case(*generated(seed, self.options[name]))) for seed in seeds)
        return islice(filter(None, drawn), count)

    def _forms_of(self, case: Case) -> Forms:
        try:
            with warnings.catch_warnings(action="error", category=RefgraphWarning):
                return {how: form for how, form in self.forms(case).items() if form.main}
        except (GraphError, RefgraphWarning):
            return {}  # knowing more, the verifier can prove that a branch not taken would fail

    def _attempts(self, name: str, sample: Sample, runner: Runner) -> Iterator[Attempt]:
        for i, found in enumerate(self.cases(name, sample)):
            yield self.attempt(str(i), found, runner)

    def attempt(self, name: str, found: Forms, runner: Runner) -> Attempt:
        attempts = {how: runner.attempt(name, form) for how, form in found.items()}
        right = [how for how, one in attempts.items() if one.report.verdict == "conforms"]
        for how, one in attempts.items():
            if one.fault:
                return citing(one, self.rule, f"right {right[0]}, wrong {how}") if right else one
        doubts = (one for how, one in attempts.items() if how not in right)
        return next(doubts, None) or attempts[right[0]]


class TypeLaw(Law):
    def attempt(self, name: str, found: Forms, runner: Runner) -> Attempt:
        (case,) = found.values()
        outcome, sizes = runner.run(case), sizes_of(case)
        ports = case.program.main.outputs
        if outcome.results is None or len(outcome.results) != len(ports):
            return runner.attempt(name, case, outcome)
        for port, result in zip(ports, outcome.results, strict=True):
            if wrong := misfit(port.name, case.main.types[port.name], as_value(result), sizes):
                # The oracle knows the runs that are undefined, on which no type is promised.
                attempt = runner.attempt(name, case, outcome)
                return citing(attempt, self.rule, wrong) if attempt.fault else attempt
        return Attempt(name, case, Report("conforms", on_cpu=outcome.on_cpu))


def _inlined(case: Case) -> Forms:
    if not any(node.callee in case.program.functions for node in case.program.main.walk()):
        return {}
    return {"with calls": case, "inlined": Case(inline_calls(case.program), case.feeds)}


def _folded(case: Case) -> Forms:
    unfolded = forms.with_constants(case, [port.name for port in case.program.main.inputs][::2])
    folded = Case(fold_constants(unfolded.program), unfolded.feeds)
    fewer = len(folded.computing) < len(unfolded.computing)
    return {"unfolded": unfolded, "folded": folded} if fewer else {}


def _fed(case: Case) -> Forms:
    """Integer constants stay, since many backends want their axes and shapes before the run."""
    main = case.program.main
    floats = [name for name, x in main.constants.items() if dtypes.is_float(x.dtype)]
    fed = forms.with_inputs(case, floats)
    names = [port.name for port in fed.program.main.inputs]
    found = {"with inputs": fed, "with constants": forms.with_constants(fed, names)}
    if len(names) > 1:
        found["with weights"] = forms.with_constants(fed, names[1:])
    return found if names else {}


def _orders(case: Case) -> Forms:
    others = {f"in order {seed}": forms.reordered(case, seed) for seed in (1, 2)}
    moved = {how: form for how, form in others.items() if str(form.program) != str(case.program)}
    return {"as listed": case, **moved} if moved else {}


def _specialised(case: Case) -> Forms:
    types = (port.type for port in case.program.main.inputs if isinstance(port.type, Tensor))
    if not any(dims.symbols_in(dim) for one in types for dim in one.shape or ()):
        return {}
    return {"with symbols": case, "with sizes": extract.sized(case)}


def _saved(case: Case) -> Forms:
    stored = forms.with_constants(case, [port.name for port in case.program.main.inputs][1:])
    loaded = forms.through_text(stored) if stored.program.main.constants else None
    return {"saved in binary": stored, "saved as text": loaded} if loaded else {}


def _exposed(case: Case) -> Forms:
    made = (name for node in case.computing for name in node.outputs if name)
    tensors = [name for name in made if isinstance(case.main.types[name], Tensor)]
    return {"with every value shown": extract.with_outputs(case, tensors)}


_STORING = Options(
    max_steps=2,
    features=("boundary_values",),
    operators=("Add", "Cast", "Concat", "Equal", "Identity", "Transpose", "Where"),
    opsets=(21,),
    max_size=64,
)

CALLS = Law(
    "F3",
    _inlined,
    {
        "plain": plain_but("calls", "reused_names"),
        "with-effects": plain_but("calls", "control_flow", "buffers"),
    },
)
FOLDING = Law("K1", _folded, {"plain": _PLAIN, "with-regions": plain_but("calls", "control_flow")})
CONSTANTS = Law("G12", _fed, {"plain": _PLAIN, "motifs": replace(plain_but("motifs"), max_steps=2)})
ORDERS = Law(
    "E5",
    _orders,
    {"plain": plain_but("control_flow"), "with-effects": plain_but("buffers", "devices")},
)
SHAPES = Law(
    "G13",
    _specialised,
    {
        "plain": plain_but("symbolic_dims"),
        "with-regions": plain_but("symbolic_dims", "calls", "control_flow"),
    },
)
SAVING = Law("G10", _saved, {"plain": plain_but("calls", "defaults"), "dtypes": _STORING})
TYPES = TypeLaw(
    "G11",
    _exposed,
    {
        "plain": plain_but("symbolic_dims", "control_flow"),
        "empty": plain_but("symbolic_dims", "zero_dims"),
    },
)
