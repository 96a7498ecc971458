"""From ONNX's protobuf to the IR. Nothing is converted or checked that the verifier can check."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir.collection import uncollected
from refgraph.ir.extent import check_depth
from refgraph.ir.graphs import (
    NO_EXTRAS,
    ONNX_DOMAIN,
    OWN_DOMAIN,
    OWN_VERSION,
    AttributeRef,
    Function,
    FunctionId,
    Node,
    Port,
    Program,
    Region,
)
from refgraph.ir.names import trimmed
from refgraph.ir.topological import is_legal, legal_order
from refgraph.onnx.extras import read_extras
from refgraph.onnx.mapped import MappedFiles
from refgraph.onnx.tensors import check_names, read_sparse, read_tensor
from refgraph.onnx.value_types import read_type

HEADER = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
)
_PLAIN: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda proto: proto.i,
    AttributeProto.FLOAT: lambda proto: proto.f,
    AttributeProto.STRING: lambda proto: _text(proto.s),
    AttributeProto.INTS: lambda proto: tuple(proto.ints[:]),
    AttributeProto.FLOATS: lambda proto: tuple(proto.floats[:]),
    AttributeProto.STRINGS: lambda proto: tuple(map(_text, proto.strings)),
    AttributeProto.TYPE_PROTO: lambda proto: read_type(proto.tp),
}


@uncollected()
def from_proto(
    model: onnx.ModelProto,
    folder: Path | None = None,
    file: Path | None = None,
    mapped: MappedFiles | None = None,
) -> Program:
    """`folder` is where external data is looked for. `file` is the model's own, which may hold the
    main graph's initializers wherever a link to it leads."""
    if not model.HasField("graph"):
        raise GraphError("the model has no graph")
    opsets = _opsets(model.opset_import)
    if opsets.get(OWN_DOMAIN, 0) > OWN_VERSION:
        raise GraphError(
            f"the model has format version {opsets[OWN_DOMAIN]} and this refgraph reads up to"
            f" {OWN_VERSION}; upgrade refgraph"
        )
    reader = _Reader(opsets, folder, defaults=model.ir_version >= 4, file=file, mapped=mapped)
    functions: dict[FunctionId, Function] = {}
    for proto in model.functions:
        inside = _Reader(opsets | _opsets(proto.opset_import), folder, True, mapped=mapped)
        function = inside.function(proto)
        if functions.setdefault(function.id, function) is not function:
            raise GraphError(f"the function {proto.name!r} is defined twice")
    header = {key: _prose(getattr(model, key)) for key in HEADER if model.HasField(key)}
    main, extras = reader.region(model.graph), read_extras(model, folder)
    return Program(main, functions, opsets, header, _metadata(model), extras=extras)


