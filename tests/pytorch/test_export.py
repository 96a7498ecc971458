"""An ONNX backend behind PyTorch's exporter, and which of the two is wrong."""

import onnx
import onnx.parser
import pytest
import torch
from torch import nn

import refgraph
from refgraph.torch import assert_conforms, check
from tests.pytorch.support import normal, script_of, still_fails


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = nn.Tanh()

    def forward(self, x):
        return self.squash(x * 2)


def test_a_right_export_conforms_with_what_it_writes_to():
    def step(state, x):
        state.add_(x)
        return {"y": state.tanh()}

    report = assert_conforms(step, (normal(3), normal(3, seed=1)), backend="onnxruntime")
    assert (report.nodes_judged, report.at_fault) == (3, None)


def test_the_nodes_around_a_pooling_with_default_dilation_are_judged():
    model = nn.Sequential(nn.MaxPool2d(2), nn.Tanh())
    pool = assert_conforms(model, (normal(1, 1, 4, 4),), backend="onnxruntime")
    assert pool.nodes_judged == 2


def runtime(tmp_path, change):
    (file := tmp_path / "runtime.py").write_text(
        "import onnxruntime\n"
        "def run(model, feeds):\n"
        "    for node in model.graph.node:\n"
        f"        {change}\n"
        "    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)\n"
    )
    return f"{file}:run"


def test_a_wrong_kernel_is_put_down_to_the_runtime(tmp_path, monkeypatch):
    backend = runtime(tmp_path, "node.op_type = node.op_type.replace('Tanh', 'Softsign')")
    report = check(Head(), (normal(4),), backend=backend, out=tmp_path)
    assert (report.verdict, report.at_fault, report.node.module) == (
        "violation",
        "runtime",
        "squash",
    )
    assert "exporter" not in str(report)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert still_fails(report)


def test_a_wrong_translation_is_put_down_to_the_exporter(tmp_path, monkeypatch):
    from onnxscript import opset18

    export, table = torch.onnx.export, {torch.ops.aten.tanh.default: lambda x: opset18.Softsign(x)}
    with monkeypatch.context() as patch:
        patch.setattr(
            torch.onnx, "export", lambda *a, **k: export(*a, **k, custom_translation_table=table)
        )
        report = check(Head(), (normal(4),), backend="onnxruntime", out=tmp_path)
        assert (report.verdict, report.at_fault, report.node.module) == (
            "violation",
            "exporter",
            "squash",
        )
        assert still_fails(report)
    assert not still_fails(report) and "refgraph" not in script_of(report)


def test_a_runtime_that_divides_an_overhanging_window_by_its_full_size(tmp_path):
    """ONNX's text allows that, so it is no fault of the runtime, but PyTorch means otherwise."""
    pool, x = nn.AvgPool2d(3, 2, 1, ceil_mode=True), normal(1, 1, 4, 4)
    assert_conforms(pool, (x,), backend="onnxruntime")
    change = "[a.ints.__setitem__(slice(2, 4), [2, 2]) for a in node.attribute if a.name == 'pads']"
    report = check(pool, (x,), backend=runtime(tmp_path, change))
    assert (report.verdict, report.at_fault) == ("violation", "exporter")
    assert [x.op_type for x in report.open_questions] == ["AveragePool"]


class Splice(nn.Module):
    def forward(self, x, mask, rows):
        return x.masked_scatter(mask[..., None], rows) * 2


SPLICE = """<ir_version: 10, opset_import: ["": 18], producer_name: "pytorch">
g (float[3, 2] a, bool[3] b, float[2, 2] c) => (float[3, 2] out)
<int64[1] last = {{-1}}, int64[1] zero = {{0}}, int64[2] shape = {{3, {width}}},
 float two = {{2}}> {{
  column = Unsqueeze(b, last)  mask = Expand(column, shape)
  places = NonZero(mask)  index = Transpose(places)  count = Shape<end = 1>(index)
  flat = Reshape(c, last)  taken = Slice(flat, zero, count)
  spliced = ScatterND(a, index, taken)  out = Mul(spliced, two)
}}"""


def test_an_export_that_does_not_broadcast_a_mask():
    args = normal(3, 2), torch.tensor([True, False, True]), normal(2, 2, seed=1)
    right, wrong = (onnx.parser.parse_model(SPLICE.format(width=width)) for width in (2, 1))
    assert_conforms(Splice(), args, against=right)
    report = check(Splice(), args, against=wrong)
    assert (report.verdict, report.at_fault) == ("violation", "exporter")
    report = refgraph.check.check(
        wrong, dict(zip("abc", args, strict=True)), outputs=[Splice()(*args)]
    )
    assert "its exporter may be at fault" in str(report)
    with pytest.raises(refgraph.InputError, match=r"has the inputs \['x'\], and the ONNX model"):
        check(Head(), (normal(2),), against=right)
