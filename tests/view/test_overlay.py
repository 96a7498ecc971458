import json

import numpy as np
import pytest
from onnx import numpy_helper

import refgraph
from refgraph.view import overlay
from tests import support
from tests.view.examples import X, by_name, from_pytorch, normed, scoped, with_chains

BRANCHES = """g (bool go, float[2] x) => (y) {
    [outer] a = Neg(x)
    [choice] y = If(go) <
        then_branch = yes () => (r) <float[2] a = {1, 2}> { [hidden] r = Abs(a) },
        else_branch = no () => (s) { [seen] s = Abs(a) }>
}"""


def test_the_static_view_has_no_run_in_it():
    found = overlay(scoped())
    nodes = by_name(found)
    assert found["segments"] == []
    assert [name for name, node in nodes.items() if node["static"]] == ["/block/Constant"]
    assert all(node[key] is None for node in nodes.values() for key in ("shapes", "break"))
    concat = nodes["/flatten/Concat"]
    assert {key: concat[key] for key in ("id", "position", "path", "reads", "attributes")} == {
        "id": 2,
        "position": 2,
        "path": ["flatten", "Concat"],
        "reads": [1],
        "attributes": {"axis": 0},
    }
    assert (concat["inputs"], concat["outputs"]) == (["rows", "rest"], ["target"])
    assert concat["literals"] == ["rest"]
    assert found["values"][nodes["last"]["results"][0]]["type"] == "float32[3*n, 5]"
    assert json.loads(json.dumps(found)) == found


def test_a_run_is_shown_as_the_engine_made_it():
    found = overlay(scoped(), inputs={"x": X})
    nodes = by_name(found)
    reason = nodes["/pick/NonZero"]["break"]["reason"]
    assert "NonZero" in reason and nodes["/pick/NonZero"]["break"]["after"] == 0
    assert found["segments"] == [
        {"start": 0, "stop": 9, "compiled": True, "reason": reason},
        {"start": 10, "stop": "end", "compiled": True, "reason": None},
    ]
    assert [node["segment"] for node in found["nodes"]] == [0] * 9 + [None, 1, 1]
    assert [node["static"] for node in found["nodes"][:4]] == [True, True, True, False]
    assert [node["placement"] for node in found["nodes"][:3]] == ["device", "host", "host"]
    assert nodes["/flatten/Reshape"]["literals"] == ["target"]
    assert nodes["/pick/NonZero"]["shapes"] == [{"shape": [2, int((X > 0).sum())], "type": "int64"}]
    product = nodes["/block/dense/MatMul"]
    assert product["fused"][:2] == ["MatMul /block/dense/MatMul", "Add /block/dense/Add"]
    assert (product["flops"], product["parameters"]) == (2 * 6 * 4 * 5, 20)
    assert product["seconds"] > 0 and product["id"] in nodes["/block/twice"]["kernel_nodes"]
    assert not any(node["fused"] for node in overlay(scoped(), {"x": X}, fuse=False)["nodes"])


def test_fusions_are_shown_without_a_run_unless_refused():
    norm, relu = overlay(normed())["nodes"]
    assert (norm["op_type"], norm["name"]) == ("LayerNormalization", "/norm/Div")
    assert norm["fused"][0] == "Div /norm/Div" and len(norm["fused"]) == 7
    assert relu["reads"] == [0]
    assert len(overlay(normed(), fuse=False)["nodes"]) == 8


def test_a_name_in_a_region_hides_the_outer_one():
    nodes = by_name(overlay(support.parse(BRANCHES)))
    assert (nodes["hidden"]["reads"], nodes["hidden"]["static"]) == ([], True)
    assert (nodes["seen"]["reads"], nodes["seen"]["static"]) == ([0], False)
    assert nodes["seen"]["path"] == ["choice", "else_branch", "seen"]
    assert nodes["seen"]["position"] is None
    assert sorted(nodes["choice"]["reads"]) == [2, 3]
    assert nodes["choice"]["attributes"] == {"then_branch": "yes", "else_branch": "no"}


