"""`.pt2` files in the commands, and that loading one runs nothing in it."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import refgraph
from refgraph.cli import main
from refgraph.torch import assert_conforms
from tests.pytorch.support import normal


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.shift = nn.Linear(4, 4), torch.ones(4)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        y = nn.functional.gelu(self.linear(x) + self.shift, approximate="tanh")
        return {"y": y.reshape(x.shape[0] * 2, 2) * self.calls}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    shapes = {"x": {0: torch.export.Dim("rows", min=4, max=6)}}
    file = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(torch.export.export(Model(), (normal(5, 4),), dynamic_shapes=shapes), file)
    return file


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    return main(list(map(str, words)))


def test_run_gives_what_the_module_does(saved):
    np.savez("in.npz", x=(x := normal(6, 4)).numpy())
    assert command("run", saved, "--inputs", "in.npz", "--out", "out.npz") == 0
    y, calls = np.load("out.npz").values()
    np.testing.assert_allclose(y, Model()(x)["y"].detach(), atol=1e-6)
    assert calls.tolist() == [1]


def test_view_and_compare(saved):
    assert command("view", saved, "--run") == 0
    assert "gelu" in Path("model.html").read_text()
    assert command("compare", saved, "--precision", "float16", "--within", "0.01") == 0


def test_check_generates_inputs_within_the_range_and_runs_in_a_worker(saved):
    assert command("check", saved, "--backend", "eager", "--json", "report.json") == 0
    report = json.loads(Path("report.json").read_text())
    assert report["nodes_judged"] == report["nodes_total"] >= 8
    assert len(report["inputs_tried"]) > 2


def test_pytorch_does_not_run_an_onnx_model(capsys):
    text = '<ir_version: 8, opset_import: ["": 18]> g (float x) => (float y) { y = Neg(x) }'
    Path("model.onnxtxt").write_text(text)
    assert command("check", "model.onnxtxt", "--backend", "inductor") == 2
    assert "runs PyTorch code" in capsys.readouterr().err


TOUCH = "__import__('pathlib').Path('ran').touch()"


class Touching:
    def __reduce__(self):
        return eval, (TOUCH,)


def rewritten(saved, entry, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("bad.pt2", "w") as new:
        (found,) = (name for name in old.namelist() if name.endswith(entry))
        for name in old.namelist():
            data = change(old.read(name)) if name == found else old.read(name)
            assert (data != old.read(name)) == (name == found)
            new.writestr(name, data)
    return "bad.pt2"


def replacing(old, new):
    return lambda data: data.replace(old.encode(), json.dumps(new)[1:-1].encode())


def with_guard(data):
    return json.dumps(json.loads(data) | {"guards_code": [TOUCH]}).encode()


def with_import(data):
    context = {"default_factory_module": "not_to_be_imported", "default_factory_name": "f"}
    tree = {"type": "collections.defaultdict", "context": context, "children_spec": []}
    program = json.loads(data)
    signature = program["graph_module"]["module_call_graph"][0]["signature"]
    signature |= {"out_spec": json.dumps([1, tree]), "forward_arg_names": [f"x={TOUCH}"]}
    return json.dumps(program).encode()


@pytest.mark.parametrize(
    ("entry", "change"),
    [
        ("sample_inputs/model.pt", lambda _: pickle.dumps(Touching())),
        ("models/model.json", with_guard),
        ("models/model.json", with_import),
    ],
)
def test_code_that_is_not_needed_is_not_run(saved, entry, change):
    assert_conforms(rewritten(saved, entry, change), (normal(5, 4),), backend="eager", quick=True)
    assert not Path("ran").exists()


def pickled(data):
    return data.replace(b'"use_pickle": false', b'"use_pickle": true')


@pytest.mark.parametrize(
    ("entry", "change", "cause"),
    [
        ("weights_config.json", pickled, "'linear.weight' is a pickled object"),
        ("constants_config.json", pickled, "'shift' is a pickled object"),
        ("models/model.json", replacing("Integer(2)", TOUCH), "is not plain arithmetic"),
        ("models/model.json", replacing("Integer(2)", f"Abs({TOUCH!r})"), "not plain arithmetic"),
        (
            "models/model.json",
            replacing("torch.ops.aten.gelu.default", "torch.os.system"),
            "no operator on",
        ),
        (
            "models/model.json",
            replacing("aten.gelu.default", "aten.from_file.default"),
            "no operator on",
        ),
        ("models/model.json", replacing("p_linear_bias", f"b={TOUCH}"), "taken for code"),
        ("models/model.json", replacing("linear.bias", f'b", {TOUCH}, "'), "taken for code"),
        ("models/model.json", replacing("tanh", f"tanh\n{TOUCH}"), "taken for code"),
    ],
)
def test_a_file_that_needs_code_to_be_run_is_refused(saved, entry, change, cause):
    with pytest.raises(refgraph.InputError, match=f"{cause}.*runs no code from a file"):
        refgraph.load(rewritten(saved, entry, change))
    assert not Path("ran").exists()


def test_a_damaged_or_missing_file_is_named(saved):
    Path("half.pt2").write_bytes(saved.read_bytes()[:2000])
    with pytest.raises(refgraph.GraphError, match=r"half\.pt2 is not a valid \.pt2 file"):
        refgraph.compile("half.pt2")
    with pytest.raises(refgraph.InputError, match=r"cannot read none\.pt2"):
        refgraph.load("none.pt2")
    custom = replacing("aten.gelu", "mine.gelu")
    with pytest.raises(refgraph.InputError, match="import the library that defines it"):
        refgraph.load(rewritten(saved, "models/model.json", custom))
