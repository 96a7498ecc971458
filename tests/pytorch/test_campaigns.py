"""`fuzz` and `conform` on PyTorch's backends."""

import json
from pathlib import Path

import pytest
from torch._inductor.exc import CppCompileError

from refgraph.backends.backend import Backend
from refgraph.cli import main
from refgraph.pytorch.compilers import without_context

FAULTY = """
import torch

def backend(module, _):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
        node.target = torch.ops.aten.cos.default
    module.recompile()
    return module.forward
"""


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """The options for a registered backend of `torch.compile` that takes `sin` for `cos`."""
    (tmp_path / "sin_as_cos.py").write_text(FAULTY)
    (about := tmp_path / "sin_as_cos-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: sin_as_cos\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[torch_dynamo_backends]\nfaulty = sin_as_cos:backend")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    return ["--backend", "inductor", "--option", "backend=faulty", "--json", "report.json"]


def report():
    return json.loads(Path("report.json").read_text())


@pytest.mark.long
def test_a_compilers_fault_is_one_finding_in_plain_pytorch(faulty):
    command = ["fuzz", *faulty, "--operators", "sin,neg,abs", "--seed", "1", "--jobs", "1"]
    assert main([*command, "--graphs", "4", "--out", "found"]) == 1
    (finding,) = report()["findings"]
    assert (finding["cause"], finding["eager"]) == ("a wrong result: sin", "conforms")
    folder = Path(finding["reproducer"])
    script, issue = ((folder / name).read_text() for name in ("repro.py", "issue.md"))
    assert "backend='faulty'" in script
    assert "refgraph" not in script
    assert script.strip() in issue
    assert main([*command, "--graphs", "5", "--out", "found"]) == 1
    assert (report()["graphs"], report()["errors"], len(report()["findings"])) == (5, [], 1)


@pytest.mark.long
def test_the_suite_shares_a_compilation_and_drafts_entries_that_it_reads(faulty, monkeypatch):
    prepare, sizes = Backend.prepare, []

    def counted(self, artifact, *more):
        sizes.append(len(artifact.program.main.nodes))
        return prepare(self, artifact, *more)

    monkeypatch.setattr(Backend, "prepare", counted)
    command = ["conform", *faulty, "--only", "sin", "--only", "neg", "--scale", "0.3"]
    Path("none.toml").write_text("format = 1")
    assert main([*command, "--known-failures", "none.toml", "--draft", "known.toml"]) == 1
    failed = {name for name, counts in report()["operators"].items() if counts["failed"]}
    assert (failed, max(sizes)) == ({"aten.sin"}, len(report()["results"]))
    assert main([*command, "--known-failures", "known.toml", "--strict-entries"]) == 0


def test_a_crashs_message_does_not_depend_on_its_graph():
    traced = TypeError("too many arguments\n\nWhile executing %v5 : add\nOriginal traceback:")
    assert str(without_context(traced)) == "too many arguments"
    built = CppCompileError(["g++", "/tmp/a1.cpp"], "/tmp/a1.cpp:9:2: error: no 'max'\n  9 | max")
    assert str(without_context(built)) == "C++ compile error: no 'max'"


def test_eager_is_fuzzed_and_conforms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = ["--backend", "eager", "--json", "report.json"]
    assert main(["fuzz", *given, "--graphs", "20", "--seed", "1", "--jobs", "1"]) == 0
    assert report()["verdicts"]["conforms"] >= 18
    assert main(["conform", *given, "--only", "add"]) == 0
    assert report()["properties"].keys() == {"operators", "vectors"}
