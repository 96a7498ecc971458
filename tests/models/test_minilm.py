import numpy as np
import onnx
import pytest

import refgraph
from refgraph.cli import main
from refgraph.onnx.files import locate
from tests import support

pytestmark = pytest.mark.models

FOLDER = "hf:Xenova/all-MiniLM-L6-v2/onnx/"
# "this is an example sentence", padded by one.
IDS = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102, 0]])
FEEDS = {"input_ids": IDS, "attention_mask": np.sign(IDS), "token_type_ids": 0 * IDS}


def on_onnxruntime(file):
    return support.onnxruntime_run(onnx.load(locate(FOLDER + file)), FEEDS)[0]


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_the_run_command_gives_its_output(engine, tmp_path):
    np.savez(inputs := tmp_path / "in.npz", **FEEDS)
    files = ["--inputs", str(inputs), "--out", str(out := tmp_path / "out.npz")]
    assert main(["run", FOLDER + "model.onnx", "--engine", engine, *files]) == 0
    found = np.load(out)["last_hidden_state"]
    np.testing.assert_allclose(found, on_onnxruntime("model.onnx"), atol=2e-5)


def test_the_quantised_model_runs():
    (found,) = refgraph.compile(FOLDER + "model_quantized.onnx").run(FEEDS)
    expected = on_onnxruntime("model_quantized.onnx")
    # One code that rounds the other way changes all later ones, so only the direction is compared.
    assert np.vdot(found, expected) > 0.99 * np.linalg.norm(found) * np.linalg.norm(expected)
