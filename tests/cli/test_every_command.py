"""What all commands promise: no option, file or line of output is lost or forged."""

import os
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from refgraph.check.report import Report
from refgraph.cli import _group, main
from tests import support

X = np.ones((1, 64), np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = support.parse("g (float[n, 64] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((64, 64), np.float32), "w"))
    for folder in ("set/test_data_set_0", "dump", "package"):
        os.makedirs(folder)
    for name in ("m.onnx", "dump/0001_A.before.onnx"):
        onnx.save(model, name)
    onnx.save(model, "e.onnx", save_as_external_data=True, location="e.onnx.data")
    Path("moved.onnx").write_bytes(Path("e.onnx").read_bytes())
    np.savez("in.npz", x=X)
    np.savez("y.npz", y=X * 64)
    onnx.save_tensor(numpy_helper.from_array(X), "set/test_data_set_0/input_0.pb")
    for name in ("mine.py", "package/inner.py"):
        Path(name).write_text("def run(model, feeds): return [feeds['x']]")
    Path("known.toml").write_text("format = 1")
    os.symlink("m.onnx", "link.html")
    os.link("in.npz", "hard.npz")
    os.symlink(".", "here")
    os.symlink("new", "dangling")


def refusal(line, capsys):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and contents() == before
    return err


def test_no_option_drops_a_value(capsys):
    for name, command in _group.commands.items():
        for option in command.params:
            if isinstance(option, click.Option) and not option.multiple and not option.is_flag:
                flag = option.opts[0]
                assert f"{flag} is given 2 times" in refusal(f"{name} {flag} 1 {flag}=2", capsys)


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("check m.onnx --against e.onnx --timeout 120", "--timeout"),
        ("check m.onnx --outputs y.npz --inputs in.npz --memory 9", "--memory"),
        ("check m.onnx --against e.onnx --inputs in.npz --seed 0", "--seed"),
        ("optimize m.onnx o.onnx --no-check --inputs in.npz", "--inputs"),
        ("view m.onnx --seed 1", "--seed"),
        ("explain G2 --opset 13", "--opset"),
    ],
)
def test_an_option_without_effect_gets_a_note(line, flag, capsys):
    assert main(line.split()) == 0
    assert f"{flag} has no effect here" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run m.onnx --dim n=1 --dim n=2", "'n' is given twice"),
        ("fuzz --backend mine.py:run --option a=1 --option a=b=c", "'a' is given twice"),
        ("check m.onnx --outputs y.npz", "needs --inputs"),
        ("check m.onnx --backend mine.py:run --backend tract --html r", "holds one report"),
        ("check m.onnx --backend mine.py:run --backend nope", "no backend 'nope'"),
        ("run m.onnx --out here/set/../m.onnx", "the model"),
        ("run m.onnx --inputs in.npz --out hard.npz", "a file of --inputs, in.npz"),
        ("run m.onnx --inputs set --out set/test_data_set_0/input_0.pb", "a file of --inputs"),
        ("view m.onnx --out link.html", "the model, m.onnx"),
        ("view e.onnx --against m.onnx --out link.html", "the other model"),
        ("check m.onnx --against e.onnx --json e.onnx.data", "external data of the other model"),
        ("check m.onnx --inputs in.npz --outputs y.npz --html y.npz", "a file of --outputs"),
        ("check m.onnx --against e.onnx --json new --html dangling", "would both write"),
        ("check m.onnx --against e.onnx --json new --out here/new/below", "needs a folder"),
        ("check m.onnx --backend mine.py:run --json mine.py", "the backend's file"),
        ("check m.onnx --optimizer package.inner:run --json package/inner.py", "optimizer's file"),
        ("optimize e.onnx e.onnx.data", "external data of the model"),
        ("optimize moved.onnx e.onnx", "the data file of a large OUT would overwrite"),
        ("optimize m.onnx o.onnx --json o.onnx.data", "would both write"),
        ("optimize m.onnx o.onnx --json m.onnx", "the model"),
        ("optimize m.onnx in.npz --inputs in.npz", "a file of --inputs"),
        ("optimize dump/0001_A.before.onnx o.onnx --dump dump", "--dump would overwrite"),
        ("optimize m.onnx dump/0002_A.after.onnx --dump dump", "may both write"),
        ("conform --backend tract --known-failures known.toml --junit known.toml", "known-fail"),
        ("conform --backend tract --json new --draft here/new", "would both write"),
        ("fuzz --backend mine.py:run --json mine.py", "the backend's file"),
        ("fuzz --backend mine.py:run --option a=known.toml --json known.toml", "--option a"),
        ("fuzz --backend mine.py:run --out new --json new/campaign.json", "would both write"),
    ],
)
def test_refused_before_any_work(line, cause, capsys):
    assert cause in refusal(line, capsys)


@pytest.mark.parametrize(
    "line",
    [
        "optimize e.onnx here/e.onnx",
        "run m.onnx --inputs set --out set/y.json",
        f"check m.onnx --against e.onnx --json {os.devnull} --html {os.devnull}",
    ],
)
def test_what_loses_nothing_may_be_repeated(line):
    assert main(line.split()) == main(line.split()) == 0


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [
        (["violation", "conforms"], 1),
        (["inconclusive", "crash", "unsupported"], 1),
        (["conforms", "inconclusive"], 3),
        (["conforms", "conforms"], 0),
    ],
)
def test_each_backend_is_checked_and_the_worst_decides(verdicts, code, monkeypatch, capsys):
    def check(*_, backend, **__):
        return Report(backend.partition(":")[2], subject=backend)

    monkeypatch.setattr("refgraph.check.api.check", check)
    assert (
        main(["check", "m.onnx", *(f"--backend=b{i}:{x}" for i, x in enumerate(verdicts))]) == code
    )
    table = capsys.readouterr().out.splitlines()[-2 - len(verdicts) : -2]
    assert [line.split()[0] for line in table] == verdicts


def test_a_newline_in_a_name_starts_no_line(capsys):
    name = "a\nconforms     forged"
    model = support.parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.node[0].op_type, model.graph.node[0].domain = name, "my"
    model.opset_import.add(domain="my", version=1)
    onnx.save(model, "u.onnx")
    for line in (
        ["optimize", "u.onnx", "o.onnx"],
        ["run", "u.onnx"],
        ["run", name],
        ["run", "m.onnx", name],
        ["view", "m.onnx", "--out", f"{name}.svg"],
    ):
        main(line)
        shown = "".join(capsys.readouterr())
        assert "\\nconforms" in shown and "\nconforms" not in shown, line


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_stdout_that_takes_nothing():
    def run(stdout, *line):
        command = [sys.executable, "-m", "refgraph.cli", *line]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment)
        return done.returncode, done.stderr.decode()

    with open("/dev/full", "w") as full:
        said = "refgraph: cannot write the output: No space left on device\n"
        assert run(full, "optimize", "m.onnx", "o.onnx", "--no-check") == (2, said)
    assert Path("o.onnx").exists()
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert run(pipe, "--help") == (141, "")


def test_a_long_run_names_its_bound(monkeypatch, capsys):
    text = """g (float x) => (y) { y = Loop("", "", x) <body = b (int64 i, bool c, float a)
        => (bool d, float z) { d = Identity(c)  z = Neg(a) }> }"""
    onnx.save(support.parse(text), "loop.onnx")
    monkeypatch.setattr("refgraph.cli.progress.PATIENCE", 0)
    assert main(["run", "loop.onnx", "--max-steps", "3000"]) == 2
    note, error = capsys.readouterr().err.splitlines()
    assert "of at most 3,000" in note and "--max-steps" in note and "has not ended" in error
