"""An exception on one case does not decide the answer to another, and costs few new processes."""

import pytest

from refgraph.backends.failure import Failure, Kind
from refgraph.backends.recovery import Recovery
from refgraph.backends.worker_main import Answer
from refgraph.cli import main
from tests.check.common import named

CRASH = Answer(Failure(Kind.RAISED, "illegal access"))
DECLINE = Answer(Failure(Kind.DECLINED, "not supported"))
WRONG = Answer(None, "garbage")


class FakeWorker:
    """`raising` gives the failure for a request. After `poison`, `broken` gives every answer."""

    was_quick = True

    def __init__(self, raising, broken=lambda _: None):
        self.raising, self.broken = raising, broken
        self.poisoned, self.restarts, self.calls = False, 0, 0

    def call(self, request, meanwhile=()):
        self.calls += 1
        if self.poisoned and (answer := self.broken(request)):
            return answer
        self.poisoned |= request == "poison"
        return self.raising.get(request, Answer(None, request))

    def close(self):
        self.poisoned = False
        self.restarts += 1


def ask(recovery, request):
    return recovery.call(request, frozenset([request]))


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("before", [[], ["poison"] * 9, ["good"], ["good", "poison", "poison"]])
@pytest.mark.parametrize("afterwards", [CRASH, DECLINE, WRONG])
@pytest.mark.parametrize("exception", [CRASH, DECLINE])
def test_a_broken_process_answers_no_later_case(exception, afterwards, before, quick):
    worker = FakeWorker({"poison": exception}, lambda _: afterwards)
    worker.was_quick = quick
    recovery = Recovery(worker)
    for request in before:
        ask(recovery, request)
    assert ask(recovery, "poison") == exception
    assert ask(recovery, "innocent") == Answer(None, "innocent")


def test_a_process_that_breaks_in_part_is_found_out():
    worker = FakeWorker({"poison": CRASH}, lambda request: CRASH if request == "conv" else None)
    recovery = Recovery(worker)
    for _ in range(20):
        answers = [ask(recovery, request).failure for request in ("good", "poison", "conv")]
        assert answers == [None, CRASH.failure, None]


@pytest.mark.parametrize(
    ("failure", "before"), [(CRASH, ["good"]), (CRASH, []), (DECLINE, ["good"]), (DECLINE, [])]
)
def test_harmless_exceptions_cost_few_new_processes(failure, before):
    # Until something has worked, each new operator that crashes costs a process.
    kinds = 3 if failure == CRASH and not before else 1000
    bad = [f"bad {n % kinds}" for n in range(1000)]
    recovery = Recovery(worker := FakeWorker(dict.fromkeys(bad, failure)))
    answers = [ask(recovery, request) for request in [*before, *bad]]
    assert answers[len(before) :] == [failure] * 1000
    assert worker.restarts <= 5 and worker.calls <= 2010


def test_the_suite_blames_only_the_operator_that_broke_the_process(capsys):
    only = ["--only", "vectors/Abs", "--only", "vectors/Relu"]
    assert main(["conform", "--backend", named("breaks_on_abs"), *only]) == 1
    shown = capsys.readouterr().out
    assert "FAILED vectors/Abs" in shown and "FAILED vectors/Relu" not in shown
