"""One plan serves all sizes, and a call only binds them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refgraph
from refgraph.engine.cpu import loops as cpu_loops
from refgraph.engine.model import record
from refgraph.engine.planning import memory, places, planner
from refgraph.oracle import judge
from tests.engine import many_shapes
from tests.engine.open_programs import PROGRAMS
from tests.engine.support import assert_on_kernels, normal
from tests.engine.test_growth import calls_of, compiled
from tests.engine.test_planner import plans  # noqa: F401
from tests.support import parse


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


def test_a_size_that_is_pinned_gets_a_plan_for_each_value(plans):  # noqa: F811
    model = compiled("""g (float[n] x) => (y) <float half = {0.5}> {
        s = Shape(x)  f = Cast<to=1>(s)  h = Mul(f, half)  t = Cast<to=7>(h)  y = Slice(x, t, s)
    }""")
    for size in [*range(2, 90), 89, 88]:
        x = normal(size)
        recording = record(model, {"x": x})
        np.testing.assert_array_equal(recording.outputs[0], x[size // 2 :])
        assert len(recording.segments) == 1
    gc.collect()
    assert len(plans) == 88 and sum(plan() is not None for _, plan in plans) == places.MOST_PLANS


def test_a_binding_makes_one_kernel_for_all_layers_and_none_for_sizes_that_return(monkeypatch):
    loops = calls_of(monkeypatch, cpu_loops, "FusedLoop")
    layers = (f"a{i} = Add(x{i}, w{i})  x{i + 1} = Concat<axis=0>(a{i})" for i in range(9))
    model = compiled(
        f"g (float[n, 20] x0, float[m] z) => (x9, y) {{ {' '.join(layers)}  y = Neg(z) }}",
        **{f"w{i}": normal(20, seed=i) for i in range(9)},
    )

    def made(n, m):
        loops.clear()
        total, _ = model.run({"x0": np.zeros((n, 20), np.float32), "z": normal(m)})
        np.testing.assert_allclose(total, [sum(normal(20, seed=i) for i in range(9))] * n, 1e-5)
        return len(loops)

    assert [made(2, 2), made(3, 2), made(3, 2), made(3, 5), made(4, 6)] == [2, 1, 0, 1, 2]
    assert made(3, 2) == 0


def test_planning_that_fails_on_open_sizes_goes_on_with_numbers(monkeypatch, plans):  # noqa: F811
    monkeypatch.setattr(planner, "NEEDS_NUMBERS", (Exception,))
    monkeypatch.setattr(memory, "_stacked", None)
    _, recordings = run_at("encoder", [{"b": 2, "n": n} for n in (3, 4, 3)])
    assert len(plans) == 3
    assert_on_kernels(recordings[1])


def test_threads_run_one_model_at_different_sizes():
    program, feeds, _ = many_shapes.written(PROGRAMS["decoder"], 0)
    cases = [many_shapes.resized(program, feeds, {"b": 2, "n": 3, "p": p}) for p in range(2, 60)]
    alone, shared = (refgraph.compile(program, "cpu") for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(shared.run, cases * 3))
    for outputs, given in zip(found, cases * 3, strict=True):
        np.testing.assert_array_equal(outputs[0], alone.run(given)[0])


def test_the_limit_on_size_holds_for_a_plan_that_was_made_below_it():
    source = parse("g (float[n] x) => (y) { y = Neg(x) }")
    model = refgraph.compile(source, "cpu", limits=refgraph.Limits(tensor_bytes=40))
    assert [len(model.run({"x": normal(size)})[0]) for size in (2, 10)] == [2, 10]
    with pytest.raises(refgraph.LimitError, match="needs 44 bytes"):
        model.run({"x": normal(11)})
