"""Naming the node at fault, and cutting the model down to it."""

import numpy as np
import onnx
import pytest

from refgraph.check import check, intermediates
from tests import support
from tests.check import planted
from tests.check.common import X, line_of_nodes

BODY = "[before] a = Neg(v)  [inner] b = Tanh(a)  [after] w = Sub(b, v)"
CALL = f"<local> f (v) => (w) {{ {BODY} }}"
LOOP = f"""[outer] y = Loop(n, "", v0) <body = b (int64 i, bool c, float[4,6] v)
    => (bool d, float[4,6] w) {{ d = Identity(c)  {BODY} }}>"""
HEAD = "g (float[4,6] x) => (float[4,6] y) <int64 n = {3}, bool go = {1}>"
NESTED = {
    "call": f"{HEAD} {{ v = Sin(x)  [outer] y = local.f(v) }} {CALL}",
    "branch": f"""{HEAD} {{ v = Sin(x)  [outer] y = If(go) <
        then_branch = t () => (float[4,6] w) {{ {BODY} }},
        else_branch = e () => (float[4,6] z) {{ z = Abs(v) }}> }}""",
    "loop": f"{HEAD} {{ v0 = Sin(x)  {LOOP} }}",
    "scan": f"""{HEAD} {{ v0 = Sin(x)  [outer] y = Scan(v0) <num_scan_inputs = 1,
        body = b (float[6] v) => (float[6] w) {{ {BODY} }}> }}""",
    "loop in a call": f"""{HEAD} {{ [outermost] y = local.f(x, n) }}
        <local> f (v0, n) => (y) {{ {LOOP} }}""",
}


def inner_nodes(nodes):
    for node in nodes:
        for attribute in node.attribute:
            yield from attribute.g.node
            yield from inner_nodes(attribute.g.node)


def spoiling_tanh(top_level=True, only_if=lambda model: True):
    def backend(model, feeds):
        called = [node for function in model.functions for node in function.node]
        nodes = [*called, *inner_nodes([*called, *model.graph.node])]
        for node in [*nodes, *(model.graph.node if top_level else ())]:
            if node.op_type == "Tanh" and only_if(model):
                node.op_type = "Softsign"
        return support.onnxruntime_run(model, feeds)

    return backend


def operators(report):
    return [node.op_type for node in onnx.load(report.reproducer / "model.onnx").graph.node]


@pytest.mark.long
@pytest.mark.parametrize("top_level", [True, False], ids=["anywhere", "only inside"])
@pytest.mark.parametrize("place", NESTED)
def test_a_node_is_found_inside_a_body(place, top_level, tmp_path):
    model = support.parse(NESTED[place])
    report = check(model, {"x": X}, backend=spoiling_tanh(top_level), out=tmp_path)
    assert (report.verdict, report.node.name) == ("violation", "inner")
    assert "'outer'" in report.node.inside[-1]
    assert len(report.node.inside) == 1 + (place == "loop in a call")
    assert (operators(report) == ["Tanh"]) == top_level
    again = check(report.reproducer / "model.onnx", backend=spoiling_tanh(top_level), quick=True)
    assert again.verdict == "violation"


@pytest.mark.parametrize("place", NESTED)
def test_the_nodes_inside_a_body_are_counted_once(place):
    report = check(support.parse(NESTED[place]), {"x": X}, backend=support.onnxruntime_run)
    assert report.verdict == "conforms"
    assert report.nodes_judged == report.nodes_total == 5 + ("loop" in place)


def is_fusable(model):
    """Whether it has Tanh(Neg(...)), and does not show the value between them."""
    graphs = [model.graph, *model.functions]
    shown = {getattr(port, "name", port) for graph in graphs for port in graph.output}
    nodes = [node for graph in graphs for node in graph.node]
    negated = {node.output[0] for node in nodes if node.op_type == "Neg"} - shown
    return any(node.op_type == "Tanh" and node.input[0] in negated for node in nodes)


def test_a_fusion_is_followed_into_a_function(tmp_path):
    backend = spoiling_tanh(only_if=is_fusable)
    report = check(support.parse(NESTED["call"]), {"x": X}, backend=backend, out=tmp_path)
    assert (report.node.name, report.node.together_with) == ("inner", ("before",))
    assert operators(report) == ["Neg", "Tanh"]


@pytest.mark.long
@pytest.mark.parametrize("style", planted.STYLES)
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_planted_fault_is_named_and_cut_down(fault, style):
    model, layer = planted.encoder(), (len(fault) + len(style)) % 3
    backend, name, pattern = planted.plant(model, planted.FAULTS[fault], style, layer)
    report = check(model, backend=backend)
    assert report.verdict == "violation"
    if style == "fused":
        assert {report.node.name, *report.node.together_with} == set(pattern)
    else:
        assert report.node.name == name and len(report.node.together_with) < 10


