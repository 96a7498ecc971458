"""MiniLM, as onnxruntime's own tools rewrite it, is judged node by node."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import refgraph
from refgraph.cli import main
from refgraph.onnx.files import locate
from tests.models.test_minilm import FEEDS, FOLDER

pytestmark = pytest.mark.models


def extended(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, options)


def transformer(source, target):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(source, "bert", 12, 384, opt_level=0).save_model_to_file(target)


def four_bits(source, target):
    tool = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    quantiser = tool.MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def qoperator(source, target):
    tool = pytest.importorskip("onnxruntime.quantization")

    class Samples(tool.CalibrationDataReader):
        left = iter([FEEDS])

        def get_next(self):
            return next(self.left, None)

    unsigned = dict.fromkeys(("activation_type", "weight_type"), tool.QuantType.QUInt8)
    tool.quantize_static(source, target, Samples(), tool.QuantFormat.QOperator, **unsigned)


def rewritten(tool, folder):
    target = str(folder / "model.onnx")
    tool(str(locate(FOLDER + "model.onnx")), target)
    return target


def checked(model, folder, capsys, *options):
    np.savez(folder / "inputs.npz", **FEEDS)
    capsys.readouterr()
    main(["check", model, "--inputs", str(folder / "inputs.npz"), *options])
    lines = capsys.readouterr().out
    return lines.split()[0], lines


@pytest.mark.parametrize(
    ("tool", "writes", "verdicts"),
    [
        (extended, "FusedMatMul", {"conforms"}),
        (transformer, "Attention", {"conforms"}),
        # Activations that round the other way blur the outputs, so only the nodes have to conform.
        (four_bits, "MatMulNBits", {"conforms", "inconclusive"}),
        (qoperator, "QLinearAdd", {"conforms", "inconclusive"}),
    ],
)
def test_every_node_is_judged_and_none_is_blamed(tool, writes, verdicts, tmp_path, capsys):
    path = rewritten(tool, tmp_path)
    nodes = refgraph.load(path).main.nodes
    assert writes in {node.op for node in nodes}
    verdict, lines = checked(path, tmp_path, capsys, "--backend", "onnxruntime")
    assert verdict in verdicts
    judged, total = map(int, re.search(r"(\d+) of (\d+) judged, none wrong", lines).groups())
    assert judged >= 0.95 * total


@pytest.mark.parametrize("tool", [extended, transformer])
def test_a_fused_form_may_replace_the_model(tool, tmp_path, capsys):
    path = rewritten(tool, tmp_path)
    assert checked(FOLDER + "model.onnx", tmp_path, capsys, "--against", path)[0] == "conforms"
