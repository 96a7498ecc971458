"""Loading and executing, Buffers, and weight registries."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from refgraph import driver
from refgraph.driver import CPU, Accelerator, Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceKind, Weight
from refgraph.graph.weights import WeightData, Weights, load_weights
from tests.graph.support import GPU1, assert_close, buffer, build, floats, tensor

W = Weight("layers.0.w", DType.float32, [3], CPU())
X = floats(3)


def load(graph, **options):
    return InferenceSession().load(graph, **options)


class Foreign:
    """An array of another library: it offers DLPack and nothing else."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


def test_the_kinds_of_argument():
    model = load(build(lambda x, k, on: x * k * on, tensor(3), tensor(), tensor(dtype=DType.bool)))
    for outputs in (
        model.execute(X, 2, True),
        model.execute(Buffer.from_numpy(X), np.float32(2), np.array(True)),
        model(Foreign(X), input2=True, input1=2.0),
    ):
        assert isinstance(outputs, list) and isinstance(outputs[0], Buffer)
        assert_close(outputs[0].to_numpy(), 2 * X)
    with pytest.raises(TypeError, match="input2"):
        model(X, input1=2.0, input3=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([X], "takes 2 input"),
        ([X, X.astype(np.float64)], "wrong dtype"),
        ([X, X[None]], "wrong shape"),
        ([X, X[:2]], "the dim 'n'"),
        ([X, [1.0, 2.0, 3.0]], "list"),
        ([X, floats(6)[::2]], "not contiguous"),
        ([X, Buffer.from_numpy(X).to(Accelerator())], "wants it on"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        load(build(lambda x, y: x + y, tensor("n"), tensor("n"))).execute(*arguments)


def test_a_float_is_not_an_integer_input():
    with pytest.raises(ValueError, match="input0"):
        load(build(lambda i: i, tensor(dtype=DType.int32))).execute(1.5)


def test_devices_and_metadata():
    def forward(place):
        place[...] = place[...] + 1
        return place[...]

    session = InferenceSession([Accelerator(1)], engine="reference")
    assert session.devices == [Accelerator(1), CPU()]
    model = session.init(session.compile(build(forward, buffer("n", 2, device=GPU1))))
    place = Buffer.zeros([1, 2], DType.float32, Accelerator(1))
    (result,) = model.execute(place)
    assert result.device == Accelerator(1)
    assert result.to(CPU()).to_numpy().tolist() == place.to_numpy().tolist() == [[1, 1]]
    (spec,) = model.input_metadata
    assert (spec.name, spec.dtype, spec.shape) == ("input0", DType.float32, [None, 2])


def test_an_output_shares_no_memory():
    assert not np.shares_memory(load(build(lambda x: x, tensor(3))).execute(X)[0].to_numpy(), X)


def test_an_unknown_engine():
    with pytest.raises(ValueError, match="no engine 'tpu'"):
        InferenceSession(engine="tpu").load(build(lambda: 1))


def test_a_model_keeps_the_values_that_it_was_loaded_with():
    array = X.copy()
    model = load(build(lambda: W), weights_registry={W.name: Foreign(array), "extra": None})
    array[0] = 9
    assert model.execute()[0].to_numpy()[0] == X[0] != 9


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.int32([1, 2, 3]), r"registry has int32\[3\]"),
        (floats(2, 2), r"registry has float32\[2, 2\]"),
        (floats(6)[::2], "not contiguous"),
        ([1.0, 2.0, 3.0], "list"),
    ],
)
def test_bad_weights(array, message):
    with pytest.raises(ValueError, match=message):
        load(build(lambda: W), weights_registry={W.name: array})


def test_a_missing_weight():
    with pytest.raises(ValueError, match=r"'layers\.0\.w'.* is missing"):
        load(build(lambda: W))


