from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refgraph import GraphError
from refgraph.ir import dim_text as module
from refgraph.ir import dims
from refgraph.ir.dim_text import dim_text, parse_dim
from refgraph.onnx import GraphBuilder
from tests import doctests
from tests.builder.helpers import FLOAT, INT64, X, check, ints, start

EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "1", "2", "7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({}+{})",
                "({}-{})",
                "({}*{})",
                "({}//3-{})",
                "(-{}%4+{})",
                "max({},{})",
                "min({},{})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=60)
@given(EXPRESSIONS, st.integers(0, 9), st.integers(0, 9))
def test_an_expression_means_what_it_does_in_python(text, a, b):
    dim, sizes = parse_dim(text), {"a": a, "b": b}
    assert dims.substitute(dim, sizes) == eval(text, dict(sizes))
    assert dims.substitute(parse_dim(dim_text(dim)), sizes) == eval(text, dict(sizes))


@pytest.mark.parametrize("function", [parse_dim, dim_text])
def test_the_examples(function):
    imports = f">>> from {module.__name__} import dim_text, parse_dim\n\n"
    assert doctests.check(imports + function.__doc__, function.__name__)


@pytest.mark.parametrize(
    "text",
    ["", "a +", "a/2", "1.5", "True", "a.b", "f(a, b)", "print('x')", "a//0", "a**b", "9**9**9",
     "(9**60)**60", "-" * 500 + "a", "(" * 900 + "a" + ")" * 900, "a+" * 900 + "a", "a\0",
     "(a+b+c+d+e)**64"],
    ids=lambda text: ascii(text[:12]),
)  # fmt: skip
def test_what_is_not_an_expression(text):
    with pytest.raises(GraphError, match="not a dimension expression"):
        parse_dim(text)


def test_expressions_and_constraints():
    g = start(("a", 3))
    g.make_tensor_input("y", FLOAT, ("b", 3))
    assert g.get_shape(g.op.Concat("y", "x", axis=0)) == ("a+b", 3)
    assert g.get_shape(g.op.Add("x", "y")) == ("a^b", 3)
    assert g.constraints_ == {"a": {"b"}, "b": {"a"}}
    g.register_constraint_dimension("a", 4)
    assert g.constraints_["a"] == {"b", 4}
    assert g.parse_dimension_expression("2*a//2") == g.parse_dimension_expression("a")
    assert g.parse_dimension_expression("CeilToInt(a, 2) + b").evaluate({"a": 5, "b": 1}) == 4
    assert g.parse_dimension_expression("a + c", exc=False) is None
    with pytest.raises(GraphError, match=r"'c' .* not a registered"):
        g.parse_dimension_expression("a + c")
    assert g.verify_dynamic_shape((2, "d + c", None), add=False) == (2, "c+d", None)
    assert g.verify_dynamic_shape(("seq-len", "batch size")) == ("seq-len", "batch size")
    assert not g.has_dynamic_object("c")
    g.register_dynamic_objects_from_shape((2, "c*2"))
    g.register_dynamic_objects_from_dim("d+e")
    assert all(map(g.has_dynamic_object, "abcde"))


def test_values_as_shapes():
    g = start()
    shape = g.op.Shape("x")
    rows = g.op.Gather(shape, np.int64(0))
    assert (g.value_as_shape(shape), g.value_as_shape(rows)) == (("n", 3), "n")
    assert g.value_as_shape("x") is None
    assert g.get_is_dimension(rows) and g.get_is_dimension("n") and not g.get_is_dimension("x")
    given = g.make_tensor_input("s", INT64, (2,))
    g.set_value_shape(given, ("m", 3), equal_to=("m", "n"))
    assert g.get_shape(g.op.ConstantOfShape(given)) == ("m", 3) and g.constraints_["m"] == {"n"}
    with pytest.raises(GraphError, match="holds"):
        g.set_value_shape(shape, ("n", 4))


@pytest.mark.parametrize("opset", [13, 21])
def test_a_shape_from_results(opset):
    g = start(opset=opset)
    g.make_dynamic_object("k", "k", shape_as_input=True)
    count = g.op.Cast(g.op.Size("x"), to=6)
    wanted = (-1, "n", count, "3*n+k", "(n-k)//2", "max(n,k)", "n^1", "k%3")
    shape = g.make_shape_from_results(wanted)
    assert g.make_shape_from_results(wanted) == shape
    assert g.get_constant(g.make_shape_from_results((2, 3)), as_shape=True) == (2, 3)
    with pytest.raises(GraphError, match="dimension 'other'"):
        g.make_shape_from_results(("k+7", "other"))
    g.make_tensor_output(shape)
    check(g, ints(-1, 2, 6, 11, -2, 5, 2, 2), x=X, k=ints(5))


class SymInt:
    """Like PyTorch's, to which comparing or converting would add a guard."""

    def __init__(self, text):
        self.node = text

    def __str__(self):
        return self.node

    __eq__ = __hash__ = __int__ = __index__ = __bool__ = None


@pytest.mark.parametrize("by_name", [True, False])
def test_symbolic_ints_take_the_users_names(by_name):
    axes = {0: type("batch", (), {"min": 0})}
    g = GraphBuilder(21, dynamic_shapes={"x": axes} if by_name else (axes,))
    g.make_tensor_input("x", "torch.float32", (SymInt("s0"), SymInt("3")), False)
    g.make_tensor_input("y", FLOAT, (SymInt("2*s0"), g.WrapSym(SymInt("s1"))), False)
    assert (g.get_shape("x"), g.get_shape("y")) == (("batch", 3), ("2*batch", "s1"))
    assert isinstance(g.dynamic_objects["batch"], g.WrapSym)
    assert g.dynamic_objects_rev["s0"] == "batch"


def test_process(monkeypatch, capsys):
    monkeypatch.setenv("ONNX_BUILDER_PROGRESS", "1")
    g = start()
    nodes = [SimpleNamespace(name="y", meta={"val": X}), SimpleNamespace(name="z", meta={})]
    module = SimpleNamespace(graph=SimpleNamespace(nodes=nodes))
    interpreter = SimpleNamespace(run_node=lambda node: g.op.Neg("x", outputs=node.name))
    g.process(module, interpreter)
    assert g.has_name("z") and (g.get_type_known("y"), g.get_type_known("z")) == (FLOAT, None)
    assert "converting" in capsys.readouterr().out
    with pytest.raises(GraphError) as raised:
        g.process(module, interpreter)
    assert "traced node" in raised.value.__notes__[0]
