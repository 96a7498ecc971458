"""Buffers, chains, devices and random draws."""

import numpy as np
import pytest
from scipy import stats

from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, ops
from tests.graph.support import (
    CPU,
    GPU0,
    GPU1,
    assert_close,
    buffer,
    build,
    execute,
    floats,
    on_onnxruntime,
    tensor,
)

FLAG = tensor(dtype=DType.bool)


def advanced(action):
    """The devices whose chains an action moves on."""
    chains = Graph.current.device_chains
    before = {device: chains[device] for device in (CPU, GPU0, GPU1)}
    action()
    return [device for device, chain in before.items() if chains[device] is not chain]


def test_which_chains_each_op_advances():
    with Graph("g", input_types=[buffer(2, device=GPU0), tensor(2, device=GPU0), FLAG]) as graph:
        place, x, flag = graph.inputs
        ready = graph.always_ready_chain
        assert dict(graph.device_chains) == {CPU: ready}
        load = graph.add_subgraph("load", ops.buffer_load, [place.type])
        pure = graph.add_subgraph("pure", ops.negate, [x.type], devices=[GPU1])
        assert list(pure.device_chains) == [CPU, GPU1]

        assert advanced(lambda: place[...]) == [GPU0]
        assert advanced(lambda: ops.buffer_store(place, x)) == [GPU0]
        assert advanced(lambda: ops.buffer_store_slice(place, x[0], [1])) == [GPU0]
        assert advanced(x.print) == [CPU]
        assert advanced(lambda: ops.call(load, place)) == [GPU0]
        assert advanced(lambda: ops.call(pure, x)) == []
        assert advanced(lambda: ops.cond(flag, [x.type], lambda: x, lambda: place[...])) == [GPU0]
        assert advanced(lambda: ops.while_loop(x, lambda _: flag, lambda _: place[...])) == [GPU0]
        assert advanced(lambda: x.to(CPU).to(GPU1)) == []
        assert advanced(lambda: x.to(GPU1)) == [GPU0, GPU1]
        assert x.to(GPU0) is x

        assert graph.device_chains[DeviceRef.GPU(7)] is graph.device_chains[CPU] is not ready
        assert graph.device_chains[DeviceRef.CPU(1)] is graph.device_chains[CPU]
        assert list(map(str, graph.device_chains)) == ["cpu:0", "cpu:1", "gpu:0", "gpu:1", "gpu:7"]
        assert graph.always_ready_chain is ready
        graph.output()
    execute(graph, floats(2), floats(2), False)


def test_a_chain_that_is_set_back_leaves_stores_unordered():
    def forward(place):
        place[...] = 1
        Graph.current.device_chains[CPU] = Graph.current.always_ready_chain
        place[...] = 2

    with pytest.raises(ValueError, match="E1"):
        InferenceSession().load(build(forward, buffer(2)))


@pytest.mark.parametrize("device", [CPU, GPU1])
def test_effects_in_calls_branches_and_loops(device):
    def forward(place, limit):
        def bump(b):
            b[0] = b[0] + 1

        step = Graph.current.add_subgraph("step", bump, [place.type])

        def double():
            place[1] = place[1] * 2

        def body(i):
            ops.call(step, place)
            ops.cond(i % 2 == 0, None, double, lambda: None)
            return i + 1

        ops.while_loop(limit * 0, lambda _: place[0].to(CPU) < limit, body)
        return place[...]

    graph = build(forward, buffer(2, device=device), tensor())
    place, expected = np.float32([0, 1]), np.float32([5, 8])
    assert_close(on_onnxruntime(graph, place, 5.0), [expected, expected])
    assert_close([*execute(graph, place, 5.0), place], [expected, expected])


def test_a_dim_that_only_a_buffer_has():
    def forward(place):
        place[...] = ops.range(0, place.shape[0], dtype=DType.float32, device=CPU)

    execute(build(forward, buffer("n")), place := floats(3))
    assert place.tolist() == [0, 1, 2]


def test_created_buffers():
    def count(init_value):
        place = ops.buffer_create(buffer(1), init_value)
        place[...] = place[...] + 1
        return place[0]

    def forward():
        counter = Graph.current.add_subgraph("counter", lambda: count(20))
        return count(None), count(10), *ops.call(counter), *ops.call(counter)

    graph = build(forward)
    for loaded in (graph, graph.copy()):
        model = InferenceSession().load(loaded)
        runs = [[output.item() for output in model.execute()] for _ in range(2)]
        assert runs == [[1, 11, 21, 21], [1, 12, 22, 22]]


