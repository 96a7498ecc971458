"""Quantised weights, against the package `gguf`."""

import gguf
import numpy as np
import pytest

import refgraph
from refgraph import nn
from refgraph.dtype import DType
from refgraph.graph import ops
from refgraph.graph.quantization import QuantizationEncoding
from refgraph.graph.weights import WeightsFormat, load_weights, weights_format
from tests.graph.support import CPU, build, evaluate, floats, tensor

Q4_0, GPTQ = QuantizationEncoding.Q4_0, QuantizationEncoding.GPTQ
GGUF = [one for one in QuantizationEncoding if one.is_gguf]


def blocks(encoding, *rows):
    """Random bytes for rows of two blocks, and their elements. No scale is infinite or NaN."""
    kind = gguf.GGMLQuantizationType[encoding.value]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    assert (encoding.elements_per_block, encoding.block_size) == (elements, size)
    data = np.random.default_rng(0).integers(0, 256, (*rows, 2 * size), np.uint8)
    data[..., 1::2] &= 0xB7
    return data, gguf.dequantize(data, kind)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("encoding", GGUF)
def test_dequantize(encoding, symbolic):
    data, expected = blocks(encoding, 2, 3)
    dims = ["a", "b"] if symbolic else [2, 3]
    graph = build(
        lambda x: ops.dequantize(encoding, x), tensor(*dims, data.shape[2], dtype=DType.uint8)
    )
    (found,) = refgraph.compile(graph).run({"input0": data})
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("encoding", GGUF)
def test_qmatmul(encoding):
    data, weight = blocks(encoding, 5)
    x = floats(2, 3, weight.shape[1])
    found = evaluate(lambda x, w: ops.qmatmul(encoding, None, x, w), x, data)
    np.testing.assert_allclose(found, x @ weight.T, atol=1e-5 * abs(found).max())


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_quantised_layers_in_a_saved_graph(engine, tmp_path):
    data, table = blocks(Q4_0, 5)
    model = nn.Sequential(
        [
            nn.Embedding(5, 64, DType.uint8, CPU, Q4_0),
            nn.Linear(64, 5, DType.uint8, CPU, True, Q4_0),
        ]
    )
    weights = {"0.weight": data, "1.weight": data, "1.bias": floats(5)}
    model.load_state_dict(weights)
    refgraph.save(model.trace(tensor("n", dtype=DType.int64)), tmp_path / "q.onnx")
    compiled = refgraph.compile(tmp_path / "q.onnx", weights=weights, engine=engine)
    for rows in ([4, 0, 4], []):
        (found,) = compiled.run({"input0": np.int64(rows)})
        np.testing.assert_allclose(found, table[rows] @ table.T + floats(5), atol=1e-4)


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda x, w: ops.dequantize(Q4_0, x), TypeError, "uint8"),
        (lambda x, w: ops.dequantize(Q4_0, w[:, 1:]), ValueError, "18 bytes"),
        (lambda x, w: ops.qmatmul(GPTQ, None, x, w, w), ValueError, "not GPTQ"),
        (lambda x, w: ops.qmatmul(Q4_0, None, x, w[0]), TypeError, "one matrix"),
        (lambda x, w: ops.qmatmul(Q4_0, None, w, w), TypeError, "float32"),
        (lambda x, w: ops.qmatmul(Q4_0, None, x[:, 1:], w), ValueError, "inner dim"),
        (lambda x, w: nn.Linear(33, 2, DType.uint8, CPU, False, Q4_0), ValueError, "33 elements"),
    ],
)
def test_bad_operands(forward, error, message):
    with pytest.raises(error, match=message):
        build(forward, tensor(2, 32), tensor(3, 18, dtype=DType.uint8))


@pytest.fixture
def checkpoint(tmp_path):
    kinds, path = gguf.GGMLQuantizationType, tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("bias", floats(5))
    for name, kind in (("weight", kinds.Q4_0), ("half", kinds.BF16), ("other", kinds.Q8_0)):
        writer.add_tensor(name, gguf.quantize(floats(5, 64), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_layer_loads_a_gguf_file(checkpoint):
    layer = nn.Linear(64, 5, DType.uint8, CPU, True, Q4_0)
    layer.load_state_dict(checkpoint, strict=False)
    (found,) = layer.compile(tensor(64, 64))(np.eye(64, dtype=np.float32))
    kind = gguf.GGMLQuantizationType.Q4_0
    expected = gguf.dequantize(gguf.quantize(floats(5, 64), kind), kind).T + floats(5)
    np.testing.assert_allclose(found.to_numpy(), expected, atol=1e-6)


def test_the_tensors_of_a_gguf_file(checkpoint):
    assert weights_format([checkpoint]) is WeightsFormat.gguf
    weights = load_weights([checkpoint])
    weight = weights.weight.allocate(DType.uint8, [5, 64], Q4_0)
    assert (weight.shape, weight.quantization_encoding) == ([5, 36], Q4_0)
    half = weights.half.data().astype(DType.float32)
    np.testing.assert_allclose(half.to_buffer().to_numpy(), floats(5, 64), rtol=2**-8)
    for wrong, message in (
        (weights.other.data, "unknown dtype Q8_0"),
        (lambda: weights.weight.data().astype(DType.float32), "ops.dequantize"),
        (lambda: weights.bias.allocate(quantization_encoding=Q4_0), "not stored as Q4_0"),
        (lambda: weights_format([checkpoint, "a.safetensors"]), "all end in"),
    ):
        with pytest.raises(ValueError, match=message):
            wrong()


@pytest.mark.parametrize("kept", [0, 10, 100, -40])
def test_a_gguf_file_that_is_cut_short(checkpoint, kept):
    checkpoint.write_bytes(checkpoint.read_bytes()[:kept])
    with pytest.raises(ValueError, match="not a whole GGUF file"):
        load_weights(checkpoint)
