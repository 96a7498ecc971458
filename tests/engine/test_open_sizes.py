"""One plan serves all sizes, and a call only binds them."""

import pytest

import refgraph
from refgraph.engine.model import record
from refgraph.oracle import judge
from tests.engine import many_shapes
from tests.engine.open_programs import PROGRAMS
from tests.engine.support import assert_on_kernels
from tests.engine.test_planner import plans  # noqa: F401


def run_at(name, all_sizes):
    program, feeds, _ = many_shapes.written(PROGRAMS[name], 0)
    model, recordings = refgraph.compile(program, "cpu"), []
    for sizes in all_sizes:
        given = many_shapes.resized(program, feeds, sizes)
        recordings.append(record(model, given))
        assert judge(program, given, recordings[-1].outputs).verdict == "conforms"
    return model, recordings


def test_an_encoder_has_one_plan_for_all_lengths(plans):  # noqa: F811
    _, recordings = run_at(
        "encoder", [{"b": b, "n": n} for b, n in [(2, 9), (3, 40), (1, 2), (2, 17)]]
    )
    assert len(plans) == 1
    for recording in recordings:
        assert_on_kernels(recording)
    assert [str(list(x.nodes.values())[-1].types[0]) for x in recordings[:2]] == [
        "float32[2, 9, 8]",
        "float32[3, 40, 8]",
    ]


@pytest.mark.parametrize("name", ["decoder", "triangular mask", "attention"])
def test_a_prompt_and_its_steps_share_a_plan(plans, name):  # noqa: F811
    steps = [{"b": 1, "n": 1, "p": past} for past in (5, 6, 40)]
    _, recordings = run_at(name, [{"b": 1, "n": 5, "p": 0}, *steps])
    assert len(plans) == 1
    for recording in recordings:
        assert_on_kernels(recording)


@pytest.mark.parametrize(
    ("name", "all_sizes"),
    [
        ("image", [{"b": 1, "h": h, "w": w} for h, w in [(9, 14), (20, 11), (7, 7)]]),
        ("segmentation", [{"b": 1, "h": h, "w": w} for h, w in [(17, 22), (20, 19)]]),
        ("recurrence", [{"b": b, "n": n} for b, n in [(2, 3), (3, 5), (2, 2)]]),
    ],
)
def test_images_and_sequences_of_any_size_share_a_plan(plans, name, all_sizes):  # noqa: F811
    for recording in run_at(name, all_sizes)[1]:
        assert_on_kernels(recording)
    assert len(plans) == 1


def test_one_model_meets_many_shapes(every_path):
    counts = many_shapes.campaign(range(1, 9), runs=8)
    assert counts["conforms"] > 30 and counts["open plans"] > 8


@pytest.mark.long
def test_many_models_meet_many_shapes(every_path):
    counts = many_shapes.campaign(range(10, 80))
    assert counts["conforms"] > 600 and counts["refused alike"] > 50
