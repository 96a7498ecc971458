"""Backends with one fault each. They rewrite the model, then hand it to onnxruntime.

A fault needs a pattern of nodes, and a style says how the backend picks the one to spoil:

- `name`: by the name of its main node, whatever is around that;
- `pattern`: by the name of the weight that it reads, and only if the whole pattern is there;
- `fused`: likewise, and only if no value inside the pattern is an output, as a fusion would;
- `position`: by counting the main nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests import support

STYLES = ("name", "pattern", "fused", "position")


def _constant(name, value):
    tensor = numpy_helper.from_array(np.array(value, np.float32))
    return helper.make_node("Constant", [], [name], value=tensor)


def _half_inputs(node):
    nodes = []
    for i, name in enumerate(node.input):
        nodes.append(helper.make_node("Cast", [name], [f"p/half{i}"], to=TensorProto.FLOAT16))
        nodes.append(helper.make_node("Cast", [f"p/half{i}"], [f"p/in{i}"], to=TensorProto.FLOAT))
    return [*nodes, helper.make_node("MatMul", ["p/in0", "p/in1"], node.output)]


def _tanh_for_erf(node):
    """GELU's tanh form, in terms of Erf's argument u = x / √2."""
    (u,) = node.input
    return [
        _constant("p/a", 2 * 0.044715 * 2 / np.sqrt(np.pi)),
        _constant("p/b", 2 / np.sqrt(np.pi)),
        helper.make_node("Mul", [u, u], ["p/square"]),
        helper.make_node("Mul", ["p/square", "p/a"], ["p/scaled"]),
        helper.make_node("Add", ["p/scaled", "p/b"], ["p/factor"]),
        helper.make_node("Mul", ["p/factor", u], ["p/inner"]),
        helper.make_node("Tanh", ["p/inner"], node.output),
    ]


def _large_epsilon(node):
    add = helper.make_node("Add", [node.input[0], "p/epsilon"], node.output)
    return [_constant("p/epsilon", 1e-5), add]


def _divided_by_one_less(node):
    mean = helper.make_node("ReduceMean", node.input, ["p/mean"], axes=[-1])
    return [
        mean,
        helper.make_node("Size", [node.input[0]], ["p/all"]),
        helper.make_node("Size", ["p/mean"], ["p/rows"]),
        helper.make_node("Div", ["p/all", "p/rows"], ["p/count"]),
        helper.make_node("Cast", ["p/count"], ["p/n"], to=TensorProto.FLOAT),
        _constant("p/one", 1),
        helper.make_node("Sub", ["p/n", "p/one"], ["p/less"]),
        helper.make_node("Div", ["p/n", "p/less"], ["p/ratio"]),
        helper.make_node("Mul", ["p/mean", "p/ratio"], node.output),
    ]


@dataclass(frozen=True)
class Fault:
    pattern: tuple[str, ...]
    """Operators, each of which reads the one before."""
    main: int
    rewrite: Callable


_NORM = ("Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul")
FAULTS = {
    "float16 matmul": Fault(("MatMul", "Add"), 0, _half_inputs),
    "tanh gelu": Fault(("Add", "Div", "Erf", "Add", "Mul", "Mul"), 2, _tanh_for_erf),
    "epsilon": Fault(_NORM, 3, _large_epsilon),
    "variance": Fault(_NORM, 2, _divided_by_one_less),
}


def matches(graph, fault):
    """Every line of nodes that fits the fault's pattern."""
    readers = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    sites = [[node] for node in graph.node if node.op_type == fault.pattern[0]]
    for op in fault.pattern[1:]:
        sites = [
            [*site, node]
            for site in sites
            for node in readers.get(site[-1].output[0], ())
            if node.op_type == op
        ]
    return [site for site in sites if _weights(graph, site)]


def _weights(graph, site):
    stored = {one.name for one in graph.initializer if one.dims}
    return {name for node in site for name in node.input if name in stored}


def plant(model, fault, style, place):
    """The backend, the name of the node that it gets wrong, and those of the whole pattern."""
    site = matches(model.graph, fault)[place]
    name, op = site[fault.main].name, fault.pattern[fault.main]
    weights = _weights(model.graph, site)
    position = [node.name for node in model.graph.node if node.op_type == op].index(name)

    def victims(graph):
        if style == "name":
            return [node for node in graph.node if node.name == name]
        if style == "position":
            return [node for node in graph.node if node.op_type == op][position : position + 1]
        shown = {one.name for one in graph.output} if style == "fused" else set()
        return [
            found[fault.main]
            for found in matches(graph, fault)
            if _weights(graph, found) >= weights
            and shown.isdisjoint(node.output[0] for node in found[:-1])
        ]

    def backend(given, feeds):
        for victim in victims(given.graph)[:1]:
            at = [node.output[0] for node in given.graph.node].index(victim.output[0])
            replacement = fault.rewrite(victim)
            del given.graph.node[at]
            for offset, node in enumerate(replacement):
                given.graph.node.insert(at + offset, node)
        return support.onnxruntime_run(given, feeds)

    return backend, name, [node.name for node in site]


def encoder(layers=3, width=32):
    """The feed-forward half of a transformer, node for node as exporters write it."""
    random = np.random.default_rng(0)
    nodes, weights = [], {}

    def add(op, *inputs, **attributes):
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def number(value):
        return add("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def weight(*shape):
        values = random.standard_normal(shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)
        weights[name := f"weight_{len(weights)}"] = values.astype(np.float32)
        return name

    x = "x"
    for _ in range(layers):
        h = add("Add", add("MatMul", x, weight(width, 2 * width)), weight(2 * width))
        gate = add("Add", add("Erf", add("Div", h, number(np.sqrt(2)))), number(1))
        h = add("Mul", add("Mul", h, gate), number(0.5))
        h = add("Add", add("Add", add("MatMul", h, weight(2 * width, width)), weight(width)), x)
        centred = add("Sub", h, add("ReduceMean", h, axes=[-1]))
        variance = add("ReduceMean", add("Pow", centred, number(2)), axes=[-1])
        unit = add("Div", centred, add("Sqrt", add("Add", variance, number(1e-12))))
        x = add("Add", add("Mul", unit, weight(width)), weight(width))
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [8, width]) for n in ("x", x)]
    stored = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "encoder", ports[:1], ports[1:], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