def test_a_label_cannot_start_a_line(capsys):
    with Graph("forged") as graph:
        ops.print("a\nb")
        graph.output()
    InferenceSession().load(graph).execute()
    (line,) = capsys.readouterr().out.splitlines()
    assert "a\\nb" in line


def test_prints_come_in_order(capsys):
    def forward(x, place):
        ops.print("start", label="note")
        ops.while_loop(x, lambda i: i < 2, lambda i: (i.print("i"), i + 1)[1])
        place.print()

    execute(build(forward, tensor(dtype=DType.int8), buffer(1)), np.int8(0), [1.5])
    lines = ["note = start", "i = int8[] 0", "i = int8[] 1", "debug_buffer = float32[1] [1.5]"]
    assert capsys.readouterr().out.splitlines() == lines


GPUS = [DeviceRef.GPU(i) for i in range(4)]
PARTS = [floats(6, 2, seed=i) for i in range(4)]


@pytest.mark.parametrize("rows", [6, "n"])
@pytest.mark.parametrize(
    ("collective", "options", "expected"),
    [
        (ops.allreduce.sum, {}, [sum(PARTS)] * 4),
        (ops.allreduce.sum, {"group_size": 2}, [sum(PARTS[:2])] * 2 + [sum(PARTS[2:])] * 2),
        (ops.allgather, {"axis": 1}, [np.hstack(PARTS)] * 4),
        (ops.reducescatter.sum, {}, np.array_split(sum(PARTS), 4)),
    ],
)
def test_collectives(collective, options, expected, rows):
    types = [tensor(rows, 2, device=gpu) for gpu in GPUS]
    types += [buffer(1, dtype=DType.uint8, device=gpu) for gpu in GPUS]
    with Graph("g", input_types=types) as graph:
        tensors, signals = graph.inputs[:4], graph.inputs[4:]
        for signal in signals:
            signal[...] = 1
        assert len({graph.device_chains[gpu] for gpu in GPUS}) == 4
        results = collective(tensors, signals, **options)
        assert len({graph.device_chains[gpu] for gpu in GPUS}) == 1
        assert [result.device for result in results] == GPUS
        with pytest.raises(ValueError, match="signal buffers"):
            collective(tensors, signals[:1])
        with pytest.raises(ValueError, match="each device"):
            collective(tensors[:1] * 4, signals)
        graph.output(*results)
    assert_close(execute(graph, *PARTS, *(np.uint8([0]) for _ in GPUS)), expected)


def draws(seed):
    ops.random.set_seed(seed)
    like = tensor(4000)
    return (
        ops.random.uniform(like, (-1, 3)),
        ops.random.uniform(like),
        ops.random.normal(like, 2, 5),
    )


def test_random_draws_have_their_distributions_and_are_independent():
    graph = build(draws, ops.random.SeedType(CPU))
    runs = [execute(graph, np.uint64([seed])) for seed in (0, 1, 2**32, 2**64 - 1)]
    laws = [stats.uniform(-1, 4), stats.uniform(0, 1), stats.norm(2, 5)]
    for run in runs:
        assert all(stats.kstest(x, law.cdf).pvalue > 1e-3 for x, law in zip(run, laws, strict=True))
    series = np.concatenate(runs)
    correlations = np.corrcoef([*series[:, 1:], *series[:, :-1]])
    assert np.abs(correlations - np.eye(len(correlations))).max() < 0.07


def test_a_seed_gives_the_same_draws_on_every_backend():
    graph, seed = build(draws, ops.random.SeedType(CPU)), np.uint64([7])
    assert_close(execute(build(lambda: draws(7))), execute(graph, seed))
    assert_close(on_onnxruntime(graph, seed), execute(graph, seed))


def test_uniform_stays_below_its_upper_bound():
    def forward():
        ops.random.set_seed(1)
        return ops.random.uniform(tensor(4000, dtype=DType.bfloat16)).cast(DType.float32)

    assert execute(build(forward))[0].max() < 1


def test_a_seed_of_any_integer_dtype():
    signed = build(draws, tensor(dtype=DType.int32))
    assert_close(execute(signed, np.array(7, np.int32)), execute(build(lambda: draws(7))))


def test_normal_integers_are_rounded_to_the_nearest():
    def forward():
        ops.random.set_seed(1)
        return ops.random.normal(tensor(50, dtype=DType.int32), mean=5, std=0.01)

    assert execute(build(forward))[0].tolist() == [5] * 50
