"""`refgraph compare`, and the folder of samples."""

import ast
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from refgraph.cli import main, progress
from tests.compare import conversions as c

A = c.rms_norm()
SMALL, LARGE = c.inputs(A), c.inputs(A, scale=400)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(A, "a.onnx")
    onnx.save(c.in_float16(A), "half.onnx")
    onnx.save(c.in_float16(A, keep_io_types=False), "half_io.onnx")
    np.savez("small.npz", **SMALL)
    np.savez("large.npz", **LARGE)
    Path("samples").mkdir()


@pytest.fixture
def run(capsys):
    def call(line):
        return main(["compare", *line.split()]), *capsys.readouterr()

    return call


def report():
    return json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("other", ["half.onnx", "half_io.onnx", "--precision float16"])
def test_exit_codes_and_the_report(run, other):
    code, out, _ = run(f"a.onnx {other} --inputs small.npz --json r.json")
    assert code == 0 and out.startswith("measured") and "keep" not in report()
    assert 0 < report()["error"] < 1e-3 and report()["overflows"] == []
    assert {"name", "op_type", "effect", "local"} <= report()["causes"][0].keys()
    assert run(f"a.onnx {other} --inputs small.npz --within 1%")[0] == 0
    assert run(f"a.onnx {other} --inputs small.npz --within 1e-5")[0] == 1

    code, out, _ = run(f"a.onnx {other} --inputs large.npz --json r.json --within 0.01")
    assert code == 1 and out.startswith("overflow") and "Pow square gives" in out
    (overflow,) = report()["overflows"]
    assert (overflow["name"], overflow["op_type"]) == ("square", "Pow") and overflow["value"] > 1e5
    assert ast.literal_eval(out.splitlines()[-1].removeprefix("keep = ")) == report()["keep"]


def test_samples_in_files_are_in_natural_order(run):
    np.savez("samples/s10.npz", **LARGE)
    np.save("samples/s9.npy", SMALL["x"])
    Path("samples/s1.json").write_text(json.dumps({"x": SMALL["x"].tolist()}))
    for other in ("README.md", ".DS_Store", "._s10.npz"):
        Path("samples", other).write_text("not a sample")
    code, out, _ = run("a.onnx half.onnx --samples samples --json r.json")
    assert code == 1 and "on s10.npz, the worst of 3" in out
    assert report()["sample_names"] == ["s1.json", "s9.npy", "s10.npz"]


def test_samples_in_folders(run):
    for number, feeds in enumerate([SMALL, LARGE]):
        Path(folder := f"samples/test_data_set_{number}").mkdir()
        for name in ("input_0", "output_0"):
            onnx.save_tensor(numpy_helper.from_array(feeds["x"]), f"{folder}/{name}.pb")
    Path("samples/config.json").write_text("{}")
    assert "on test_data_set_1, the worst of 2" in run("a.onnx half.onnx --samples samples")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.onnx", "exactly one of B and --precision"),
        ("a.onnx half.onnx --precision float16", "exactly one of B and --precision"),
        ("a.onnx missing.onnx", "cannot read missing.onnx"),
        ("a.onnx half.onnx --within nan", "not a relative error"),
        ("a.onnx half.onnx --within=-1%", "not a relative error"),
        ("a.onnx half.onnx --samples samples", "samples has no samples"),
        ("a.onnx half.onnx --samples nowhere", "cannot read nowhere"),
        ("a.onnx half.onnx --samples . --inputs small.npz", "--inputs cannot go with --samples"),
        ("a.onnx half.onnx --samples . --dim n=1", "--dim is for generated inputs"),
        ("a.onnx half.onnx --json half.onnx", "would overwrite half.onnx, which is B"),
        ("a.onnx half.onnx --samples . --html small.npz", "a file of --samples"),
    ],
)
def test_bad_input(run, line, message):
    code, out, err = run(line)
    assert (code, out) == (2, "") and message in err


def test_a_sample_that_does_not_fit_is_named(run):
    np.savez("samples/good.npz", **SMALL)
    np.savez("samples/short.npz", x=SMALL["x"][:1])
    code, _, err = run("a.onnx half.onnx --samples samples")
    assert code == 2 and "short.npz" in err and "wrong shape" in err


def test_a_long_run_says_what_it_is_doing(run, monkeypatch):
    assert run("a.onnx half.onnx")[2] == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert "running both models" in run("a.onnx half.onnx")[2]


def test_names_stay_text(run):
    model, name = c.copy(A), "\x1b[2J'\"\nwithin"
    model.graph.node[1].name = name
    onnx.save(model, "a.onnx")
    _, out, _ = run("a.onnx --precision float16 --inputs large.npz --within 1%")
    assert "\x1b" not in out and "\nwithin" not in out
    assert name in ast.literal_eval(out.splitlines()[-1].removeprefix("keep = "))
