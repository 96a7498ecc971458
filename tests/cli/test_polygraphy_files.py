"""The files of Polygraphy's `--save-inputs` and `--save-outputs`, written here in its format."""

import base64
import io
import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from refgraph.cli import main
from refgraph.data.samples import read_samples
from refgraph.onnx.files import load
from tests import support

XS = [np.float32([[1, -2], [3, 0.5]]), np.float32([[0.25, 4]]), np.float32([[7, 8]])]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model("g (float[n, 2] x) => (float[n, 2] y) { [twice] h = Add(x, x)  [flip] y = Neg(h) }")


def model(text):
    onnx.save(support.parse(text), "m.onnx")


def array(x):
    np.save(data := io.BytesIO(), x, allow_pickle=True)
    return {"array": base64.b64encode(data.getvalue()).decode(), "polygraphy_class": "ndarray"}


def results(**runners):
    def iteration(values):
        lazy = {k: {"values": array(x), "polygraphy_class": "LazyArray"} for k, x in values.items()}
        return {"outputs": lazy, "runtime": 0.1, "polygraphy_class": "IterationResult"}

    listed = [[name, list(map(iteration, each))] for name, each in runners.items()]
    return {"lst": listed, "polygraphy_class": "RunResults"}


def save(name, found):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(found, indent=4))


def command(capsys, text):
    return main(text.split()), *capsys.readouterr()


def test_one_iteration_is_a_set_of_inputs_or_of_results(capsys):
    save("in.json", [{"x": array(XS[1])}])
    assert command(capsys, "run m.onnx --inputs in.json")[1] == "y = float32[1, 2] [[-0.5, -8.0]]\n"
    for y, code in (-2 * XS[1], 0), (2 * XS[1], 1):
        save("out.json", results(trt=[{"y": y}]))
        assert command(capsys, "check m.onnx --inputs in.json --outputs out.json")[0] == code


def test_inner_values_name_the_node(capsys):
    save("in.json", [{"x": array(XS[0])}])
    save("out.json", results(trt=[{"h": 3 * XS[0], "y": -3 * XS[0], "(Unnamed Layer* 2)": XS[0]}]))
    code, out, _ = command(capsys, "check m.onnx --inputs in.json --outputs out.json")
    assert code == 1 and "Add 'twice'" in out


def test_iterations_are_samples_in_one_file_or_in_a_folder():
    save("all/in.json", [{"x": array(x)} for x in XS])
    for i, x in enumerate(XS):
        save(f"each/{i:010}.json", {"x": array(x)})
    for path in "all", "all/in.json", "each":
        found = read_samples(Path(path), load("m.onnx"), print)
        assert [one["x"].tolist() for one in found.values()] == [x.tolist() for x in XS]
    assert list(read_samples(Path("all"), load("m.onnx"), print))[1] == "in.json[1]"


def test_dtypes_are_treated_as_in_any_file_and_other_files_join_in(capsys):
    model("g (bfloat16[1] x, int64[1] i, float[1] z) => (y) { y = Gather(x, i) }")
    save("in.json", [{"x": array(np.array([1.5], ml_dtypes.bfloat16)), "i": array(np.int32([0]))}])
    np.save("z.npy", np.float32([0]))
    code, out, err = command(capsys, "run m.onnx --inputs in.json --inputs z.npy")
    assert (code, out) == (0, "y = bfloat16[1] [1.5]\n") and "from int32 to int64" in err


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


TORCH = {"tensor": base64.b64encode(pickle.dumps(Trap())).decode(), "polygraphy_class": "Tensor"}


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([{"x": TORCH}], "'x' in in.json is a pickled PyTorch tensor"),
        ([{"x": array(np.array([Trap()]))}], "it holds pickled objects"),
        ([{"x": array(x)} for x in XS], "holds 3 iterations"),
        (results(trt=[{"y": XS[0]}]), "holds the outputs that Polygraphy saved, not the inputs"),
        (results(trt=[]), "a runner without any"),
        ({"lst": [], "polygraphy_class": "AccuracyResults"}, "holds Polygraphy's AccuracyResults"),
        ({"lst": [["trt", [3]]], "polygraphy_class": "RunResults"}, "not as Polygraphy writes it"),
        ([{"x": {**array(XS[0]), "array": "not base64"}}], "not as Polygraphy writes it"),
        ([{"x": {**array(XS[0]), "array": array(XS[0])["array"][:-8]}}], "cannot read 'x' in"),
        ([{"x": array(XS[0])}, 5], "not as Polygraphy writes it"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_unpickled(capsys, found, message):
    save("in.json", found)
    code, _, err = command(capsys, "run m.onnx --inputs in.json")
    assert code == 2 and message in err
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("option", ["--inputs", "--samples"])
def test_each_runner_and_iteration_is_judged_on_its_own_inputs(capsys, option):
    save("in.json", [{"x": array(x)} for x in XS])
    right = [{"y": -2 * x} for x in XS]
    save("out.json", results(ort=right, trt=[right[0], right[2], right[2]]))
    code, out, _ = command(capsys, f"check m.onnx {option} in.json --outputs out.json")
    table = [line.split()[:4] for line in out.splitlines()[-8:-2]]
    assert code == 1 and table.pop(4) == ["violation", "m.onnx", "trt", "in.json[1]"]
    assert [row[0] for row in table] == ["conforms"] * 5


def test_folders_of_iterations_pair_up_and_another_count_is_refused(capsys):
    for i, x in enumerate(XS):
        save(f"in/{i:010}.json", {"x": array(x)})
        save(f"out/{i:010}.json", results(trt=[{"y": -2 * x}]))
    code, out, _ = command(capsys, "check m.onnx --inputs in --outputs out")
    assert code == 0 and "3 check(s): conforms 3" in out
    Path("out/0000000002.json").unlink()
    code, _, err = command(capsys, "check m.onnx --inputs in --outputs out")
    assert code == 2 and "2 set(s) of results, for 3 set(s) of inputs" in err


def test_a_plugin_s_results_are_taken_as_they_come(capsys):
    text = """<ir_version: 10, opset_import: ["": 21, "trt": 1]>
        g (float[n, 2] x) => (float[n, 2] y) { h = trt.Plugin(x)  [flip] y = Neg(h) }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    save("in.json", [{"x": array(XS[0])}])
    for y, code in (-5 * XS[0], 0), (XS[0], 1):
        save("out.json", results(trt=[{"h": 5 * XS[0], "y": y}]))
        assert command(capsys, "check m.onnx --inputs in.json --outputs out.json")[0] == code
