"""Real models, as onnxruntime's own tools write them, are judged node by node.

ResNet-50 needs `torch` and `transformers` to be installed, and SmolLM2 `onnxruntime-genai` too.
"""

import copy
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest

import refgraph
from refgraph.check import check
from refgraph.onnx.files import locate
from tests import support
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


def four_bits(level, source, target):
    tool = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    quantiser = tool.MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=level)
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


def assert_judged(path, feeds, writes):
    assert writes in {node.op for node in refgraph.load(path).main.nodes}
    report = check(path, feeds, backend="onnxruntime")
    print(report)
    assert report.verdict == "conforms", report
    assert report.nodes_judged >= 0.95 * report.nodes_total > 0


@pytest.mark.parametrize(
    ("tool", "writes"),
    [
        pytest.param(extended, "FusedMatMul", id="extended"),
        pytest.param(transformer, "Attention", id="transformer"),
        pytest.param(partial(four_bits, 0), "MatMulNBits", id="four_bits_level_0"),
        pytest.param(partial(four_bits, 4), "MatMulNBits", id="four_bits_level_4"),
        pytest.param(qoperator, "QLinearAdd", id="qoperator"),
    ],
)
def test_minilm_is_judged(tool, writes, tmp_path):
    assert_judged(rewritten(tool, tmp_path), FEEDS, writes)


@pytest.mark.parametrize("tool", [extended, transformer])
def test_a_fused_form_may_replace_the_model(tool, tmp_path):
    report = check(FOLDER + "model.onnx", FEEDS, against=rewritten(tool, tmp_path))
    assert report.verdict == "conforms", report


def test_resnet_is_judged(tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    image = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    source, target = (str(tmp_path / name) for name in ("exported.onnx", "model.onnx"))
    torch.onnx.export(module.eval(), (torch.from_numpy(image),), source, external_data=False)
    extended(source, target)
    assert_judged(target, {"pixel_values": image}, "FusedConv")


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    for name in ("torch", "transformers", "onnxruntime_genai"):
        if not find_spec(name):
            pytest.skip(f"{name} is not installed")
    folder = tmp_path_factory.mktemp("smollm")
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    command += ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-o", folder, "-c", folder / "cache"]
    subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    return str(folder / "model.onnx")


def prompt(path):
    names = [port.name for port in refgraph.load(path).main.inputs if "past" in port.name]
    ids = np.array([[1, 4093, 198, 1780, 314, 260]])
    empty = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
    return empty | {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def step(path):
    model, feeds = onnx.load(path), prompt(path)
    logits, *caches = support.onnxruntime_run(model, feeds)
    for port, cache in zip(model.graph.output[1:], caches, strict=True):
        feeds[port.name.replace("present", "past_key_values")] = cache
    return feeds | {"input_ids": logits[:, -1:].argmax(2), "attention_mask": np.ones((1, 7), int)}


@pytest.mark.parametrize("feeds", [prompt, step])
def test_smollm_is_judged(smollm, feeds):
    assert_judged(smollm, feeds(smollm), "GroupQueryAttention")


def test_a_fault_in_one_group_query_attention_is_named(smollm):
    culprit = "/model/layers.7/attn/GroupQueryAttention"

    def backend(model, feeds):
        spoilt = copy.deepcopy(model)
        for node in (node for node in spoilt.graph.node if node.name == culprit):
            next(x for x in node.attribute if x.name == "scale").f *= 1.01
        return support.onnxruntime_run(spoilt, feeds)

    report = check(smollm, step(smollm), backend=backend)
    print(report)
    assert report.verdict == "violation" and report.node.name == culprit, report