def read_node(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    return _Reader(opsets, None, True).node(proto)


def read_function(proto: onnx.FunctionProto, opsets: Mapping[str, int]) -> Function:
    return _Reader({**opsets, **_opsets(proto.opset_import)}, None, True).function(proto)


@dataclass(frozen=True)
class _Reader:
    opsets: Mapping[str, int]
    folder: Path | None
    defaults: bool
    """Before IR version 4 every initializer had to be listed as an input, and was still fixed."""
    depth: int = 0
    file: Path | None = None
    mapped: MappedFiles | None = None

    def region(self, graph: onnx.GraphProto) -> Region:
        named = [
            (one.name, read_tensor(one, self.folder, self.file, self.mapped))
            for one in graph.initializer
        ]
        named += [
            (one.values.name, read_sparse(one, self.folder)) for one in graph.sparse_initializer
        ]
        constants = dict(named)
        check_names(*constants)
        if len(constants) < len(named):
            raise GraphError(f"two initializers of {graph.name!r} have the same name")
        inputs = (one for one in graph.input if self.defaults or one.name not in constants)
        return Region(
            _prose(graph.name),
            tuple(map(read_port, inputs)),
            self.nodes(graph.node),
            tuple(map(read_port, graph.output)),
            constants,
            _hints(graph.value_info),
            _prose(graph.doc_string),
            _metadata(graph),
            read_extras(graph, self.folder),
        )

    def function(self, proto: onnx.FunctionProto) -> Function:
        check_names(proto.name, proto.domain, proto.overload, *proto.input, *proto.output)
        body = Region(
            proto.name,
            tuple(map(Port, proto.input)),
            self.nodes(proto.node),
            tuple(map(Port, proto.output)),
            hints=_hints(proto.value_info),
            doc=_prose(proto.doc_string),
            metadata=_metadata(proto),
            extras=read_extras(proto, self.folder),
        )
        check_names(*proto.attribute)
        defaults = self.attributes(proto.attribute_proto)
        identity = FunctionId(_domain(proto.domain), proto.name, proto.overload)
        return Function(identity, body, dict.fromkeys(proto.attribute) | defaults)

    def nodes(self, protos: Any) -> tuple[Node, ...]:
        """In a legal order. If there is none, the file's is kept and the verifier says why."""
        nodes = tuple(map(self.node, protos[:]))
        if is_legal(nodes):
            return nodes
        order = legal_order(nodes)
        return tuple(nodes[i] for i in order) if len(order) == len(nodes) else nodes

    def node(self, proto: onnx.NodeProto) -> Node:
        # Slicing a protobuf list is several times faster than iterating over it.
        op, domain, overload = proto.op_type, _domain(proto.domain), proto.overload
        inputs, outputs, name = trimmed(proto.input[:]), tuple(proto.output[:]), _prose(proto.name)
        try:
            check_names(op, domain, overload, *inputs, *outputs)
            attributes = self.attributes(listed) if (listed := proto.attribute[:]) else {}
        except RefgraphError as error:
            raise error.at(str(Node(_prose(op), inputs, outputs, name=name))) from None
        opset, doc = self.opsets.get(domain, 0), _prose(proto.doc_string)
        notes = doc, _metadata(proto), read_extras(proto, self.folder)
        return Node(op, inputs, outputs, attributes, domain, opset, name, overload, *notes)

    def attributes(self, protos: Iterable[AttributeProto]) -> dict[str, Any]:
        attributes = {}
        for proto in protos:
            check_names(proto.name, proto.ref_attr_name)
            if proto.name in attributes:
                raise GraphError(f"the attribute {proto.name!r} is given twice")
            attributes[proto.name] = self.attribute(proto)
        return attributes

    def attribute(self, proto: AttributeProto) -> Any:
        if proto.ref_attr_name:
            return AttributeRef(proto.ref_attr_name, proto.type)
        if read := _PLAIN.get(proto.type):
            return read(proto)
        match proto.type:
            case AttributeProto.TENSOR:
                return read_tensor(proto.t, self.folder, mapped=self.mapped)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse(proto.sparse_tensor, self.folder)
            case AttributeProto.GRAPH:
                check_depth(self.depth + 1)
                return replace(self, depth=self.depth + 1).region(proto.g)
        kind = AttributeProto.AttributeType.Name(proto.type)
        raise GraphError(f"the attribute {proto.name!r} is of kind {kind}, which no operator takes")


def read_port(proto: onnx.ValueInfoProto) -> Port:
    try:
        check_names(proto.name)
        notes = _prose(proto.doc_string), _metadata(proto), read_extras(proto)
        return Port(proto.name, read_type(proto.type), *notes)
    except RefgraphError as error:
        raise error.at(f"the type of {proto.name!r}") from None


def _hints(protos: Any) -> tuple[Port, ...]:
    """An exporter lists every value, and most differ from an earlier one only in their names."""
    ports: list[Port] = []
    by_rest: dict[bytes, Port] = {}
    for proto in protos[:]:
        name, data = proto.name, proto.SerializeToString()
        # A short name comes first, after one byte for its tag and one for its length.
        is_short = type(name) is str and name and data[1] < 128
        rest = data[2 + data[1] :] if is_short else None
        if twin := by_rest.get(rest) if rest else None:
            ports.append(Port(name, twin.type, twin.doc))
            continue
        ports.append(port := read_port(proto))
        if rest and port.extras is NO_EXTRAS and not port.metadata:
            by_rest[rest] = port
    return tuple(ports)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(one.domain): one.version for one in imports}
    check_names(*opsets)
    return opsets


def _domain(name: str) -> str:
    return ONNX_DOMAIN if name == "ai.onnx" else name


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _prose(text: Any) -> Any:
    """Text that has no meaning is kept even if it is not UTF-8, when protobuf gives it as bytes."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _metadata(proto: Any) -> dict[str, str]:
    entries = proto.metadata_props
    return {_prose(entry.key): _prose(entry.value) for entry in entries} if entries else {}
