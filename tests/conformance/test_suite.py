"""Each property holds for the reference, and fails for a backend with a fault of its kind."""

import re
from contextlib import closing

import pytest

from refgraph._shipped import SPEC
from refgraph.check.case import Settings
from refgraph.fuzz.conformance import laws, suite
from refgraph.fuzz.conformance.runner import Sample
from refgraph.interpreter import feeds as border
from refgraph.oracle import judge
from tests.conformance import backends

LAWS = {name: law for name, law in vars(laws).items() if isinstance(law, laws.Law)}


def sit(backend, *only, scale=1.0, until=lambda result: False, **setup):
    sample = Sample(scale=scale)
    with closing(suite.SuiteRun(suite.Setup(backend, sample=sample, **setup))) as suite_run:
        any(until(one) for group in suite.groups(sample, only) for one in suite_run.run(group))
        return suite_run.summary()


def has_failed(result):
    return result.status == "failed"


def test_the_chapter_states_each_property_with_the_rule_that_it_rests_on():
    chapter = (SPEC / "conformance.md").read_text(encoding="utf-8")
    stated = re.findall(r"\*\*(B\d+)\.\*\*[^*]*?\((\w+)\)\.\s\(`(\w+)`\)", chapter)
    cited = {name: one.rule for name, one in suite.PROPERTIES.items()}
    assert {name: f"{own}, {other}" for own, other, name in stated} == cited


@pytest.mark.parametrize(
    "name", [name for name in suite.PROPERTIES if name not in ("operators", "vectors")]
)
def test_the_reference_has_the_property(name):
    summary = sit(backends.honest, f"{name}/*", scale=0.2)
    assert summary.verdict == "conforms", summary.failed
    assert summary.totals["conforms"] >= 6


def test_every_operator_has_cases_that_get_a_verdict():
    summary = sit(backends.honest, "operators", scale=0.1)
    assert summary.verdict == "conforms", summary.failed
    judged = {one.id.split("/")[1] for one in summary.results if one.status == "conforms"}
    assert len(judged) >= 195
    assert all(one.id.split("/")[1] in one.usage.operators for one in summary.results)


@pytest.mark.long
@pytest.mark.parametrize(
    ("backend", "only", "rule"),
    [
        (backends.softmax_ignores_its_version, "operators/*Softmax", "A1"),
        (backends.wrong_in_calls, "calls", "F3"),
        (backends.wrong_when_folding, "folding", "K1"),
        (backends.transposes_no_weights, "constants", "G12"),
        (backends.wrong_out_of_order, "orders", "E5"),
        (backends.wrong_with_symbols, "shapes", "G13"),
        (backends.reads_only_raw_bytes, "saving", "G10"),
        (backends.drops_leading_ones, "types", "G11"),
        (backends.keeping_state(), "buffers", "E6"),
        (backends.div_floors, "vectors/Div", "Div"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_property_can_fail(backend, only, rule):
    def cites(result):
        return has_failed(result) and result.report.rule.split(",")[0] == rule

    summary = sit(backend, only, until=cites)
    assert summary.verdict == "violation" and cites(summary.results[-1])


def test_a_law_is_not_blamed_for_what_is_wrong_in_every_form():
    def always_wrong(model, feeds):
        return [x[..., None] for x in backends.honest(model, feeds)]

    failed = sit(always_wrong, "calls/plain", until=has_failed).failed
    assert failed and all(one.report.rule.startswith("A1") for one in failed)


def test_a_fault_across_runs_comes_with_its_history():
    first, *_ = sit(backends.keeping_state(), "buffers/plain", until=has_failed).failed
    assert re.match(r"after \w+\(buffer \d \[.*; \w+\(buffer \d \[", first.report.reason)


@pytest.mark.parametrize("law", LAWS)
def test_the_forms_of_a_law_differ_and_mean_the_same(law):
    for group in LAWS[law].options:
        cases = list(LAWS[law].cases(group, Sample(scale=0.15)))
        assert len(cases) == 3
        for forms in cases:
            first, *others = forms.values()
            for other in (one.lowered() for one in others):
                results = [border.release(x) for x in other.run(Settings())]
                assert judge(first.program, first.feeds, results).verdict == "conforms"
            written = {(str(one.program), one.original) for one in forms.values()}
            assert len(written) > 1 or law == "TYPES"


def test_the_same_cases_come_each_time_and_others_with_another_seed():
    def drawn(seed):
        cases = laws.CALLS.cases("plain", Sample(seed, 0.1))
        return [str(form.program) for forms in cases for form in forms.values()]

    assert drawn(0) == drawn(0) != drawn(1)


def test_b11_a_backend_that_declines_everything_does_not_conform():
    summary = sit(backends.declines, "Abs", "calls", "buffers", scale=0.1)
    assert (summary.verdict, summary.exit_code(False)) == ("unsupported", 3)


@pytest.mark.long
def test_b11_a_death_and_a_hang_are_results():
    name = f"{backends.__file__}:hangs_on_neg_and_dies_on_not"
    summary = sit(name, "vectors/Neg", "operators/Neg", "vectors/Not", "vectors/Or", timeout=3)
    counts = summary.by_operator()
    assert summary.verdict == "crash"
    assert set(counts["Not"]) == {"failed"} and set(counts["Or"]) == {"conforms"}
    assert counts["Neg"]["failed"] == 1 and counts["Neg"]["skipped"]
    assert (
        "code 3" in summary.failed[-1].report.reason and "hung" in summary.failed[0].report.reason
    )


def test_the_suite_gives_up_on_a_backend_that_only_crashes():
    summary = sit(backends.raises_slowly, "vectors/[A-D]*", timeout=0.02)
    assert summary.verdict == "crash" and summary.given_up
    assert summary.totals["skipped"] > summary.totals["failed"]
