"""Models as people have them give what a clean one does, and their names stay text."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from refgraph.cli import main
from tests import support

TEXT = "g (float[n, 2] x) => (float[n, 2] y) { t = Mul(x, w)  y = Relu(t) }"
NASTY = "a\x1b[2J\n'''\"\"\" [red]$(id)/../é\u202e"


def clean():
    model = support.parse(TEXT, 13)
    model.graph.initializer.append(numpy_helper.from_array(np.float32([2, -1]), "w"))
    return model


def listed_initializers(model):
    model.ir_version = 3
    model.graph.input.insert(0, helper.make_tensor_value_info("w", 1, [2]))


def long_domain(model):
    for one in (model.opset_import[0], *model.graph.node):
        one.domain = "ai.onnx"


def unsorted(model):
    model.graph.node.append(model.graph.node.pop(0))


def no_shapes(model):
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model.graph.output[0].ClearField("type")


def dim(**given):
    def change(model):
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**given))

    return change


def odd_names(model):
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = NASTY
    model.graph.node[0].name = model.graph.name = "größe 层"


CHANGES = {change.__name__: change for change in (listed_initializers, long_domain, unsorted)}
CHANGES |= {"no_shapes": no_shapes, "odd_names": odd_names, "minus_one": dim(dim_value=-1)}
CHANGES |= {"formula": dim(dim_param="2*a + floor(b/2)"), "nothing": dim()}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("external", [False, True])
def test_a_model_gives_what_a_clean_one_does(change, external, tmp_path, capsys):
    (folder := tmp_path / "mes modèles").mkdir()
    CHANGES[change](model := clean())
    where = {"location": "poids é.data", "size_threshold": 0}
    onnx.save(
        model, file := folder / "m 1.ONNX", "protobuf", save_as_external_data=external, **where
    )
    np.savez(inputs := folder / "in.npz", x=np.float32([[1, -3], [-1, 3], [4, 0]]))
    given = [str(file), "--inputs", str(inputs)]
    for engine in ["reference", "cpu"]:
        assert main(["run", *given, "--engine", engine]) == 0
        assert capsys.readouterr() == (
            "y = float32[3, 2] [[2.0, 3.0], [0.0, 0.0], [8.0, 0.0]]\n",
            "",
        )
    assert main(["optimize", given[0], str(folder / "out.onnx"), *given[1:]]) == 0
    assert main(["view", *given, "--out", str(folder / "out.html")]) == 0


BACKEND = """
import refgraph
def run(model, feeds):
    wrong = any(node.op_type == "Relu" for node in model.graph.node)
    return [y + wrong for y in refgraph.compile(model).run(feeds)]
"""


@pytest.mark.filterwarnings("default::refgraph.RefgraphWarning")
def test_a_name_stays_text_in_the_terminal_in_file_names_and_in_the_script(tmp_path, capsys):
    model = clean()
    odd_names(model)
    node = model.graph.node[1]
    node.name = node.output[0] = model.graph.output[0].name = f"{NASTY}!"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NASTY
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 3  # which gives a warning
    onnx.save(model, file := tmp_path / "m.onnx")
    node.op_type = NASTY
    onnx.save(model, unknown := tmp_path / "unknown.onnx")
    (tmp_path / "mine.py").write_text(BACKEND)
    found = tmp_path / "found"
    assert main(["run", str(file), "--trace"]) == 0
    assert main(["optimize", str(file), str(tmp_path / "out.onnx")]) == 0
    assert main(["run", str(unknown)]) == 2
    assert main(["check", str(file), f"--backend={tmp_path}/mine.py:run", f"--out={found}"]) == 1
    (folder,) = found.iterdir()
    script = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "Traceback" not in script.stderr
    shown = "".join(capsys.readouterr()) + script.stdout + script.stderr
    assert "\\x1b[2J" in shown and all(c.isprintable() or c == "\n" for c in shown)
    assert all(part.name.isascii() and part.name.isprintable() for part in found.rglob("*"))
