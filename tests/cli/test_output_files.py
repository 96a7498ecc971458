"""`run --out` writes the format that the name asks for, and refgraph reads it back."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from refgraph.cli import main
from tests import support

READERS = {
    "npz": lambda path: np.load(path)["y"],
    "npy": np.load,
    "json": lambda path: np.float32(json.loads(Path(path).read_text())["y"]),
    "safetensors": lambda path: safetensors.numpy.load_file(path)["y"],
    "pb": lambda path: onnx.numpy_helper.to_array(onnx.load_tensor(path)),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", READERS)
def test_the_format_is_the_one_named(suffix):
    onnx.save(support.parse("g (float[2, 2] x) => (y) { y = Transpose(x) }"), "m.onnx")
    np.save("in.npy", x := np.float32([[0.1, np.nan], [-np.inf, -0.0]]))
    out = f"x.{suffix}"
    assert main(["run", "m.onnx", "--inputs", "in.npy", "--out", out]) == 0
    support.assert_same(READERS[suffix](out), x.T)
    assert main(["check", "m.onnx", "--inputs", "in.npy", "--outputs", out]) == 0


@pytest.mark.parametrize(
    ("declared", "refusing"),
    [
        ("bfloat16[3]", ""),
        ("float8e5m2[3]", ""),
        ("float8e4m3fnuz[3]", ""),
        ("bool", ""),
        ("uint64[0, 2]", ""),
        ("int4[3]", "safetensors"),
        ("string[3]", "safetensors"),
        ("complex64[2]", "json"),
        ("seq(float[2])", "npy"),
        ("optional(seq(int8[2]))", "npy"),
    ],
)
def test_what_is_written_is_read_back(declared, refusing, capsys):
    onnx.save(support.parse(f"g ({declared} y) => (y) {{}}"), "m.onnx")
    for suffix in READERS:
        code = main(["run", "m.onnx", "--out", f"y.{suffix}"])
        shown, said = capsys.readouterr()
        if suffix == refusing:
            assert code == 2 and "cannot hold 'y'" in said and not Path(f"y.{suffix}").exists()
        else:
            assert main(["run", "m.onnx", "--inputs", f"y.{suffix}"]) == code == 0, suffix
            assert capsys.readouterr() == (shown, ""), suffix


@pytest.mark.parametrize(
    ("graph", "given", "out", "cause"),
    [
        ("(float a, float b) => (a, b) {}", {"a": 1, "b": 2}, "y.npy", "holds one value"),
        ("(float a) => (a) {}", {"a": 1}, "y.csv", "has to end in"),
        ("(string a) => (a) {}", {"a": "a\0"}, "y.npz", "NUL"),
        ("(optional(seq(float)) a) => (a) {}", {"a": []}, "y.npz", "empty sequence"),
        ('(seq(float) a, float "a.0") => (a, "a.0") {}', {"a": [], "a.0": 1}, "y.npz", "an item"),
        ("(int64[2] s) => (y) { y = ConstantOfShape(s) }", {"s": [0, 3]}, "y.json", "(0, 3)"),
    ],
)
def test_nothing_is_written_with_a_loss(graph, given, out, cause, capsys):
    onnx.save(support.parse(f"g {graph}"), "m.onnx")
    Path("in.json").write_text(json.dumps(given))
    assert main(["run", "m.onnx", "--inputs", "in.json", "--out", out]) == 2
    assert cause in capsys.readouterr().err and not Path(out).exists()
