"""Types between protobuf and the IR."""

import onnx

from refgraph.errors import GraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.graphs import OWN_DOMAIN
from refgraph.ir.values import Buffer, Chain, Map, Opt, Seq, Tensor, Value
from refgraph.onnx.tensors import check_names

BUFFER_DENOTATION = "refgraph.buffer"
"""A buffer is saved as a tensor type with this denotation, and a chain as an opaque type."""


def read_type(proto: onnx.TypeProto) -> Value | None:
    """None if the file does not say, or gives no dtype."""
    match kind := proto.WhichOneof("value"):
        case None:
            return None
        case "tensor_type":
            tensor = proto.tensor_type
            if not tensor.elem_type:
                return None
            shape = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
            make = Buffer if proto.denotation == BUFFER_DENOTATION else Tensor
            return make(dtypes.from_code(tensor.elem_type), shape)
        case "sequence_type":
            element = read_type(proto.sequence_type.elem_type)
            if element is None or isinstance(element, Tensor):
                return element and Seq(element)
            if isinstance(element, Map) and not element.is_sequence:
                return Map.typed(element.keys.dtype, element.element.dtype, sequence=True)
        case "map_type":
            keys, element = proto.map_type.key_type, read_type(proto.map_type.value_type)
            if element is None:
                return None
            if keys in (onnx.TensorProto.INT64, onnx.TensorProto.STRING) and isinstance(
                element, Tensor
            ):
                return Map.typed(dtypes.from_code(keys), element.dtype)
        case "optional_type":
            element = read_type(proto.optional_type.elem_type)
            if element is None or isinstance(element, Tensor | Seq):
                return element and Opt(element)
        case "opaque_type" if proto.opaque_type.domain == OWN_DOMAIN:
            return Chain()
    raise GraphError(
        f"this {kind} is not a tensor, a sequence of tensors or an optional, nor a"
        " map from int64 or string keys to scalars, or a sequence of such maps"
    )


def _read_dim(proto: onnx.TensorShapeProto.Dimension) -> Dim:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else UNKNOWN
    check_names(proto.dim_param)
    return UNKNOWN if proto.dim_param in ("", "?", "-1") else dims.symbol(proto.dim_param)


def write_type(value: Value) -> onnx.TypeProto:
    match value:
        case Tensor(dtype, shape) | Buffer(dtype, shape):
            sizes = None if shape is None else list(map(_write_dim, shape))
            proto = onnx.helper.make_tensor_type_proto(dtypes.TABLE[dtype].code, sizes)
            if isinstance(value, Buffer):
                proto.denotation = BUFFER_DENOTATION
            return proto
        case Seq(element):
            return onnx.helper.make_sequence_type_proto(write_type(element))
        case Opt(element):
            return onnx.helper.make_optional_type_proto(write_type(element))
        case Map(keys, element):
            scalar = write_type(Tensor(element.dtype, ()))
            proto = onnx.helper.make_map_type_proto(dtypes.TABLE[keys.dtype].code, scalar)
            return onnx.helper.make_sequence_type_proto(proto) if value.is_sequence else proto
    return onnx.TypeProto(opaque_type=onnx.TypeProto.Opaque(domain=OWN_DOMAIN, name="chain"))


def _write_dim(dim: Dim) -> int | str | None:
    return None if dim == UNKNOWN else dim if isinstance(dim, int) else str(dim)