def test_a_loops_input_hides_the_outer_name():
    text = """g (float[2] x) => (y) <int64 n = {3}> {
        [outer] a = Neg(x)
        [loop] y = Loop(n, "", a) <body = b (int64 i, bool go, float[2] a) => (more, next) {
            more = Identity(go)  [inner] next = Abs(a) }>
    }"""
    nodes = by_name(overlay(support.parse(text), inputs={"x": X[0, 0, :2]}))
    assert nodes["inner"]["reads"] == [] and 0 in nodes["loop"]["reads"]
    assert nodes["loop"]["placement"] == "control"
    assert nodes["inner"]["break"] == nodes["loop"]["break"] is not None


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (
            21,
            'y = Loop(n, "", s) <body = b (i, c, p) => (c, q) { q = Neg(p) }>',
            {"c": (None, "c"), "p": ("s", "q")},
        ),
        (
            21,
            "y = Scan(s, x) <num_scan_inputs = 1, body = b (p, e) => (q) { q = Add(p, e) }>",
            {"p": ("s", "q"), "e": ("x", None)},
        ),
        (
            8,
            'y = Scan("", s, x) <num_scan_inputs = 1, body = b (p, e) => (q) { q = Add(p, e) }>',
            {"p": ("s", "q"), "e": ("x", None)},
        ),
        (
            21,
            "l = SequenceConstruct(s)  y = SequenceMap(l) <body = b (e) => (q) { q = Neg(e) }>",
            {"e": ("l", None)},
        ),
    ],
)
def test_the_parameters_of_a_loop_have_their_sources(opset, node, expected):
    model = support.parse(f"g (int64 n, float[1] s, float[1,1] x) => (y) {{ {node} }}", opset=opset)
    values = overlay(model)["values"]
    names = {id: value["name"] for id, value in enumerate(values)}
    found = {x["name"]: (names.get(x["initial"]), names.get(x["next"])) for x in values}
    assert {name: ends for name, ends in found.items() if any(ends)} == expected


def test_flops_are_summed_over_iterations_whose_shapes_differ():
    model = support.parse("""g (float[2] x) => (y) <int64 n = {4}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?] a) => (go, next) {
            twice = Concat<axis = 0>(a, a)  [inner] next = Exp(twice) }> }""")
    inner = by_name(overlay(model, {"x": X[0, 0, :2]}))["inner"]
    assert (inner["runs"], inner["flops"]) == (4, 4 + 8 + 16 + 32)


def test_the_nodes_that_attention_absorbs_have_its_kernel():
    model = support.parse("""g (float[1,2,1,8] q, float[1,2,5,8] old, float[1,2,1,8] new) => (y)
        <float root = {2.83}> {
        k = Concat<axis = 2>(old, new)  turned = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, turned)  scaled = Div(scores, root)  p = Softmax(scaled)
        v = Concat<axis = 2>(new, old)  y = MatMul(p, v) }""")
    sizes = {"q": 1, "old": 5, "new": 1}
    nodes = by_name(overlay(model, {x: np.ones((1, 2, n, 8), "f") for x, n in sizes.items()}))
    last = nodes["y"]
    for name in ("turned", "scores", "scaled", "p"):
        assert (nodes[name]["kernel"], nodes[name]["timed_with"]) == ("kernel", [last["id"]])
    assert len(last["fused"]) == 5 and last["seconds"] > 0 and not nodes["k"]["timed_with"]


