"""Operations on quantised weights."""

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.dim import StaticDim
from refgraph.graph.ops.control import while_loop
from refgraph.graph.ops.effects import buffer_create
from refgraph.graph.ops.layers import matmul
from refgraph.graph.ops.layout import count
from refgraph.graph.ops.sources import constant
from refgraph.graph.quantization import QuantizationConfig, QuantizationEncoding
from refgraph.graph.shape import Shape
from refgraph.graph.type import HOST, BufferType
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor


def dequantize(encoding: QuantizationEncoding, quantized: TensorValueLike) -> TensorValue:
    """The float32 elements that the blocks along the last axis encode."""
    x, block = as_tensor(quantized), encoding.block_parameters
    if x.dtype is not DType.uint8 or not x.rank or not isinstance(x.shape[-1], StaticDim):
        raise TypeError(f"quantised data is uint8 with a static last dim, not {x.type}")
    blocks, rest = divmod(int(x.shape[-1]), block.block_size)
    if rest:
        raise GraphError(
            f"a row of {x.type} is no whole number of {encoding.value} blocks,"
            f" which have {block.block_size} bytes"
        )
    shape = Shape([*x.shape[:-1], blocks * block.elements_per_block])
    if Shape.is_static(shape):
        attributes = {"format": f"gguf:{encoding.name}", "shape": shape.static_dims}
        return emit("DequantizePacked", x.reshape([-1]), attributes=attributes)

    # The operator's shape is an attribute, so a symbolic number of rows takes a loop.
    total = count(Shape(shape[:-1]))
    rows = x.reshape([total, x.shape[-1]])
    decoded = buffer_create(BufferType(DType.float32, [total, shape[-1]], x.device))

    def decode(row: TensorValue) -> TensorValue:
        decoded[row] = dequantize(encoding, rows[row])
        return row + 1

    while_loop(constant(0, DType.int64, HOST), lambda row: row < total, decode)
    return decoded[...].reshape(shape)


def qmatmul(
    encoding: QuantizationEncoding,
    config: QuantizationConfig | None,
    lhs: TensorValueLike,
    *rhs: TensorValueLike,
) -> TensorValue:
    """lhs @ dequantize(rhs).T, in float32. Only GPTQ has a `config` or a second `rhs`."""
    x, weights = as_tensor(lhs), [dequantize(encoding, one) for one in rhs]
    if x.dtype is not DType.float32:
        raise TypeError(f"the left operand of qmatmul is float32, not {x.type}")
    if [one.rank for one in weights] != [2]:
        raise TypeError("the right operand of qmatmul is one matrix")
    return matmul(x, weights[0].T)
