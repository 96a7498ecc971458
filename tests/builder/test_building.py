import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from refgraph import GraphError, InputError, RefgraphWarning
from refgraph.onnx import GraphBuilder, OptimizationOptions, from_proto, to_proto
from refgraph.semantics.verify import Verifier
from tests import support
from tests.builder.helpers import FLOAT, INT64, X, check, ints, ops, start


def test_a_linear_layer():
    g, w = start(ir_version=9), np.arange(12, dtype=np.float32).reshape(3, 4)
    y = g.op.Relu(g.op.Add(g.op.MatMul("x", w), np.float32(1)), outputs=["y"], name="last")
    assert (y, g.get_type(y), g.get_shape(y), g.rank(y)) == ("y", FLOAT, ("n", 4), 2)
    assert g.has_shape(y) and not g.has_shape(y, full=True)
    assert g.make_tensor_output(y, indexed=False) == "y"
    assert g.io_names()[-1] == ([g.nodes[1].output[0]], ["y"])
    assert (g.input_names, g.opsets, g.main_opset) == (["x"], {"": 21}, 21)
    assert g.to_onnx().ir_version == 9
    check(g, np.maximum(X @ w + 1, 0))


def test_importing_the_package_does_not_import_the_builder():
    code = "import sys, refgraph.onnx; assert 'refgraph.onnx.builder' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_axes_suit_the_opset(opset):
    g = start(opset=opset)
    total = g.op.ReduceSumAnyOpset("x", ints(1), keepdims=0)
    most = g.op.ReduceMaxAnyOpset(
        g.op.UnsqueezeAnyOpset(total, [0]), g.make_initializer("", ints(1))
    )
    g.make_tensor_output(g.op.SqueezeAnyOpset(most, axes=0))
    check(g, X.sum(1).max(keepdims=True))


def test_the_number_of_outputs():
    g = start()
    assert len(g.op.TopK("x", ints(2))) == len(g.op.Dropout("x")) == 2
    assert len(g.op.Split("x", axis=1, num_outputs=3)) == 3
    assert [g.get_shape(x) for x in g.op.Split("x", ints(1, 2), axis=1)] == [("n", 1), ("n", 2)]
    assert len(start(opset=13).op.Split("x", axis=1, num_outputs=3)) == 3
    assert g.get_shape(g.op.Clip("x", None, np.float32(1))) == ("n", 3)