def test_a_product_absorbs_the_dequantisation_of_its_weights():
    model = support.parse("""g (float[3,2] x) => (y) <float scale = {0.5}> {
        w = DequantizeLinear(codes, scale)  same = Identity(x)  y = MatMul(same, w) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 4096), np.int8), "codes"))
    nodes = by_name(overlay(model, {"x": np.ones((3, 2), "f")}))
    assert (nodes["w"]["kernel"], nodes["w"]["timed_with"]) == ("matmul", [nodes["y"]["id"]])
    assert not nodes["same"]["timed_with"]


def test_each_call_of_a_pytorch_module_is_a_scope():
    found = overlay(from_pytorch())
    scopes = ["/".join(node["path"][:-1]) for node in found["nodes"]]
    assert scopes == ["layers.0/act", "layers.0/fc", "layers.0/fc", "layers.0/act_1", ""]
    assert found["nodes"][0]["source"] == "net.py:7" and "private" not in json.dumps(found)


def test_a_static_condition_breaks_nothing_and_the_other_branch_does_not_run():
    model, x, go = support.parse(BRANCHES), X[0, 0, :2], {"go": np.array(False)}
    assert by_name(overlay(model, {"x": x, **go}))["choice"]["break"]
    found = overlay(model, {"x": x}, static_inputs=go)
    nodes = by_name(found)
    assert len(found["segments"]) == 1 and nodes["seen"]["segment"] == 0
    assert [nodes["hidden"][key] for key in ("placement", "static", "shapes")] == [None] * 3


def test_static_inputs_fold_without_a_run_but_draws_do_not():
    model = support.parse("g (float[2] x) => (a, b) { a = Neg(x)  b = RandomNormalLike(a) }")
    a, b = overlay(model, static_inputs={"x": X[0, 0, :2]})["nodes"]
    assert (a["static"], a["placement"], b["static"], b["placement"]) == (
        *(True, "host"),
        *(False, "random"),
    )


def test_each_call_has_its_own_body_and_a_buffer_keeps_its_contents():
    total, x = np.zeros(4, np.float32), X[0, 0]
    found = overlay(with_chains(), inputs={"input0": total, "input1": x})
    adds = [node for node in found["nodes"] if node["op_type"] == "Add"]
    assert [add["path"][:2] for add in adds] == [["accumulate", "body"], ["accumulate_1", "body"]]
    assert "Mul" in [found["nodes"][id]["op_type"] for id in adds[1]["reads"]]
    assert all(add["shapes"] == [{"shape": [4], "type": "float32"}] for add in adds)
    assert not total.any()


def test_only_small_tensors_are_given_as_values():
    def attribute(size):
        model, _ = support.one_node("Constant", value=np.arange(size))
        return overlay(model)["nodes"][0]["attributes"]["value"]

    assert attribute(16) == list(range(16))
    assert attribute(17) == {"shape": [17], "type": "int64"}


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "flops"),
    [
        ("MatMul", [(7, 2, 3), (3, 5)], {}, 2 * 7 * 2 * 3 * 5),
        ("Gemm", [(3, 2), (3, 5)], {"transA": 1}, 2 * 2 * 3 * 5),
        ("Conv", [(1, 4, 9), (6, 2, 3)], {"group": 2}, 2 * 6 * 7 * 2 * 3),
        ("ConvTranspose", [(1, 4, 9), (4, 6, 3)], {}, 2 * 4 * 9 * 6 * 3),
        ("Attention", [(1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 4)], {}, 2 * 2 * 3 * 5 * (8 + 4)),
        ("RNN", [(7, 2, 3), (1, 5, 3), (1, 5, 5)], {"hidden_size": 5}, 2 * 7 * 2 * (15 + 25)),
        ("Add", [(4, 1), (5,)], {}, 20),
        ("ReduceSum", [(4, 5)], {}, 20),
        ("Transpose", [(4, 5)], {}, 0),
    ],
)
def test_flops(op, shapes, attributes, flops):
    model, _ = support.one_node(op, *(np.ones(x, np.float32) for x in shapes), **attributes)
    assert overlay(model)["nodes"][0]["flops"] == flops


@pytest.mark.parametrize("op", ["local.Strange", "Strange", "MatMul"])
def test_an_unknown_operator_or_an_invalid_node_is_shown_with_a_warning(op):
    model = support.parse(f"g (float[2] x) => (float[7] y) {{ a = Neg(x)  y = {op}(a) }}")
    with pytest.warns(refgraph.RefgraphWarning, match=op.removeprefix("local.")):
        found = overlay(model)
    assert [x["type"] for x in found["values"]] == ["float32[2]", "float32[2]", "float32[7]"]
    assert found["nodes"][1]["reads"] == [0]


def test_calls_that_unfold_without_end_are_refused():
    twice = "<local> f{0} (x) => (y) {{ a = local.f{1}(x)  y = local.f{1}(a) }}"
    functions = [twice.format(i, i + 1) for i in range(30)] + ["<local> f30 (x) => (y) {y=Neg(x)}"]
    model = support.parse("g (float x) => (y) { y = local.f0(x) }" + " ".join(functions))
    with pytest.raises(refgraph.LimitError, match="1,000,000 nodes"):
        overlay(model)


@pytest.mark.parametrize("last", ["Neg", "local.unknown"])
def test_a_small_file_is_not_unfolded_to_a_large_graph(last):
    twice = "<local> f{0} (x) => (y) {{ a = local.f{1}(x)  y = local.f{1}(a) }}"
    functions = [twice.format(i, i + 1) for i in range(17)] + [
        f"<local> f17 (x) => (y) {{y={last}(x)}}"
    ]
    model = support.parse("g (float x) => (y) { y = local.f0(x) }" + " ".join(functions))
    with pytest.raises(refgraph.LimitError, match="5,000 nodes"):
        overlay(model)


def test_shapes_and_axes_are_shown_with_the_integers_that_they_come_from():
    model = support.parse("""g (float[n,6] x) => (y)
        <int64[1] first = {0}, int64[2] rest = {2, 3}> {
        s = Shape(x)  n = Gather(s, first)  to = Concat<axis = 0>(n, rest)  r = Reshape(x, to)
        axes = Constant<value_ints = [1]>()  y = ReduceSum(r, axes) }""")
    found = overlay(model, fuse=False)
    shown = {value["name"] for value in found["values"] if value["contents"]}
    assert shown == {"first", "rest", "s", "n", "to", "axes"}
    assert found["nodes"][4]["attributes"] == {"value_ints": [1]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input": {}}, TypeError, "input"),
        ({"compile": {"fuze": False}}, TypeError, "fuze"),
        ({"inputs": {"x": X}, "compile": {"fuze": False}}, TypeError, "fuze"),
        ({"inputs": {"x": X}, "compile": {"engine": "reference"}}, refgraph.InputError, "no plan"),
        ({"inputs": {}}, refgraph.InputError, "'x'.* is missing"),
        ({"inputs": [X]}, refgraph.InputError, "by name"),
        ({"static_inputs": {"z": X}}, refgraph.InputError, "'z'"),
        ({"static_inputs": {"x": X[0]}}, refgraph.InputError, "'x'"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        overlay(scoped(), **options)