def test_safetensors(tmp_path):
    half, path = X.astype(ml_dtypes.bfloat16), tmp_path / "model.safetensors"
    save_file({W.name: X, "layers.10.w": half}, path)
    checkpoint = load_weights([path])
    assert [name for name, _ in checkpoint.layers[1].items()] == []
    assert checkpoint.layers[0].w.exists() and not checkpoint.layers.exists()
    graph = build(lambda: checkpoint.layers[0].w.allocate() + checkpoint.layers[10].w.allocate())
    for registry in (path, str(path), [path], checkpoint, checkpoint.allocated_weights):
        (found,) = load(graph, weights_registry=registry).execute()
        assert_close(found.to_numpy(), X + half.astype(np.float32))
    with pytest.raises(ValueError, match="not as"):
        checkpoint.layers[0].w.allocate(DType.float32, [4])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        load(graph, weights_registry=path)


@pytest.mark.parametrize("dtype", [DType.float32, DType.bool, DType.bfloat16, DType.float8_e5m2])
def test_dlpack_shares_memory(dtype):
    original = Buffer.zeros([2, 3], dtype)
    shared = Buffer.from_dlpack(Foreign(original))
    original[1, 2] = 1
    assert (shared.dtype, shared.shape, shared[1, 2].item()) == (dtype, (2, 3), 1)


def test_buffers(tmp_path):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    b = Buffer.from_numpy(array)
    assert (b.rank, b.num_elements, b.element_size, b.is_host) == (2, 6, 4, True)
    assert np.shares_memory(np.from_dlpack(b), array) and np.shares_memory(np.asarray(b), array)
    assert b.to(CPU()) is b and not np.shares_memory(b.copy().to_numpy(), array)
    assert not b[:, 1].is_contiguous and b[:, 1].contiguous().to_numpy().tolist() == [1, 4]
    assert b.view(DType.int16).shape == (2, 6) and b.view(DType.int64, [3]).shape == (3,)
    b[0].inplace_copy_from(b[1])
    assert array[0].tolist() == [3, 4, 5]
    assert Buffer.scalar(3, DType.int8).item() == 3
    assert Buffer.from_numpy(np.array(1.5)).shape == ()
    with pytest.raises(ValueError, match="copy=True"):
        Buffer.from_dlpack(array.T)
    array.tofile(tmp_path / "raw")
    assert Buffer.mmap(tmp_path / "raw", DType.int32, [2], offset=4).to_numpy().tolist() == [4, 5]


def test_a_checkpoint_converted_into_a_registry(tmp_path):
    half, path = X.astype(ml_dtypes.bfloat16), tmp_path / "model.safetensors"
    save_file({W.name: half}, path)
    checkpoint = load_weights([path])
    assert isinstance(checkpoint, Weights)
    stored = checkpoint.layers[0].w.data()
    assert (stored.name, stored.dtype, stored.shape) == (W.name, DType.bfloat16, [3])
    assert Buffer.from_dlpack(stored).dtype is DType.bfloat16
    registry = {name: node.data().astype(DType.float32) for name, node in checkpoint.items()}
    (found,) = load(build(lambda: W), weights_registry=registry).execute()
    assert_close(found.to_numpy(), half.astype(np.float32))
    whole = WeightData.from_numpy(np.float32([-1.7, 2.7]), "w").astype(DType.int8)
    assert whole.to_buffer().to_numpy().tolist() == [-1, 2]
    with pytest.raises(ValueError, match="at least one file"):
        load_weights([])


def test_choosing_devices():
    assert driver.load_devices(driver.scan_available_devices()) == [CPU()]
    assert driver.load_devices([driver.DeviceSpec.accelerator(1)]) == [Accelerator(1)]
    assert driver.accelerator_api() == CPU().api == "cpu"
    assert DeviceKind.from_string("gpu") is GPU1.device_type
    with pytest.raises(ValueError, match="'tpu'"):
        driver.DeviceSpec(0, "tpu")


def test_small_attributes_have_the_values_that_max_gives():
    assert Buffer.zeros([2, 3], DType.float32).strides == (3, 1)
    assert (repr(DType.float32), str(DType.float32)) == ("float32", "DType.float32")
    assert W.original_dtype_and_shape == (DType.float32, [3])
    assert W.quantization_encoding is None and W.sharding_strategy is None
