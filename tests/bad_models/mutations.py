"""Small random changes to a valid model. Most make it invalid; none may make refgraph crash."""

import warnings
from contextlib import suppress

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, helper, numpy_helper

import refgraph
from refgraph.onnx import from_proto, portable, to_proto
from refgraph.passes import fold_constants, inline_calls

LIMITS = refgraph.Limits(tensor_bytes=2**20, steps=200)
INTS = [0, 1, -1, 2, -2, 3, 5, -7, 64, 1000, 2**31, -(2**31), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
TEXTS = [b"", b"none", b"VALID", b"SAME_UPPER", b"linear", b"...", b"\xff"]
OPSETS = [-1, 0, 1, 6, 7, 8, 9, 10, 11, 12, 13, 17, 18, 21, 25, 29, 30]


def every(message, kind):
    """All messages of a kind, at any depth."""
    found = [message] if isinstance(message, kind) else []
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                found += every(inner, kind)
    return found


def bodies(model):
    return every(model, onnx.GraphProto | onnx.FunctionProto)


def drop_or_repeat(entries, random):
    if entries:
        position = random.randrange(len(entries))
        if random.random() < 0.6:
            del entries[position]
        else:
            entries.append(entries[position])


def change_a_list(model, feeds, random):
    owner = random.choice([model, *bodies(model), *every(model, onnx.NodeProto)])
    fields = ("input", "output", "node", "initializer", "attribute", "functions", "opset_import")
    drop_or_repeat(random.choice([getattr(owner, f) for f in fields if hasattr(owner, f)]), random)


def rename(model, feeds, random):
    nodes, ports = every(model, onnx.NodeProto), every(model, onnx.ValueInfoProto)
    lists = [names for one in (*nodes, *model.functions) for names in (one.input, one.output)]
    name = random.choice(["", random.choice([n for names in lists for n in names] or ["new"])])
    names = random.choice(lists or [[]])
    if names and random.random() < 0.75:
        names[random.randrange(len(names))] = name
    elif ports:
        random.choice(ports).name = name


def some_value(kind, random):
    match kind:
        case AttributeProto.INT:
            return random.choice(INTS)
        case AttributeProto.FLOAT:
            return random.choice(FLOATS)
        case AttributeProto.STRING:
            return random.choice(TEXTS)
        case AttributeProto.INTS | AttributeProto.FLOATS | AttributeProto.STRINGS:
            item = kind - AttributeProto.INTS + AttributeProto.INT
            return [some_value(item, random) for _ in range(random.choice([0, 1, 2, 2, 3, 4]))]
        case AttributeProto.TENSOR:
            return numpy_helper.from_array(np.ones(random.choice([(), (0,), (1,), (2, 2)])))
    return None


def change_an_attribute(model, feeds, random):
    """Its value, and now and then its kind. It may be one that the node did not have."""
    for node in random.sample(nodes := every(model, onnx.NodeProto), min(1, len(nodes))):
        kinds = {one.name: one.type for one in node.attribute}
        if isinstance(node.op_type, str) and onnx.defs.has(node.op_type):
            declared = onnx.defs.get_schema(node.op_type).attributes
            kinds |= {name: int(one.type) for name, one in sorted(declared.items())}
        name, kind = random.choice(list(kinds.items()) or [("axis", AttributeProto.INT)])
        kind = random.choice([1, 2, 3, 4, 6, 7, 8]) if random.random() < 0.1 else kind
        old = next((one for one in node.attribute if one.name == name), None)
        if old and old.ints and random.random() < 0.6:
            old.ints[random.randrange(len(old.ints))] = random.choice(INTS)
        elif (value := some_value(kind, random)) is not None:
            new = old or node.attribute.add()
            new.CopyFrom(helper.make_attribute(name, value, attr_type=kind))


def change_a_type(model, feeds, random):
    for tensor in every(model, onnx.TypeProto.Tensor | onnx.TensorProto):
        if random.random() < 0.25:
            is_type = isinstance(tensor, onnx.TypeProto.Tensor)
            if random.random() < 0.4:
                setattr(tensor, "elem_type" if is_type else "data_type", random.randrange(30))
            elif is_type and tensor.shape.dim and random.random() < 0.6:
                random.choice(tensor.shape.dim).dim_value = random.choice(INTS)
            else:
                drop_or_repeat(tensor.shape.dim if is_type else tensor.dims, random)


def change_an_opset(model, feeds, random):
    for entry in every(model, onnx.OperatorSetIdProto):
        if random.random() < 0.7:
            entry.version = random.choice(OPSETS)


def changed_array(x, random):
    shape = list(x.shape)
    match random.randrange(5):
        case 0 if shape:
            shape[random.randrange(len(shape))] = random.choice([0, 0, 1, 2, 3])
        case 1:
            drop_or_repeat(shape, random)
        case 2:
            shape.insert(random.randint(0, len(shape)), 1)
        case 3 if x.dtype.kind in "iuf":
            return x.astype(random.choice(["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]))
        case _ if x.size and x.dtype.kind in "iuf":
            odd = np.array(random.choice(FLOATS if x.dtype.kind == "f" else INTS))
            x = x.copy()
            x.flat[random.randrange(x.size)] = odd.astype(x.dtype)
    return np.resize(x, shape) if x.size and np.prod(shape) < 10**5 else x


def change_an_input(model, feeds, random):
    """The model is told of the change, or told less, so that the operators get to see it."""
    ports = [port for port in model.graph.input if isinstance(feeds.get(port.name), np.ndarray)]
    for port in random.sample(ports, min(1, len(ports))):
        x = feeds[port.name] = changed_array(feeds[port.name], random)
        shape = random.choice([x.shape, None, [None] * x.ndim])
        declared = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
        port.type.tensor_type.CopyFrom(declared.tensor_type)
        if random.random() < 0.3:  # as a constant, the verifier sees its contents
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
        for output in model.graph.output:
            output.ClearField("type")


def flip_a_byte(model, feeds, random):
    data = bytearray(model.SerializeToString())
    data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    try:
        model.CopyFrom(onnx.ModelProto.FromString(bytes(data)))
    except DecodeError:
        return


CHANGES = [change_a_list, rename, change_a_type, change_an_opset]
CHANGES += [change_an_attribute, change_an_input] * 3


def mutant(model, feeds, random):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    feeds = {name: np.array(x) if isinstance(x, np.generic) else x for name, x in feeds.items()}
    with np.errstate(all="ignore"):
        for change in random.choices(CHANGES, k=random.choice([0, 1, 1, 1, 2, 3])) or [flip_a_byte]:
            change(changed, feeds, random)
    return changed, feeds


def attempt(model, feeds):
    """Whether the model ran. Raises if anything ends in an error that is not one of ours."""
    with warnings.catch_warnings(action="ignore", category=refgraph.RefgraphWarning):
        try:
            program = from_proto(model)
            assert str(program)
            compiled = refgraph.compile(program, limits=LIMITS)
        except refgraph.RefgraphError:
            return False
        rewritten = [fold_constants(program, LIMITS), inline_calls(program)]
        rewritten.append(from_proto(to_proto(program)))
        with suppress(refgraph.GraphError):  # at an old opset, a sliced store has no export
            rewritten.append(portable.lower(program))
        try:
            compiled.run({p.name: feeds[p.name] for p in compiled.inputs if p.name in feeds})
        except refgraph.RefgraphError:
            return False
        for other in rewritten:
            refgraph.compile(other)
    return True
