"""From the IR to ONNX's protobuf, node for node and at the program's own opsets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import AttributeProto, helper

from refgraph.errors import GraphError, LimitError
from refgraph.ir.graphs import (
    ONNX_DOMAIN,
    AttributeRef,
    Extras,
    Function,
    Node,
    Port,
    Program,
    Region,
)
from refgraph.ir.values import Value
from refgraph.onnx.extras import write_extras
from refgraph.onnx.tensors import add_initializer, write_tensor
from refgraph.onnx.value_types import write_type
from refgraph.semantics import table

_CODES = {
    "int": AttributeProto.INT,
    "dtype": AttributeProto.INT,
    "float": AttributeProto.FLOAT,
    "string": AttributeProto.STRING,
    "tensor": AttributeProto.TENSOR,
    "type": AttributeProto.TYPE_PROTO,
    "graph": AttributeProto.GRAPH,
    "ints": AttributeProto.INTS,
    "floats": AttributeProto.FLOATS,
    "strings": AttributeProto.STRINGS,
}
_FUNCTIONS_IR_VERSION = 10
"""The IR version that has all that we write of a function: defaults, overloads and metadata."""


def to_proto(program: Program) -> onnx.ModelProto:
    opsets = _opsets(program.main, program.opsets)
    opsets = {node.domain: node.opset or 1 for node in program.walk()} | opsets
    model = onnx.ModelProto(**(program.header or {"producer_name": "refgraph"}))
    model.opset_import.extend(_imports(opsets))
    if not model.ir_version:
        standard = _imports({ONNX_DOMAIN: opsets.get(ONNX_DOMAIN, table.STANDARD.oldest)})
        needed = helper.find_min_ir_version_for(standard, ignore_unknown=True)
        model.ir_version = max(needed, _FUNCTIONS_IR_VERSION)
    model.ir_version = max(model.ir_version, 4)  # from 4 on, a constant need not be an input
    _write_region(program.main, model.graph)
    model.functions.extend(write_function(one, opsets) for one in program.functions.values())
    _annotate(model, "", program.metadata, program.extras)
    return model


def _write_region(region: Region, graph: onnx.GraphProto) -> None:
    graph.name = region.name or "graph"
    graph.input.extend(map(write_port, region.inputs))
    graph.output.extend(map(write_port, region.outputs))
    graph.value_info.extend(write_port(hint) for hint in region.hints if hint.name in region.names)
    # A sparse initializer is saved dense, unless it has fields that only the sparse form can hold.
    sparse = {path[2] for path in region.extras.parts if path[1:2] == ("sparse_initializer",)}
    for name, data in region.constants.items():
        if name in sparse and data.ndim:
            graph.sparse_initializer.append(_sparse(data))
            graph.sparse_initializer[-1].values.name = name
        else:
            add_initializer(graph, data, name)
    graph.node.extend(map(write_node, region.nodes))
    _annotate(graph, region.doc, region.metadata, region.extras)


def write_function(function: Function, opsets: Mapping[str, int]) -> onnx.FunctionProto:
    body = function.body
    proto = onnx.FunctionProto(name=function.id.name, domain=function.id.domain)
    if function.id.overload:
        proto.overload = function.id.overload
    proto.input.extend(port.name for port in body.inputs)
    proto.output.extend(port.name for port in body.outputs)
    proto.value_info.extend(write_port(hint) for hint in body.hints if hint.name in body.names)
    # ONNX gives a function no initializers.
    for name, data in body.constants.items():
        proto.node.append(write_node(Node("Constant", (), (name,), {"value": data})))
    proto.node.extend(map(write_node, body.nodes))
    for name, default in function.attributes.items():
        if default is None:
            proto.attribute.append(name)
        else:
            proto.attribute_proto.append(_attribute(name, default, "ints"))
    standard = {ONNX_DOMAIN: opsets[ONNX_DOMAIN]} if ONNX_DOMAIN in opsets else {}
    proto.opset_import.extend(_imports(standard | _opsets(body, {})))
    _annotate(proto, body.doc, body.metadata, body.extras)
    return proto


def write_node(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(op_type=node.op, input=node.inputs, output=node.outputs)
    for key in ("name", "domain", "overload"):
        if getattr(node, key):
            setattr(proto, key, getattr(node, key))
    for name, value in node.attributes.items():
        try:
            proto.attribute.append(_attribute(name, value, _declared_kind(node, name)))
        except (DecodeError, EncodeError):
            most = "about 30 levels of branches and loops, and less than 2 GiB"
            raise LimitError(f"{node} cannot be written: protobuf holds {most}") from None
    _annotate(proto, node.doc, node.metadata, node.extras)
    return proto


def _declared_kind(node: Node, name: str) -> str:
    """An empty list does not show what it is a list of, nor `2` that it is a float."""
    for operator in table.readings(node.domain, node.op).values():
        if name in operator.signature.attributes:
            return operator.signature.attributes[name].kind
    return ""


def _attribute(name: str, value: Any, kind: str) -> AttributeProto:
    match value:
        case AttributeRef(reference, code):
            declared: Any = code or _CODES.get(kind, AttributeProto.UNDEFINED)
            return AttributeProto(name=name, ref_attr_name=reference, type=declared)
        case Region():
            proto = AttributeProto(name=name, type=AttributeProto.GRAPH)
            _write_region(value, proto.g)
            return proto
        case np.ndarray() if name == "sparse_value":
            return helper.make_attribute(name, _sparse(value))
        case np.ndarray():
            return helper.make_attribute(name, write_tensor(value))
        case np.dtype():
            return helper.make_attribute(name, helper.np_dtype_to_tensor_dtype(value))
        case tuple() | list() if not value:
            return AttributeProto(name=name, type=_CODES.get(kind, AttributeProto.INTS))
        case tuple() | list():
            return helper.make_attribute(name, [_scalar(item, kind) for item in value])
    if isinstance(value, Value):
        return helper.make_attribute(name, write_type(value))
    return helper.make_attribute(name, _scalar(value, kind))


def _scalar(value: Any, kind: str) -> Any:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    return float(value) if kind.startswith("float") and isinstance(value, int) else value


def _sparse(dense: np.ndarray[Any, Any]) -> onnx.SparseTensorProto:
    flat = dense.reshape(-1)
    # Judged by bytes, so that -0.0 is kept.
    filled = flat != "" if flat.dtype == object else flat[:, None].view(np.uint8).any(axis=1)
    places = np.flatnonzero(filled)
    return helper.make_sparse_tensor(write_tensor(flat[places]), write_tensor(places), dense.shape)


def write_port(port: Port) -> onnx.ValueInfoProto:
    proto = onnx.ValueInfoProto(name=port.name, type=write_type(port.type) if port.type else None)
    _annotate(proto, port.doc, port.metadata, port.extras)
    return proto


def _opsets(region: Region, stated: Mapping[str, int]) -> dict[str, int]:
    """A file has one opset for each domain of a graph, which must suit all of its nodes."""
    opsets = dict(stated)
    for node in region.walk():
        opset = opsets.setdefault(node.domain, node.opset or 1)
        versions = table.definitions(node.domain, node.op)
        low, high = sorted((node.opset or opset, opset))
        if any(low < version <= high for version in versions):
            raise GraphError(f"{node} is of opset {node.opset}, and differs in opset {opset}")
    return opsets


def _imports(opsets: Mapping[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(domain, version) for domain, version in opsets.items()]


def _annotate(proto: Any, doc: str, metadata: Mapping[str, str], extras: Extras) -> None:
    write_extras(proto, extras)
    if doc:
        proto.doc_string = doc
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
