"""`seconds` bounds a check. A clock that the test sets stands in for the real one."""

from types import SimpleNamespace

import pytest
from onnx.reference import ReferenceEvaluator

from refgraph import cli, deadline
from refgraph.check import check
from refgraph.errors import InputError
from tests.check.common import X, line_of_nodes


def right(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def wrong(model, feeds):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Sin", "Tanh")
    return right(model, feeds)


@pytest.fixture
def stopped_at(monkeypatch):
    def run(words, backend, **how):
        clock = SimpleNamespace(monotonic=lambda: 0)
        monkeypatch.setattr(deadline, "time", clock)

        def progress(text):
            if text.startswith(words):
                clock.monotonic = lambda: 1_000

        return check(
            line_of_nodes(), {"x": X}, backend=backend, seconds=999, progress=progress, **how
        )

    return run


@pytest.mark.parametrize(
    ("words", "outputs", "judged"), [("running it", None, 0), ("judging node 3", "conforms", 2)]
)
def test_what_was_not_reached_is_unjudged(stopped_at, words, outputs, judged):
    report = stopped_at(words, right)
    assert (report.verdict, report.end_to_end) == ("inconclusive", outputs)
    assert (report.nodes_judged, report.nodes_total) == (judged, 4)
    assert [x.name for x in report.unjudged] == ["first", "second", "third", "fourth"][judged:]
    assert "time ran out" in report.reason


@pytest.mark.parametrize(
    ("words", "name"),
    [("judging node 1", None), ("judging node 4", "second"), ("writing", "second")],
)
def test_a_fault_that_was_found_stands(stopped_at, words, name, tmp_path):
    report = stopped_at(words, wrong, out=tmp_path)
    assert (report.verdict, report.node and report.node.name) == ("violation", name)
    assert (report.reproducer / "model.onnx").exists()


def test_enough_time_changes_nothing(stopped_at):
    assert stopped_at("never", right).verdict == "conforms"


def test_a_backend_that_is_still_busy_is_not_blamed(tmp_path, capsys):
    (model := tmp_path / "m.onnx").write_bytes(line_of_nodes().SerializeToString())
    (file := tmp_path / "slow.py").write_text("import time\ndef run(m, f): time.sleep(100)")
    assert cli.main(["check", str(model), "--backend", f"{file}:run", "--seconds", "0.3"]) == 3
    assert "the time ran out" in capsys.readouterr().out


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_the_bound_is_above_zero(seconds):
    with pytest.raises(InputError, match="above 0"):
        check(line_of_nodes(), backend=right, seconds=seconds)
