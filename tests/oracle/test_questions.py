"""A result that rests on an answer to an open question says so."""

import numpy as np
import pytest

from benchmarks.backends import honest
from refgraph.check.case import Case, Settings
from refgraph.oracle import constants, trial
from tests import support
from tests.oracle.common import f32, normal, of_graph, of_node

POOL = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
POOLED = "AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>"


@pytest.mark.parametrize(
    ("last", "answer", "other"), [(6, "left out", "counted"), (4, "counted", "left out")]
)
def test_either_answer_is_named_with_the_other(last, answer, other):
    x, y = f32([[[1, 2, 3, 9]]]), f32([[[2, last]]])
    alone = of_node("AveragePool", [x], y, **POOL)
    in_graph = of_graph(f"[pool] t = {POOLED}(x)  y = Neg(t)", {"x": x}, -y)
    for judgement in (alone, in_graph):
        (question,) = judgement.open_questions
        assert (judgement.verdict, question.op_type) == ("conforms", "AveragePool")
        assert answer in question.answer and other in question.other
        assert "ceil_mode" in question.question and judgement.error.absolute == 0
    assert in_graph.open_questions[0].node == "pool" and in_graph.sensitivity < 1e-5


def test_a_question_that_changes_no_result_is_not_named():
    x = f32([[[1, 2, 3, 9]]])
    judgement = of_graph(f"t = {POOLED}(x)  y = ReduceMin(t)", {"x": x}, f32([[[2]]]))
    assert (judgement.verdict, judgement.open_questions) == ("conforms", ())


def test_a_cubic_point_beyond_the_border_names_its_question():
    inputs = [f32([[[1, 2, 2]]]), f32([[[-1.5]]])]
    how = {"mode": "cubic", "padding_mode": "border", "align_corners": 1}
    answers = [
        of_node("GridSample", inputs, f32([[[y]]]), **how).open_questions[0].answer
        for y in (0.90625, 1)
    ]
    assert "each tap" in answers[0] and "the point" in answers[1]


def test_selected_boxes_may_come_in_any_order():
    boxes = f32([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]])
    inputs = [boxes, f32([[[0.3, 0.6, 0.5], [0.9, 0.2, 0.7]]]), [2], f32([0.5])]
    rows = support.apply("NonMaxSuppression", *inputs)
    for order in ([0, 1, 2, 3], [2, 3, 0, 1], [3, 2, 1, 0], [1, 0, 2, 3]):
        (question,) = of_node("NonMaxSuppression", inputs, rows[order]).open_questions
        assert ("class" in question.answer) == (order == [0, 1, 2, 3])
    assert of_node("NonMaxSuppression", inputs, rows[[0, 1, 2, 2]]).verdict == "violation"


def test_a_question_that_is_met_does_not_blur_a_graph():
    x = normal(1, 64, 2)
    y = -support.apply("AveragePool", x, **POOL)
    judgement = of_graph(f"t = {POOLED}(x)  y = Neg(t)", {"x": x}, y * f32(1 + 1e-7))
    assert judgement.verdict == "conforms" and judgement.sensitivity < 1e-5
    assert (
        of_graph(f"t = {POOLED}(x)  y = Neg(t)", {"x": x}, y * f32(0.9)).verdict == "inconclusive"
    )


def test_a_large_graph_is_not_misled_by_the_nearest_reading(monkeypatch):
    monkeypatch.setattr(constants, "SMALL", 0)
    monkeypatch.setattr(trial, "nearest_reading", lambda *_: {})
    x, y = f32([[[1, 2, 3, 9]]]), f32([[[-2, -4]]])
    judgement = of_graph(f"t = {POOLED}(x)  y = Neg(t)", {"x": x}, y)
    assert judgement.verdict == "conforms"
    assert judgement.open_questions[0].answer == "taps past the padding are counted"


def test_rounding_alone_is_tried_under_another_reading():
    """Beside 3e38 a sample may err by so much that every sampled remainder is 0."""
    body = """pooled = RoiAlign<spatial_scale = 0.5, mode = "max",
            coordinate_transformation_mode = "output_half_pixel">(x, region, batch)
        y = Mod<fmod = 1>(pooled, m)"""
    x = normal(1, 8, 3, 6) + 4
    x[0, 0] = 0
    x[0, 0, 1, 3:5], x[0, 0, 2, 2] = (2**31, 2**24), 3.4e38
    feeds = {"x": x, "region": f32([[5.6, 2.8, 8.4, 4.2]]), "batch": np.int64([0])}
    feeds["m"] = f32([2**24])
    text = (
        f"g (float[1,8,3,6] x, float[1,4] region, int64[1] batch, float[1] m) => (y) {{ {body} }}"
    )
    (y,) = honest.run_verified(Case(support.program(text, 22), feeds).main, feeds)
    assert y[0, 0, 0, 0] == 182_787_824 % 2**24
    assert of_graph(body, feeds, y).verdict == "conforms"


@pytest.mark.parametrize(("size", "may_fail"), [(3, True), (1, False)])
def test_a_backend_may_fail_where_another_answer_gives_a_shape_that_does_not_fit(size, may_fail):
    text = f"""g (float[1,1,6] x, float[{size}] b) => (y) {{
        t = LpPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)  y = Add(t, b) }}"""
    case = Case(support.program(text, 22), {"x": normal(1, 1, 6), "b": normal(size)})
    assert case.trial(Settings()).judge(None).undefined == may_fail