def test_attributes_in_every_form():
    g = start()
    y = g.make_node("LeakyRelu", "x", alpha=2)
    y = g.make_node("Transpose", [y], None, attributes=[helper.make_attribute("perm", [1, 0])])
    g.make_tensor_output(g.op.Cast(y, to=np.float64))
    assert g.get_shape(g.op.Transpose("x", perm=ints(1, 0))) == (3, "n")
    assert g.get_attribute(g.nodes[0], "alpha").f == 2
    assert g.get_attribute(g.nodes[0], "beta", exc=False) is None
    assert g.get_attributes_with_default(g.nodes[0], alpha=1, b=3, c=None) == {"alpha": 2, "b": 3}
    check(g, np.where(X < 0, 2 * X, X).T.astype(np.float64))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.op.Add("x", "xx"), "'xx' is not defined; did you mean 'x'"),
        (lambda g: g.op.Add("x", ints(1)), r"Add.*x: float32\[n, 3\].*int64"),
        (lambda g: g.op.Add("x", np.ones(2, np.float32)), r"Add\.C1"),
        (lambda g: g.op.Add("x", 1.0), "np.array"),
        (lambda g: g.op.Rleu("x"), "did you mean Relu"),
        (lambda g: g.op.Relu("x", outputs="x"), "defined twice"),
        (lambda g: g.op.Relu("x", axis=1), "no attribute 'axis'"),
        (lambda g: g.op.Relu("x", axis={}), "attribute 'axis' cannot be"),
        (lambda g: g.op.Relu("x", name=3), "are strings"),
        (lambda g: g.op.Concat("x"), "'axis' is missing"),
        (lambda g: g.op.ReluAnyOpset("x"), "only reductions"),
        (lambda g: g.make_node("Relu", [X]), "are names"),
        (lambda g: g.make_node("Relu", "x", insert_position=5), "insert_position"),
        (lambda g: g.make_tensor_input("x", FLOAT, (1,)), "defined twice"),
        (lambda g: g.make_tensor_input("y", None, (1,)), "needs a type"),
        (lambda g: g.make_tensor_input("y", 999, (1,)), "999"),
        (lambda g: g.make_tensor_input("y", FLOAT, (-1,)), "negative"),
        (lambda g: g.make_tensor_input("y", FLOAT, ("n+",)), "not a dimension expression"),
        (lambda g: g.make_tensor_input("y", FLOAT, 3), "tuple of dimensions"),
        (lambda g: g.make_tensor_output("y"), "not defined"),
        (lambda g: g.make_tensor_output("x", INT64), "is float32"),
        (lambda g: g.make_tensor_output("x", FLOAT, ("n", 4)), r"not float32\[n, 4\]"),
        (lambda g: g.make_initializer("w", object(), msg="of layer 2"), "of layer 2"),
        (lambda g: g.add_initializer("w", ints()), "allow_empty"),
        (lambda g: g.add_initializer("w", ints(1), existing=True), "existing"),
        (lambda g: g.add_domain("", 18), "has version 21"),
        (lambda g: g.to_onnx(), "no output"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(call, message):
    g = start()
    before = g.get_debug_msg()
    with pytest.raises(GraphError, match=message):
        call(g)
    assert g.get_debug_msg() == before


def test_bad_starts_and_queries():
    with pytest.raises(InputError, match="not str"):
        GraphBuilder("model.onnx")
    with pytest.raises(GraphError, match="newest opset"):
        GraphBuilder(99)
    with pytest.raises(InputError, match="no opset"):
        start().get_opset("other")
    with pytest.raises(InputError, match="not a constant"):
        start().get_constant("x")


def test_input_names_rename_the_inputs():
    g = start(input_names=["image"])
    g.make_tensor_output(g.op.Neg("x"))
    check(g, -X, image=X)


def test_a_foreign_operator_has_the_types_that_the_user_gives():
    g = start()
    y = g.anyop.Inverse(g.op.Identity(g.op.MatMul(X.T, "x")), domain="com.microsoft")
    assert not g.has_type(y) and not g.has_rank(y) and g.get_opset("com.microsoft") == 1
    assert g.get_type(g.op.Shape(y)) == INT64 and g.get_type(g.op.Cast(y, to=6)) == 6
    assert g.get_type(g.op.Add(y, np.float32(1))) == FLOAT and not g.has_type(g.op.Relu(y))
    with pytest.raises(GraphError, match="give its elem_type"):
        g.make_tensor_output(y)
    g.set_rank(y, 2)
    assert g.has_rank(y) and not g.has_shape(y)
    g.set_shape(y, (3, 3))
    assert g.get_shape(g.op.Relu(y)) == (3, 3)
    g.set_type(y, FLOAT)
    g.make_tensor_output(g.op.Shape(g.op.Identity(y)))
    check(g, ints(3, 3), reference=False)
    assert g.remove_unused() > 0 and g.remove_identity_nodes()[1] == 0


def test_setting_what_is_known_checks_it():
    g = start()
    assert g.set_type("x", FLOAT) and not g.set_type("x", INT64, exc=False)
    with pytest.raises(GraphError, match="not int64"):
        g.set_type("x", INT64)
    with pytest.raises(GraphError):
        g.set_rank("x", 3)
    with pytest.raises(GraphError):
        g.set_shape("x", ("n", 4), exc=True)
    with pytest.warns(RefgraphWarning, match="cannot have shape"):
        g.set_shape("x", ("n", 4))
    g.set_shape("x", (2, 3))
    assert g.get_shape("x") == ("n", 3) and g.constraints_ == {"n": {2}}
    g.set_shape("x", (2, 3), set_if_more_precise=True)
    g.set_type_shape_or_rank("later", "x")
    assert g.get_shape("later") == (2, 3) and not g.has_name("later")
    with pytest.raises(GraphError, match="is declared"):
        g.op.Transpose("x", outputs="later")
    assert g.elem_size(TensorProto.BFLOAT16) == 2


def test_sequences():
    g = start()
    g.make_tensor_sequence_input("s", FLOAT, (3,))
    pair = g.op.SequenceConstruct("x", g.op.SequenceAt("s", np.int64(0)))
    assert g.is_sequence(pair) and g.get_sequence("s")["unknown"] and not g.is_sequence("x")
    expected = {"dtype": FLOAT, "shapes": (("n", 3), (3,)), "ranks": (2, 1), "unknown": False}
    assert g.get_sequence(pair) == expected
    g.make_tensor_output(g.op.SequenceAt(pair, np.int64(1)))
    check(g, X[0], x=X, s=[X[0]])
    made = g.op.Mine("x", domain="custom")
    g.set_sequence(made, FLOAT, shapes=(("n", 3), (3,)))
    assert g.get_sequence(made) == expected
    assert g.get_shape(g.op.SequenceAt(made, np.int64(0))) == ("n", 3)


def test_branches_built_by_other_builders():
    g = start()
    g.make_tensor_input("c", TensorProto.BOOL, ())
    y = g.op.Neg("x")

    def branch(op):
        inner = g.empty_copy()
        inner.set_name("x")
        inner.set_type("x", FLOAT)
        inner.make_tensor_output(inner.make_node(op, inner.op.Neg("x")))
        return inner.to_onnx().graph

    g.make_tensor_output([g.op.If("c", then_branch=branch("Abs"), else_branch=branch("Relu")), y])
    check(g, [np.maximum(-X, 0), -X], x=X, c=np.array(False))


def test_initializers():
    g = start()
    assert g.make_initializer("", ints(1, 2)) == g.make_initializer("", ints(1, 2))
    assert g.make_initializer("same", ints(1, 2)) == "same" and len(g.initializers_dict) == 1
    assert g.make_initializer("", X) != g.make_initializer("", X)
    assert g.make_initializer("x", X) != "x" and g.make_key(X) is None
    assert g.make_key((1, "n")) == g.make_key([1, "n"]) != g.make_key(ints(1))
    w = g.make_initializer("w", onnx.numpy_helper.from_array(X), parameter_name="layer.weight")
    g.add_initializer("b", [1, 2, 3], itype=FLOAT, shape=(1, 3))
    assert g.get_initializer_size(w) == 24
    y = g.op.Mul(w, "b")
    assert g.get_constant(y, computed_value=True)[0, 2] == 0
    g.add_initializer(w, X + 1, existing=True)
    assert g.get_constant(y, computed_value=True)[0, 2] == 3
    g.make_tensor_output(g.op.Add("x", y))
    assert {one.name for one in g.to_onnx().graph.initializer} == {"layer.weight", "b"}
    check(g, X + (X + 1) * np.float32([1, 2, 3]))
    g.remove_unused()
    assert g.move_initializers_to_constant(True, threshold=20) == 1
    assert g.move_initializers_to_constant(True) == 1 and g.has_name("layer.weight")
    check(g, X + (X + 1) * np.float32([1, 2, 3]))


def test_constants():
    g = start((2, 3))
    total = g.op.Exp(g.op.Add(X, X))
    assert g.is_constant(total) and g.get_constant(total).op_type == "Exp"
    value, feeds = g.compute_constant(total)
    np.testing.assert_allclose(value, np.exp(2 * X), rtol=1e-6)
    np.testing.assert_array_equal(*feeds.values(), 2 * X)
    assert g.get_constant(g.op.Shape("x"), as_shape=True) == (2, 3)
    assert not g.is_constant(g.op.RandomUniformLike(total))
    assert not g.update_node_constant(g.nodes[-1].output[0], g.nodes[-1])
    assert g.update_node_constant(total, g.nodes[1])
    assert g.get_constant("x", exc=False) is None
    huge = g.op.ConstantOfShape(ints(10**6, 10**6))
    assert g.is_constant(huge) and g.compute_constant(huge, exc=False) == (None, None)
    for old in (start(opset=11), start()):
        old.op.ReduceSumAnyOpset("x", [1])
        assert old.is_constant_or_attribute(old.nodes[0], 1, "axes")
        assert old.get_constant_or_attribute(old.nodes[0], 1, "axes").tolist() == [1]


def test_a_long_line_of_constants():
    g, y = start(), np.float32(0)
    one = g.make_initializer("one", np.float32(1))
    for _ in range(1500):
        y = g.op.Add(y, one)
    assert g.get_constant(y, computed_value=True) == 1500


def test_equal_constant_nodes_are_fused_by_bits():
    g = start()
    first, second, _ = (g.op.Constant(value=np.float32(x)) for x in (0.0, 0.0, -0.0))
    assert ops(g) == ["Constant", "Identity", "Constant"] and g.constants_alias_ == {second: first}
    assert (
        g.is_exact_same_constant(g.nodes[0]) is g.constants_node_[g.add_constant_node(g.nodes[0])]
    )
    assert g.op.Constant(value=np.zeros(1024, np.float32)) in g.initializers_dict
    g = start(optimization_options=OptimizationOptions(constant_fusing=False))
    assert g.op.Constant(value_int=1) != g.op.Constant(value_int=1) and ops(g) == ["Constant"] * 2


def test_building_types_each_node_once(monkeypatch):
    steps, step = [], Verifier.step
    monkeypatch.setattr(Verifier, "step", lambda *args: steps.append(step(*args)))
    g, y = start(), "x"
    for _ in range(200):
        y = g.op.Add(y, np.float32(1), name="add")
    assert len(steps) == len({node.name for node in g.nodes}) == 200


MODEL = """g (float[n, 3] x, float[3] w) => (float[n, 3] y)
<float[3] w = {1, 2, 3}, float[k, 3] b> {
  a = Identity(x)  b = Mul(a, w)  unused = Neg(b)
  one = Constant<value = float {1}>()  two = Add(one, one)  y = Add(b, two)
}"""


def test_from_a_model():
    model = support.parse(MODEL)
    g = GraphBuilder(model)
    assert g.to_onnx(optimize=False) == to_proto(from_proto(model))
    assert g.get_shape("b") == ("n", 3) and [one.name for one in g.value_info][-1] == "b"
    assert not g.is_constant("w") and g.is_constant("two")
    hints = GraphBuilder(model, infer_shapes="new").to_onnx(optimize=False).graph.value_info
    assert {x.name: x.type.tensor_type.shape.dim for x in hints}["b"][0].dim_param == "n"
    assert g.constant_folding(convert_into_initializer=False) == 0
    assert g.constants_computed_["two"] == 2
    assert g.remove_identity_nodes() == (1, 0) and g.remove_unused() == 1
    assert g.constant_folding() == 2 and ops(g) == ["Mul", "Add"]
    check(g, X * np.float32([1, 2, 3]) + 2)
    g.select_outputs(["b"])
    assert "optimization" in {entry["pattern"] for entry in g.optimize()} and ops(g) == ["Mul"]
    check(g, X * np.float32([1, 2, 3]))


def test_patterns_and_marked_nodes():
    g = start()
    g.make_node("Identity", "x", "kept", do_not_remove=True)
    g.op.Identity("x", name="_DONOTREMOVE_too")
    g.make_tensor_output(g.op.Neg(g.op.Transpose(g.op.Transpose("kept", perm=[1, 0]), perm=[1, 0])))
    assert list(map(g.do_not_remove, g.nodes)) == [True, True, False, False, False]
    model, report = g.to_onnx(return_optimize_report=True)
    assert sorted(ops(model.graph)) == ["Identity", "Identity", "Neg"] and len(g.nodes) == 5
    assert report and g.optimize_with_patterns() and len(g.nodes) == 3
    check(g, -X)


def test_inserting_and_removing_nodes():
    g = start()
    g.make_tensor_output(g.op.Relu(g.op.Neg("x", outputs="a")))
    g.op.Abs("x", insert_position="HEAD")
    with pytest.raises(GraphError, match="before 'a' is made"):
        g.op.Abs("a", insert_position=1)
    with pytest.raises(GraphError, match=r"my pass.*'a' is not defined"):
        g.insert_and_remove_nodes(None, [], [1], debug="my pass")
    new = [helper.make_node("Add", ["b", "b"], ["a"]), helper.make_node("Abs", ["x"], ["b"])]
    assert [node.op_type for node in g.insert_and_remove_nodes(None, new, [0, 1])] == ["Abs", "Neg"]
    assert ops(g) == ["Abs", "Add", "Relu"]
    check(g, 2 * abs(X))


@pytest.mark.parametrize("switch", ["ONNXSTOP", "ONNXSTOPSHAPE", "ONNXSTOPTYPE", "ONNXSTOPOUTPUT"])
def test_stopping_at_a_result(switch, monkeypatch):
    monkeypatch.setenv(switch, "y")
    g = start()
    g.op.Neg("x", outputs="z")
    with pytest.raises(GraphError, match=f"stopped by {switch}=y"):
        g.make_tensor_output(g.op.Neg("x", outputs="y"))


def test_other_debugging_aids(monkeypatch, capsys):
    monkeypatch.setenv("NULLSHAPE", "1")
    monkeypatch.setenv("ONNXCST", "1")
    g = start(raise_list={"Neg", "bad"}, signature="f(x)", args=[X])
    with pytest.raises(GraphError, match="NULLSHAPE"):
        g.op.Slice("x", ints(0), ints(0), ints(1))
    with pytest.raises(GraphError, match="raise_list"):
        g.op.Neg("x")
    with pytest.raises(GraphError, match="raise_list"):
        g.op.Abs("x", outputs="bad")
    g.compute_constant(g.op.Abs(X, outputs="c"))
    assert "constant c is" in capsys.readouterr().out
    g.op.Abs("x")
    g.add_stat("aten", "abs")
    g.register_users("c", ["somebody"])
    message = g.get_debug_msg(limit=1)
    for part in ("c: float32[2, 3] = Abs(", "... and 1 more", "{'abs': 1}", "somebody", "f(x)"):
        assert part in message


def test_a_single_pass_leaves_the_rest_of_an_unfinished_graph():
    g = start()
    three = g.op.Add(np.float32(1), np.float32(2))
    positive = g.op.Relu("x")
    g.op.Identity(positive)
    assert g.constant_folding() == 1 and g.initializers_dict[three] == 3
    assert g.remove_identity_nodes() == (1, 0) and ops(g) == ["Relu"]
    g.make_tensor_output(g.op.MatMul(g.op.Mul(positive, three), np.ones((3, 400), np.float32)))
    assert g.remove_unused() == 0 and g.move_initializers_to_constant() == 2
    assert g.remove_unused() == 0 and g.remove_identity_nodes() == (0, 0)
    check(g, 3 * np.maximum(X, 0) @ np.ones((3, 400), np.float32))


def test_variables_that_steer_the_patterns(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("DROPPATTERN", "CastPattern,NotNot")
    monkeypatch.setenv("DUMPPATTERNS", str(tmp_path))
    monkeypatch.setenv("LOG_PATTERN_OPTIMIZE", "10")
    g = start()
    g.make_tensor_output(g.op.Cast(g.op.Transpose("x", perm=[0, 1]), to=FLOAT))
    assert ops(g.to_onnx().graph) == ["Cast"]
    assert (tmp_path / "0001_Identity.txt").exists()
    assert "rewrite 1: Identity" in capsys.readouterr().out
