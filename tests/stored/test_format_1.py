"""What users stored with a release opens in every later one.

Commit 69b2bc2 wrote the files in `format_1/`, and they are never written again. `floors.py` there
is the backend that they speak of.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refgraph
from refgraph.cli import main
from refgraph.engine import InferenceSession
from refgraph.fuzz.conformance import vectors
from refgraph.graph import Graph

STORED = Path(__file__).with_name("format_1")
FLOORS = ["--backend", "floors:run"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("source", [Path, lambda path: Graph("stored", path=path)])
def test_a_graph_with_effects(source, capsys):
    """Two calls of one subgraph each add `w * x` to a buffer, and give what it held before."""
    weights = {"first.w": np.float32(2), "second.w": np.float32(10)}
    model = InferenceSession().load(source("effects.onnx"), weights_registry=weights)
    total = np.float32([1, 1])
    results = model.execute(np.float32([1, 2]), total)
    assert [x.to_numpy().tolist() for x in results] == [[1, 1], [3, 5]]
    assert total.tolist() == [13, 25]
    assert "[13.0, 25.0]" in capsys.readouterr().out


def test_a_campaign_resumes_with_its_counts_and_its_finding():
    before = read("campaign/campaign.json")
    more = ["--operators", "Abs,Div", "--graphs", "42", "--jobs", "1", "--json", "summary.json"]
    assert main(["fuzz", *FLOORS, "--out", "campaign", *more]) == 1
    summary, after = read("summary.json"), read("campaign/campaign.json")
    (finding,) = summary["findings"]
    assert finding.items() >= without_folder("campaign/violation-Div-9f558916/report.json").items()
    assert finding["hits"] >= 18
    assert (summary["seed"], sum(summary["verdicts"].values())) == (1, 42)
    assert all(summary["verdicts"][verdict] >= n for verdict, n in before["endings"].items())
    assert set(after["accepted"]) >= set(before["accepted"])


def without_folder(report):
    return {key: value for key, value in read(report).items() if key != "reproducer"}


@pytest.mark.parametrize("inputs", ["test_data_set_0", "inputs.npz"])
def test_a_finding_is_checked_again(inputs):
    case = ["check", "finding/model.onnx", "--inputs", f"finding/{inputs}"]
    assert main([*case, "--outputs", "finding/expected.npz"]) == 0
    assert main([*case, *FLOORS, "--json", "again.json"]) == 1
    stored, again = read("finding/report.json"), read("again.json")
    assert stored.keys() - again.keys() == {"inputs", "timeout", "target"}  # a finding's own
    assert [again[key] for key in ("format", "verdict", "output")] == [1, "violation", "y"]
    assert again["node"].items() >= stored["node"].items()
    assert again["element"].items() >= stored["element"].items()


def test_a_finding_still_shows_its_fault():
    done = subprocess.run([sys.executable, "finding/repro.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "The fault is there.")


def test_known_failures_cover_what_they_covered():
    suite = ["conform", *FLOORS, "--only", "vectors/Div", "--json", "suite.json"]
    assert main([*suite, "--known-failures", "known_failures.toml", "--strict-entries"]) == 0
    report = read("suite.json")
    assert [entry["state"] for entry in report["entries"]] == ["confirmed"]
    assert [case["id"] for case in report["results"] if case["status"] == "known"] == [
        "vectors/Div/be144e"
    ]


def test_vectors_hold_for_the_reference():
    stored = vectors.read(Path("vectors.jsonl"))
    results = [refgraph.compile(one.case.program).run(one.case.feeds) for one in stored]
    assert list(map(vectors.Vector.objection, stored, results)) == [None] * 6
