"""What stays on a GPU, what is copied to and from it, and when the host waits."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph import driver
from refgraph.driver import CPU, Accelerator, Buffer, gpus
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops
from refgraph.view import overlay
from tests.cuda.support import ON_A_GPU, Case, check, graph, node, normal, standing_in
from tests.support import assert_same, parse

GPU0, GPU1 = DeviceRef.GPU(0), DeviceRef.GPU(1)
X = normal((4, 8))

LAYERS = graph(
    """a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Relu(c)  e = MatMul(d, w)  f = Relu(e)
       y = MatMul(f, w)""",
    constant=["w"],
    x=X,
    w=(8, 8),
)
RELU = graph("y = Relu(x)", x=X)


def tensor(device, shape=(4, 8), dtype=DType.float32):
    return TensorType(dtype, shape, device)


def counted(machine, run):
    machine.calls.clear()
    run()
    return machine.calls


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_later_runs_replay_a_graph_on_new_inputs(device):
    model = refgraph.compile(LAYERS.model, "cuda")
    runs = [(x := normal((4, 8), seed=i), model.run({"x": x})) for i in range(4)]
    for x, outputs in runs:
        assert_same(outputs[0], refgraph.compile(LAYERS.model, "cuda").run({"x": x})[0])
    (workspace,) = model._fast.target._workspaces
    (recent,) = workspace.graphs.values()
    assert [one.graph is not None for one in recent._entries.values()] == [True]


def test_a_run_on_resident_arrays_copies_nothing_and_waits_once(machine):
    model, x = refgraph.compile(LAYERS.model, "cuda"), gpus.to_gpu(X, 0)
    for _ in range(3):
        model.run({"x": x})
    assert counted(machine, lambda: model.run({"x": Foreign(x)})) == {
        "gemm": 2,
        "replay": 1,
        "download of a word": 1,
        "synchronize": 1,
    }


def test_a_segment_runs_launch_by_launch_if_it_cannot_be_captured(machine):
    machine.can_capture = False
    model, (recording,) = refgraph.compile(LAYERS.model, "cuda"), check(machine, [LAYERS])
    for _ in range(4):
        assert_same(model.run(LAYERS.feeds)[0], recording.outputs[0])
    assert not machine.calls["replay"]


def test_a_larger_workspace_drops_the_graphs_that_knew_the_old_one(device):
    case = LAYERS._replace(model=type(LAYERS.model).FromString(LAYERS.model.SerializeToString()))
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    model = refgraph.compile(case.model, "cuda")
    first = [model.run({"x": X}) for _ in range(3)]
    model.run({"x": normal((400, 8))})
    assert_same(model.run({"x": X})[0], first[0][0])


def test_threads_share_a_model(device):
    model = refgraph.compile(LAYERS.model, "cuda")
    inputs = [{"x": normal((4, 8), seed=i)} for i in range(12)]
    expected = list(map(model.run, inputs))
    with ThreadPoolExecutor(3) as pool:
        for found, wanted in zip(pool.map(model.run, inputs), expected, strict=True):
            assert_same(found[0], wanted[0])


def test_tf32_is_used_only_when_asked_for(machine, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    for tf32, name in [(False, "gemm"), (True, "tf32")]:
        model = refgraph.compile(LAYERS.model, "cuda", tf32=tf32)
        calls = counted(machine, lambda model=model: model.run(LAYERS.feeds))
        assert calls[name] == calls["gemm"] + calls["tf32"] == 4


def test_a_loop_fetches_its_condition_and_not_what_it_carries(machine):
    model = parse("""g (float[4, 8] x) => (y) <int64 most = {9}, bool go = {1}, float top = {99}> {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[4, 8] a) => (bool d, e) {
            e = Add(a, x)  m = ReduceMax<keepdims=0>(e)  d = Less(m, top)
        }>
    }""")
    check(machine, [Case(model, {"x": X})])
    compiled, x = refgraph.compile(model, "cuda"), gpus.to_gpu(X, 0)
    calls = counted(machine, lambda: compiled.run({"x": x}))
    assert (calls["rows"], calls["download"], calls["upload"]) == (9, 8, 0)


def test_an_operator_without_a_kernel_runs_on_the_host_and_the_plan_says_so(device):
    steering = {"start": [-1], "stop": [-99], "axis": [1], "step": [-2], "zero": 0}
    body = "r = Relu(x)  s = Slice(r, start, stop, axis, step)  c = CumProd(s, zero)  y = Neg(c)"
    cases = [graph(body, constant=steering, opset=26, on_kernels=False, x=X, **steering)]
    cases += [graph("r = Relu(x) n = NonZero(r) y = Neg(n)", on_kernels=False, x=X)]
    cases += [node("Exp", X[:0], on_kernels=False), node("Cast", X, to=8, on_kernels=False)]
    broken = check(device, cases)[1]
    shown = overlay(cases[0].model, cases[0].feeds, compile={"engine": "cuda"})["nodes"]
    assert [one["kernel"] for one in shown] == ["elementwise", "view", "reference", "elementwise"]
    model = refgraph.compile(cases[0].model, "cuda")
    model.run(cases[0].feeds)
    assert ["CumProd" in str(one.node) for one in model.fallbacks()] == [True]
    assert [one.reason for one in broken.segments] == ["the NonZero input", None]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_arrays_on_a_gpu_give_arrays_on_a_gpu(device, dtype):
    x = X.astype(dtype)
    body = "y = Neg(x)  z = Identity(y)  same = Identity(x)  size = Shape(x)"
    model = refgraph.compile(graph(body, "y, z, same, size", x=x).model, "cuda")
    wider = gpus.to_gpu(np.concatenate([x, x], axis=1), 0)
    shifted = gpus.to_gpu(np.append(dtype(0), x), 0)[1:].reshape(x.shape)
    for fed in (gpus.to_gpu(x, 0), wider[:, :8], shifted):
        outputs = model.run({"x": Foreign(fed)})
        for found, expected in zip(outputs, [-x, -x, x, x.shape], strict=True):
            assert_same(gpus.to_host(found), expected)
        assert len({one.data.ptr for one in (fed, *outputs)}) == 5
    assert all(type(one) is np.ndarray for one in model.run({"x": x}))
    with pytest.raises(refgraph.InputError, match="'x' has the wrong shape"):
        model.run({"x": wider})


def cache_graph():
    def step(cache, row, at):
        old = cache[...]
        cache[at] = row
        cache[0, ::2] = row[:4]
        return old, cache[...] * 2

    types = [BufferType(DType.float32, [4, 8], GPU0), tensor(GPU0, [8])]
    return Graph("step", step, input_types=[*types, tensor(DeviceRef.CPU(), [], DType.int64)])


def test_a_buffer_stays_on_the_gpu_and_a_failed_run_leaves_it_alone(device):
    model = InferenceSession([Accelerator()]).load(cache_graph())
    cache, row = Buffer.from_numpy(X).to(Accelerator()), Buffer.from_numpy(-X[0]).to(Accelerator())
    expected = X.copy()
    for at in (2, -1):
        before = expected.copy()
        expected[at], expected[0, ::2] = -X[0], -X[0, :4]
        old, doubled = model.execute(cache, row, at)
        assert not device or not device.calls.pop("download", 0)
        assert gpus.is_on_gpu(old) and old.device == Accelerator()
        for found, wanted in [(old, before), (doubled, 2 * expected), (cache, expected)]:
            assert_same(found.to_numpy(), wanted)
        if device:
            device.calls.clear()
    with pytest.raises(refgraph.RunError):
        model.execute(cache, row, 4)
    assert_same(cache.to_numpy(), expected)


@pytest.mark.parametrize("engine", ["cuda", "reference"])
def test_buffers_are_written_wherever_they_lie(device, engine):
    def swap(a, b):
        a[...], b[...] = b[...], a[...]

    types = [BufferType(DType.float32, [4, 8], GPU0)] * 2
    model = InferenceSession(engine=engine).load(Graph("swap", swap, input_types=types))
    for place in (lambda x: gpus.to_gpu(x, 0), np.copy):
        a, b = gpus.to_gpu(X, 0), place(-X)
        model.execute(a, b)
        assert_same(Buffer.from_dlpack(a).to_numpy(), -X)
        assert_same(Buffer.from_dlpack(b).to_numpy(), X)
    with pytest.raises(refgraph.InputError, match="share memory"):
        model.execute(a, a)


def test_state_lives_on_the_gpu_between_runs(machine):
    def accumulate(x):
        total = ops.buffer_create(BufferType(DType.float32, [4, 8], GPU0), init_value=0)
        total[...] = total[...] + x
        return total[...]

    model = InferenceSession([Accelerator()]).load(Graph("g", accumulate, [tensor(GPU0)]))
    x = gpus.to_gpu(X, 0)
    calls = counted(machine, lambda: model.execute(x))
    assert not calls["upload"] and not calls["download"]
    assert_same(model.execute(x)[0].to_numpy(), X + X)


def two_devices():
    def forward(a, b):
        signals = [ops.buffer_create(BufferType(DType.uint8, [1], x.device)) for x in (a, b)]
        first, second = ops.allreduce.sum([-a, ops.relu(b)], signals)
        return -first, -second, ops.transfer_to(second, DeviceRef.CPU())

    return Graph("g", forward, input_types=[tensor(GPU0), tensor(GPU1)])


@pytest.mark.parametrize("count", [1, 2])
def test_each_gpu_runs_its_own_part_and_a_missing_one_is_stood_in_for(count):
    with standing_in(count=count) as machine:
        model = InferenceSession([Accelerator()]).load(two_devices())
        total = np.maximum(X[::-1], 0) - X
        for _ in range(2):
            outputs = model.execute(X, X[::-1].copy())
            for found, expected in zip(outputs, [-total, -total, total], strict=True):
                assert_same(found.to_numpy(), expected)
        assert [x.__dlpack_device__() for x in outputs] == [(2, 0), (2, count - 1), (1, 0)]
        assert machine.calls["peer copy"] == 4 * (count - 1)


def test_a_gpu_does_not_reuse_memory_that_another_has_yet_to_copy(machine):
    def forward(x):
        return ops.transfer_to(-x, GPU1), ops.softmax(x) @ x.T

    model = InferenceSession([Accelerator()]).load(Graph("g", forward, [tensor(GPU0)]))
    assert_same(model.execute(X)[0].to_numpy(), -X)


def test_a_session_runs_a_model_without_devices_on_its_own_gpu(machine):
    model = InferenceSession([Accelerator(1)]).load(RELU.model)
    assert_same(model.execute(X)[0].to_numpy(), np.maximum(X, 0))
    assert [stream._done > 0 for stream in machine.defaults] == [False, True]


def test_a_buffer_on_a_gpu_does_what_one_on_the_host_does(device):
    assert driver.accelerator_count() > 0 and driver.accelerator_api() == "cuda"
    assert driver.scan_available_devices()[0] == driver.DeviceSpec.accelerator(0)

    def exercise(place):
        x = Buffer.zeros([4, 8], DType.float32, place)
        x.inplace_copy_from(Buffer.from_numpy(X.T))
        x[0, 1], x[1], x[2] = 7, X[0], x[3]
        kept = x.copy()
        x[:, ::2][3] = Buffer.scalar(5, DType.float32, place)
        place.synchronize()
        assert gpus.is_on_gpu(kept) != place.is_host and x[3, 2].item() == 5
        return [x, kept, x[:, 1].contiguous(), x.view(DType.int32, [32]), x.to(CPU())]

    for found, expected in zip(exercise(Accelerator()), exercise(CPU()), strict=True):
        assert_same(found.to_numpy(), expected.to_numpy())


def test_a_dropped_model_frees_its_memory(machine):
    model = refgraph.compile(LAYERS.model, "cuda")
    for _ in range(3):
        model.run(LAYERS.feeds)
    blocks = list(map(weakref.ref, machine._blocks.values()))
    del model
    gc.collect()
    assert blocks and not any(block() for block in blocks)


ASKING = [lambda: refgraph.compile(RELU.model, "cuda"), lambda: InferenceSession([Accelerator()])]


@pytest.mark.parametrize("ask", ASKING)
def test_without_cupy_or_a_driver_the_error_says_what_to_do(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(refgraph.DeviceError, match=r'CuPy.*cuda12.*engine="reference"'):
        ask()
    with standing_in(count=0), pytest.raises(refgraph.DeviceError, match=r"nvidia-smi.*reference"):
        ask()


def test_a_session_refuses_a_gpu_that_is_not_there(machine):
    with pytest.raises(refgraph.DeviceError, match="there is no GPU 2"):
        InferenceSession([Accelerator(0), Accelerator(2)])
    assert InferenceSession([Accelerator(2)], engine="reference").engine == "reference"


def test_running_out_of_memory_is_an_error_and_the_model_goes_on(machine):
    model = refgraph.compile(LAYERS.model, "cuda")
    room, machine.room = machine.room, 4096
    with pytest.raises(refgraph.DeviceError, match=r"no memory left.*smaller batch"):
        model.run(LAYERS.feeds)
    machine.room = room
    assert_same(model.run(LAYERS.feeds)[0], check(machine, [LAYERS])[0].outputs[0])


@pytest.mark.skipif(not ON_A_GPU, reason="it needs a GPU; see `make gpu`")
def test_pytorch_shares_memory_both_ways():
    torch = pytest.importorskip("torch")
    model = InferenceSession([Accelerator()]).load(cache_graph())
    with torch.cuda.stream(torch.cuda.Stream()):  # the run has to wait for this stream
        cache = torch.zeros(4, 8, device="cuda")
        row = (torch.ones(4096, 4096, device="cuda") @ torch.ones(4096, 4096, device="cuda"))[0, :8]
        _, doubled = model.execute(cache, row, 2)
    assert cache[2].tolist() == [4096] * 8
    torch.from_dlpack(doubled)[2] = 1
    torch.cuda.synchronize()
    assert doubled.to_numpy()[2].tolist() == [1] * 8
