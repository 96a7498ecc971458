"""Many graphs to one compilation, with the reference in the compiler's place."""

import math
from dataclasses import replace

import numpy as np
import pytest

from refgraph import fuzz
from refgraph.backends.failure import Failure, Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, declined, reproduces
from refgraph.errors import InputError
from refgraph.fuzz.campaign import support
from refgraph.fuzz.campaign.minimise import Minimiser
from refgraph.fuzz.conformance import known, suite
from refgraph.fuzz.conformance.runner import Listed, Runner, Sample
from refgraph.fuzz.generator.aten import OPTIONS
from refgraph.fuzz.together import run_together
from refgraph.interpreter.feeds import release
from refgraph.ir.edit import map_nodes

SETTINGS = Settings()
CRASH = Outcome(failure=Failure(Kind.RAISED, "it raised", "KeyError", "no lowering"))


class Compiler:
    """It takes `sin` for `cos` in any graph that `is_faulty`, and fails as `fails_on` says."""

    def __init__(self, is_faulty=lambda case: False, **fails_on):
        self.is_faulty, self.fails_on, self.sizes = is_faulty, fails_on, []

    def run(self, case, meanwhile=()):
        self.sizes.append(len(case.program.main.nodes))
        for node in case.program.walk():
            if node.op in self.fails_on:
                return self.fails_on[node.op]
        if self.is_faulty(case):
            main = map_nodes(case.program.main, lambda x: replace(x, op=x.op.replace("sin", "cos")))
            case = Case(replace(case.program, main=main), case.feeds)
        return Outcome([release(x) for x in case.run(SETTINGS)])


def graph(seed, *names, steps=1):
    options = replace(OPTIONS, max_steps=steps, features=(), dtypes={"float32"}, max_size=64)
    operators = {f"aten.{name}" for name in names} or OPTIONS.operators
    return Case(*fuzz.case(seed, replace(options, operators=operators)))


def test_each_graph_gets_its_own_results_from_one_compilation():
    cases, compiler = [graph(seed, steps=4) for seed in range(8)], Compiler()
    outcomes = run_together(cases, compiler)
    assert len(compiler.sizes) == 1
    for case, outcome in zip(cases, outcomes, strict=True):
        np.testing.assert_equal(outcome.results, compiler.run(case).results)


def test_a_crash_or_a_decline_is_put_down_to_its_graph_alone():
    cases = [graph(i, {3: "cos", 12: "tan"}.get(i, "neg")) for i in range(16)]
    compiler = Compiler(cos=CRASH, tan=declined("no"))
    outcomes = run_together(cases, compiler)
    assert [i for i, x in enumerate(outcomes) if x.results is None] == [3, 12]
    assert (outcomes[3], outcomes[12].declined, len(compiler.sizes)) == (CRASH, True, 13)


def is_shared(case):
    return case.program.main.name == "together"


def minimised(compiler):
    cases = (graph(seed, "sin", "neg", "add.Tensor", steps=8) for seed in range(50))
    found = (reproduces(case, compiler, SETTINGS) for case in cases if len(case.computing) > 4)
    suspect = next(filter(None, found))
    compiler.sizes.clear()
    return Minimiser(compiler, SETTINGS, (), math.inf), suspect


def test_a_reduction_ahead_ends_where_the_plain_one_does_in_fewer_compilations():
    minimiser, suspect = minimised(compiler := Compiler(lambda case: True))
    cause, example = minimiser.minimise_ahead(suspect, lambda: True)
    ahead = len(compiler.sizes)
    _, plain = minimiser.minimise(suspect, lambda: True)
    assert cause.key == "a wrong result: sin"
    assert str(example.case.program) == str(plain.case.program)
    assert ahead < len(compiler.sizes) - ahead


@pytest.mark.long
def test_a_reduced_case_has_failed_alone():
    compiler = Compiler(lambda case: is_shared(case) or len(case.computing) > 2)
    minimiser, suspect = minimised(compiler)
    _, example = minimiser.minimise_ahead(suspect, lambda: True)
    assert reproduces(example.case, compiler, SETTINGS)


@pytest.mark.parametrize(
    ("is_faulty", "verdict"), [(is_shared, "conforms"), (lambda case: True, "violation")]
)
def test_the_suite_judges_alone_what_is_wrong_in_company(is_faulty, verdict):
    cases, compiler = [graph(1, name) for name in ("neg", "sin", "abs")], Compiler(is_faulty)
    runner = Runner(compiler, SETTINGS, 1, False)
    runner.run_ahead([Listed(case) for case in cases])
    verdicts = [runner.attempt("", case).report.verdict for case in cases]
    assert (verdicts, compiler.sizes) == (["conforms", verdict, "conforms"], [3, 1])


def test_operators_go_by_pytorchs_names():
    left_out = support.select_aten(
        ["add", "aten.sin.default", "mul.Tensor"], ["add.Scalar", "bool"]
    )
    options = support.options_without(left_out, frozenset(), True)
    assert options.operators == {"aten.add.Tensor", "aten.sin", "aten.mul.Tensor"}
    assert set(OPTIONS.dtypes) - set(options.dtypes) == {"bool"}
    with pytest.raises(InputError, match="'Add' is not a generated operator of aten"):
        support.select_aten(["Add"], [])
    with pytest.raises(InputError, match="give --backend inductor"):
        support.select(["aten.sin"], [])
    names = [group.name for group in suite.groups(Sample(), ["operators/add", "sin"], "eager")]
    assert names == [
        *(f"operators/aten.{op}" for op in ("add.Scalar", "add.Tensor", "sin")),
        "vectors/aten.sin",
    ]


@pytest.mark.long
def test_the_suite_has_a_case_of_each_operator():
    for group in suite.groups(Sample(scale=0.1), ["operators"], "eager"):
        ((case, _),) = group.listed()
        assert group.name in {f"operators/{node.qualified_op}" for node in case.computing}


def test_an_entry_holds_a_generated_graph_as_text(tmp_path):
    case, file = graph(0, "add.Tensor"), tmp_path / "known.toml"
    file.write_text("format = 1\n" + known.entry_text("add", "It is wrong.", ["2"], case))
    assert 'aten."add.Tensor"' in file.read_text()
    (entry,) = known.read(file)
    np.testing.assert_equal(*(Compiler().run(x).results for x in (entry.example, case)))
