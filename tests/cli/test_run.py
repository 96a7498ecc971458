"""`refgraph run`, and the bad input that every command must refuse in one line."""

import subprocess
import sys

import numpy as np
import pytest

from refgraph.cli import main
from tests import support

TEXT = """g (float[n,2] x, int64[n] file) => (float[n,2] y, int64[n] file) {
    t = Gather(x, file)  y = Add(t, t) }"""
X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = support.parse(TEXT.replace("file", "i")).SerializeToString()
    contents = {
        "m.onnx": data,
        "file.onnx": support.parse(TEXT).SerializeToString(),
        "empty.onnx": b"",
        "cut.onnx": data[: len(data) // 2],
        "cut.onnxtxt": b"<ir_version: 10> g (float x",
        "pointer.onnx": b"version https://git-lfs.github.com/spec/v1",
        "unknown.onnx": support.parse("g (float x) => (y) { y = Frob(x) }").SerializeToString(),
        "empty.npz": b"",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    np.savez("good.npz", x=X, i=[1, 0])
    np.savez("dtype.npz", x=X.astype(float) / 3, i=[1, 0])
    np.savez("shape.npz", x=X[0], i=[1, 0])
    np.savez("pickled.npz", x=np.array([{}]), i=[1, 0])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:100])


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_inputs_in_and_outputs_out(engine, capsys):
    assert main(f"run m.onnx --inputs good.npz --out y.npz --engine {engine}".split()) == 0
    support.assert_same(np.load("y.npz")["y"], [[6.0, 8.0], [2.0, 4.0]])
    assert "y = float32[2, 2] [[6.0, 8.0], [2.0, 4.0]]" in capsys.readouterr().out


def test_made_inputs_follow_the_dims_and_the_seed():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert main(f"run file.onnx --dim n=40 --seed {seed} --out {name}.npz".split()) == 0
    a, b, c = (np.load(f"{name}.npz") for name in "abc")
    assert a["y"].shape == (40, 2)
    assert (a["y"] == b["y"]).all() and (a["y"] != c["y"]).any()
    assert 0 <= a["file"].min() < 20 < a["file"].max() < 40


@pytest.mark.parametrize("command", ["run", "check --backend onnxruntime"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "cannot read missing.onnx: No such file"),
        (".", "cannot read .: Is a directory"),
        ("empty.onnx", "empty.onnx is empty"),
        ("cut.onnx", "cut short"),
        ("cut.onnxtxt", "cut short"),
        ("pointer.onnx", "git lfs pull"),
        ("hf:owner", "hf:owner/repo/path/file.onnx"),
        ("unknown.onnx", "unknown operator 'Frob'"),
        ("m.onnx --inputs dtype.npz", "'x' has the wrong dtype"),
        ("m.onnx --inputs shape.npz", "'x' has the wrong shape"),
        ("m.onnx --inputs missing.npz", "cannot read missing.npz"),
        ("m.onnx --inputs empty.npz", "empty.npz is empty"),
        ("m.onnx --inputs cut.npz", "cut short"),
        ("m.onnx --inputs pickled.npz", "pickled"),
        ("m.onnx --inputs good.npz --dim n=2", "--dim is for generated inputs"),
        ("m.onnx --dim m=2", "no dim 'm'"),
        ("m.onnx --dim n=-1", "--dim"),
        ("m.onnx --dim n", "NAME=VALUE"),
        ("m.onnx --dim n=10000000000000", "tensor_bytes"),
        ("m.onnx --frob", "No such option"),
    ],
)
def test_bad_input_gives_one_message_and_exit_2(command, arguments, cause, capsys):
    assert main([*command.split(), *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert err.count("\n") == 1
    assert cause in err


def test_help_imports_nothing_heavy():
    code = "import sys; from refgraph.cli import main; main(['--help']); print(*sys.modules)"
    environment = {"PYTHONPATH": ":".join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    assert "check" in output.split()
    assert not {"numpy", "onnx"} & set(output.split())
