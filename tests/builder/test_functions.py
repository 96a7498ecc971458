import numpy as np
import onnx
import pytest

from refgraph import GraphError, InputError
from refgraph.onnx import FunctionOptions, GraphBuilder
from tests import support
from tests.builder.helpers import FLOAT, X, check, ops, start

W = np.arange(9, dtype=np.float32).reshape(3, 3)
B = np.float32([1, 2, 3])


def linear(last="Add", opset=21):
    f = GraphBuilder(opset, as_function=True)
    f.make_tensor_input("X", None, None, False)
    product = f.op.Identity(f.op.MatMul("X", f.make_initializer("weights", W)))
    f.make_node(last, [product, f.make_initializer("bias", B)], "Y")
    f.make_tensor_output("Y", indexed=False)
    return f


def calling(inner):
    f = GraphBuilder(21, as_function=True)
    f.make_tensor_input("X", None, None, False)
    options = FunctionOptions(name="Inner", domain="custom")
    f.make_tensor_output(f.op.Neg(f.make_nodes(inner, ["X"], ["t"], function_options=options)))
    return f


def test_export_as_a_function():
    proto = linear().to_onnx(function_options=FunctionOptions(name="Linear", domain="mine"))
    onnx.checker.check_function(proto)
    assert ops(proto) == ["Constant", "Constant", "MatMul", "Add"] and proto.input == ["X"]
    g = start()
    assert g.add_function(proto) == ("mine", "Linear")
    y = g.op.Linear("x", domain="mine")
    assert g.get_shape(y) == ("n", 3) and g.get_local_function_outputs("Linear", "mine") == ["Y"]
    g.make_tensor_output(y)
    check(g, X @ W + B)
    again = GraphBuilder(proto).to_onnx(optimize=False)
    assert (again.domain, again.name, ops(again)) == ("mine", "Linear", ops(proto))
    with pytest.raises(InputError, match="needs a name"):
        FunctionOptions(export_as_function=True)


def test_export_with_initializers_as_inputs():
    options = FunctionOptions(
        name="F", return_initializer=True, move_initializer_to_constant=True, external_threshold=20
    )
    result = linear().to_onnx(function_options=options)
    assert result["proto"].input == ["X", "weights"] and result["proto"].domain == "local_function"
    assert result["initializers_name"] == ["weights"] == list(result["initializers_dict"])
    assert result["initializers_renaming"] == {"weights": "weights"}
    nested = calling(linear()).to_onnx(function_options=options)
    assert [one.name for one in nested["functions"]] == ["Inner"]
    assert not calling(linear()).to_onnx(function_options=options, inline=True)["functions"]


def test_merging_and_renaming():
    g = start()
    options = FunctionOptions(name="F", return_initializer=True, merge_allowed=True)
    first, key = g.make_local_function(linear(), options)
    second, same = g.make_local_function(linear(), options)
    assert first == ["weights", "bias"] and not set(first) & set(second)
    assert key == same == ("local_function", "F") and g.has_local_function("F")
    with pytest.raises(GraphError, match="already exists"):
        g.make_local_function(linear("Sub"), options)
    assert len(g.initializers_dict) == 4
    options.rename_allowed = True
    y = g.make_nodes(linear("Sub"), ["x"], ["y"], function_options=options)
    z = g.make_nodes(linear("Sub"), [y], ["z"], function_options=options)
    assert ops(g) == ["F__v2"] * 2 and len(g.functions) == 2
    g.make_tensor_output(g.op.F(z, *first, domain=key[0]))
    expected = ((X @ W - B) @ W - B) @ W + B
    check(g, expected)
    assert g.inline_functions() == 3 and not g.functions
    check(g, expected)


def test_nested_functions_whose_names_clash():
    g, options = start(), FunctionOptions(name="Outer", rename_allowed=True, merge_allowed=True)
    for last in ("Add", "Sub"):
        g.make_tensor_output(g.make_nodes(calling(linear(last)), ["x"], [last], "", options))
    assert [name for _, name in g.functions] == ["Inner", "Outer", "Inner__v2", "Outer__v2"]
    check(g, [-(X @ W + B), -(X @ W - B)])
    outer = g.get_local_function("Outer")
    renaming = {("custom", "Inner"): ("custom", "Inner__v2")}
    copy = g.rename_in_local_functions(renaming, [("local_function", "Outer")], outer)
    assert (ops(copy), ops(outer)) == (["Inner__v2", "Neg"], ["Inner", "Neg"])
    check(g, [-(X @ W - B)] * 2)


def test_copying_nodes():
    g, f = start(), calling(linear())
    y = g.make_nodes(linear(), ["x"], ["y"], prefix="a_", optimize=True)
    g.make_tensor_output(g.make_nodes(f, [g.make_nodes(f, [y], ["z"])], ["out"]))
    assert g.has_name("a_weights") and g.get_shape("out") == ("n", 3)
    check(g, -(-((X @ W + B) @ W + B) @ W + B))


def test_a_copy_that_fails_changes_nothing():
    g = start(("n", 4))
    before = g.get_debug_msg()
    with pytest.raises(GraphError, match="MatMul"):
        g.make_nodes(linear(), ["x"], ["y"])
    with pytest.raises(GraphError, match="MatMul"):
        g.make_nodes(linear(), ["x"], ["y"], function_options=FunctionOptions(name="F"))
    with pytest.raises(GraphError, match="1 input"):
        g.make_nodes(linear(), [], ["y"])
    with pytest.raises(GraphError, match="differs in opset 21"):
        g.make_nodes(linear(opset=11), ["x"], ["y"])
    assert g.get_debug_msg() == before


@pytest.mark.parametrize("options", [None, FunctionOptions(name="F")])
def test_outputs_that_are_inputs_or_repeated(options):
    g, f = start(), start()
    y = f.op.Neg("x")
    f.make_tensor_output(["x", y, y])
    g.make_tensor_output(g.make_nodes(f, ["x"], ["a", "b", "c"], function_options=options))
    check(g, [X, -X, -X])


def test_a_function_with_an_attribute_and_a_foreign_operator():
    model = support.parse("""g (float x) => (float y) { y = local.F(x) }
    <domain: "local", opset_import: ["" : 21, "com.microsoft" : 1]>
    F <slope> (a) => (c) {
      b = LeakyRelu<alpha: float = @slope>(a)  c = com.microsoft.Inverse(b)
    }""")
    proto = GraphBuilder(model.functions[0]).to_onnx()
    assert proto.attribute == ["slope"]
    g = start((1, 1))
    g.add_function(proto)
    g.make_tensor_output(g.op.F("x", slope=0.5, domain="local"), FLOAT, (1, 1))
    check(g, np.float32([[-0.5]]), reference=False, x=np.float32([[-4]]))
    assert g.inline_functions() == 1 and g.get_attribute(g.nodes[0], "alpha").f == 0.5