def test_a_fusion_too_slight_for_the_outputs_is_found_in_its_stage():
    model = planted.encoder()
    backend, name, _ = planted.plant(model, planted.FAULTS["epsilon"], "fused", 1)
    outputs_alone = check(model, backend=backend, quick=True)
    assert outputs_alone.verdict == "conforms"
    report = check(model, outputs_alone.feeds, backend=backend)
    assert (report.end_to_end, report.verdict) == ("conforms", "violation")
    assert name in report.node.together_with


def test_a_slight_fusion_that_takes_in_the_weights_is_found_too():
    model = planted.encoder()
    damper = next(one for one in model.graph.initializer if list(one.dims) == [64, 32])
    damper.raw_data = (np.frombuffer(damper.raw_data, np.float32) / 2**14).tobytes()
    backend, name, _ = planted.plant(model, planted.FAULTS["float16 matmul"], "fused", 0)
    report = check(model, backend=backend)
    assert (report.end_to_end, report.verdict) == ("conforms", "violation")
    assert name in report.node.together_with


def test_the_first_of_two_faults_is_named():
    text = "g (float[4,6] x) => (float[4,6] y) { [one] a = Tanh(x)  b = Exp(a)  y = Tanh(b) }"
    assert check(support.parse(text), backend=spoiling_tanh()).node.name == "one"


def test_a_value_that_is_only_shown_wrongly_blames_no_node():
    def backend(model, feeds):
        """In the whole model, it shows a copy of `b` that differs from the one that it uses."""
        names = [port.name for port in model.graph.output]
        results = dict(zip(names, support.onnxruntime_run(model, feeds), strict=True))
        if {"a", "b", "c"} <= results.keys():
            results["b"] = results["b"] + np.float32(0.01)
        return list(results.values())

    report = check(line_of_nodes(), backend=backend)
    assert (report.verdict, report.nodes_judged, report.nodes_total) == ("conforms", 2, 4)


def test_one_value_that_cannot_be_shown_costs_only_its_nodes():
    def backend(model, feeds):
        if any(port.name == "a" for port in model.graph.output):
            raise NotImplementedError
        return support.onnxruntime_run(model, feeds)

    report = check(line_of_nodes(), backend=backend)
    assert (report.verdict, report.nodes_judged, report.nodes_total) == ("conforms", 2, 4)


def test_a_large_model_is_shown_in_batches(monkeypatch):
    monkeypatch.setattr(intermediates, "BATCH_BYTES", 2 * X.nbytes)
    outputs = []

    def backend(model, feeds):
        outputs.append([port.name for port in model.graph.output])
        return support.onnxruntime_run(model, feeds)

    assert check(line_of_nodes(), {"x": X}, backend=backend).nodes_judged == 4
    assert outputs[-2:] == [["a", "b"], ["y", "b", "c"]]


def test_nodes_are_judged_after_a_random_or_an_undefined_one():
    text = """g (float[4,6] x) => (float[4,6] y) {
        r = RandomNormalLike(x)  s = Add(r, x)  [last] y = Tanh(s) }"""
    report = check(support.parse(text), backend=support.onnxruntime_run)
    assert (report.verdict, report.nodes_judged, report.nodes_total) == ("conforms", 2, 3)
    assert report.end_to_end == "inconclusive" and "random" in report.unjudged[0].reason
    assert check(support.parse(text), backend=spoiling_tanh()).node.name == "last"


def test_a_wrong_element_beside_an_undefined_one_is_found_inside_a_graph():
    text = """g (float[2] x) => (int32[2] y) { [cast] t = Cast<to=6>(x)  y = Neg(t) }"""

    def rounds(model, feeds):
        return support.onnxruntime_run(
            model, {k: np.rint(x).astype(x.dtype) for k, x in feeds.items()}
        )

    report = check(support.parse(text), {"x": np.array([np.inf, 2.75], np.float32)}, backend=rounds)
    assert (report.end_to_end, report.verdict) == ("inconclusive", "violation")
    assert (report.node.name, report.element.index) == ("cast", (1,))


def test_shapes_and_values_are_made_plain(tmp_path):
    model = planted.encoder()
    backend, *_ = planted.plant(model, planted.FAULTS["variance"], "name", 2)
    report = check(model, backend=backend, out=tmp_path)
    assert operators(report) == ["ReduceMean"] and report.reproducer_nodes == 1
    (x,) = np.load(report.reproducer / "inputs.npz").values()
    assert x.size == 1 and x == np.round(x.astype(float), 2).astype(np.float32)


def test_a_table_is_shrunk_with_its_indices(tmp_path):
    text = "g (float[500,3] x, int64[9] i) => (float[9,3] y) { y = Gather(x, i) }"

    def doubles(model, feeds):
        return [2 * x for x in support.onnxruntime_run(model, feeds)]

    report = check(support.parse(text), backend=doubles, out=tmp_path)
    assert [x.size for x in np.load(report.reproducer / "inputs.npz").values()] == [1, 1]
