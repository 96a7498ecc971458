"""What counts as a difference between two models."""

import pytest

from refgraph.view import as_graph
from tests import support

BEFORE = """g (float[2,2] a, float[2,2] b) => (y) <int64[1] axes = {0}, float[2] w = {7101, 2}> {
    [copy] c = Identity(a)  [sub] d = Sub(c, b)  [mul] e = Mul(d, w)  [elu] f = Elu(e)
    [soft] s = Softmax(f)  [sum] y = ReduceSum(s, axes) }"""


def changes(after, opset=21):
    view = as_graph(support.parse(BEFORE), against=support.parse(after, opset=opset))
    assert "7101" not in view.html()
    changed = (box for box in view._scenes[-1]["boxes"] if "changed" in box["classes"])
    return {box["name"]: box["facts"][0] for box in changed} | dict(view._differences)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Elu(e)", "Elu<alpha = 1.0>(e)", {}),
        ("Elu(e)", "Elu<alpha = 2.0>(e)", {"elu": ("alpha", "not set → 2")}),
        ("Elu(e)", "Relu(e)", {"elu": ("was", "Elu")}),
        ("Elu(e)", "Elu(d)", {"elu": ("input 1", "e → d")}),
        ("Sub(c, b)", "Sub(b, c)", {"sub": ("input 1", "c → b")}),
        ("Mul(d, w)", "Mul(w, d)", {"mul": ("input 1", "d → w")}),
        ("{7101, 2}", "{7101, 3}", {"mul": ("input 2", "w, with other values")}),
        ("{0}", "{-2}", {"sum": ("input 2", "axes = [0] → axes = [-2]")}),
        ("[copy] c = Identity(a)  [sub] d = Sub(c, b)", "[sub] d = Sub(a, b)", {}),
        ("f = Elu(e)\n    [soft] s = Softmax(f)", "z = Elu(e)  [soft] s = Softmax(z)", {}),
        (
            "[sum] y = ReduceSum(s, axes)",
            "k = Constant<value = int64[1] {0}>()  [sum] y = ReduceSum(s, k)",
            {},
        ),
        ("float[2,2] b", "float[2] b", {"input b": "float32[2, 2] → float32[2]"}),
        ("(y)", "(y, s)", {"output s": "new"}),
    ],
)
def test_a_change(old, new, expected):
    assert old in BEFORE
    assert changes(BEFORE.replace(old, new)) == expected


def test_another_definition_of_an_operator_is_a_change():
    found = changes(BEFORE.replace("ReduceSum(s, axes)", "ReduceSum<axes = [0]>(s)"), opset=11)
    assert found["soft"] == ("definition", "opset 21 → 11") and "copy" not in found
