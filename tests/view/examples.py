"""Small models with something to see in them."""

import numpy as np

from refgraph.dtype import DType
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops
from refgraph.ir import Node, Port, Program, Region, Tensor
from tests import support

X = np.linspace(-1, 2, 24, dtype=np.float32).reshape(2, 3, 4)


def scoped():
    """Shape arithmetic, a layer that fuses, and a node whose size depends on values."""
    return support.parse(f"""net (float[n,3,4] x) => (where, y)
        <float[4,5] w = {{{", ".join(["0.25"] * 20)}}}, float[5] b = {{1, 2, 3, 4, 5}},
         int64[1] rest = {{4}}> {{
        ["/flatten/Shape"] shape = Shape<end = 2>(x)
        ["/flatten/ReduceProd"] rows = ReduceProd(shape)
        ["/flatten/Concat"] target = Concat<axis = 0>(rows, rest)
        ["/flatten/Reshape"] flat = Reshape(x, target)
        ["/block/dense/MatMul"] product = MatMul(flat, w)
        ["/block/dense/Add"] sum = Add(product, b)
        ["/block/Constant"] two = Constant<value = float {{2}}>()
        ["/block/twice"] twice = Mul(sum, two)
        ["/pick/Relu"] positive = Relu(flat)
        ["/pick/NonZero"] found = NonZero(positive)
        ["/pick/Neg"] where = Neg(found)
        [last] y = Tanh(twice)
    }}""")


def normed():
    return support.parse(
        """g (float[2,4] x) => (y) <float two = {2}, float tiny = {1e-5}> {
        ["/norm/ReduceMean"] mean = ReduceMean<axes = [-1]>(x)
        ["/norm/Sub"] centred = Sub(x, mean)
        ["/norm/Pow"] squares = Pow(centred, two)
        ["/norm/ReduceMean_1"] variance = ReduceMean<axes = [-1]>(squares)
        ["/norm/Add"] safe = Add(variance, tiny)
        ["/norm/Sqrt"] deviation = Sqrt(safe)
        ["/norm/Div"] unit = Div(centred, deviation)
        ["/norm/Relu"] y = Relu(unit)
    }""",
        opset=13,
    )


def with_chains():
    state = BufferType(DType.float32, [4], DeviceRef.CPU())
    vector = TensorType(DType.float32, [4], DeviceRef.CPU())
    with Graph("totals", input_types=[state, vector]) as graph:
        with graph.add_subgraph("accumulate", input_types=[state, vector]) as step:
            total = step.inputs[0].buffer
            total[...] = total[...] + step.inputs[1].tensor
            step.output()
        total, x = graph.inputs[0].buffer, graph.inputs[1].tensor
        ops.call(step, total, x)
        ops.call(step, total, x * x)
        graph.output(total[...])
    return graph


def looped():
    return support.parse(f"""g (float[3,4] x) => (y)
        <int64 trips = {{100}}, float[4,4] w = {{{", ".join(["0.25"] * 16)}}}> {{
        [start] first = Neg(x)
        [loop] y = Loop(trips, "", first) <body = b (int64 i, bool go, state) => (more, next) {{
            more = Identity(go)  [step] next = MatMul(state, w) }}>
    }}""")


def from_pytorch():
    """As a `.pt2` file is read. One module is called twice."""

    def call(op, name, inputs, module, **attributes):
        origin = {"module": module, "source": "/private/net.py:7"}
        return Node(op, inputs, (name,), attributes, "aten", 1, name, metadata=origin)

    nodes = (
        call("relu", "relu", ("x",), "layers.0.act"),
        call("permute", "permute", ("fc.weight",), "layers.0.fc", dims=(1, 0)),
        call("addmm", "addmm", ("fc.bias", "relu", "permute"), "layers.0.fc"),
        call("relu", "relu_1", ("addmm",), "layers.0.act"),
        call("add.Tensor", "add", ("x", "relu_1"), ""),
    )
    weights = {"fc.weight": np.eye(4, dtype=np.float32), "fc.bias": X[0, 0]}
    given = Port("x", Tensor(X.dtype, (3, 4)))
    return Program(Region("Net", (given,), nodes, (Port("add"),), weights), opsets={"aten": 1})


def flat(count):
    nodes = "\n".join(f"[Neg_{i}] x{i + 1} = Neg(x{i})" for i in range(count))
    return support.program(f"g (float[2] x0) => (x{count}) {{ {nodes} }}")


def tangled(seed, count=60):
    """Nodes in random scopes, which read from anywhere before them, so that groups form cycles."""
    random, lines = np.random.default_rng(seed), []
    for i in range(1, count):
        scope = "/".join(random.choice(list("abc"), random.integers(3)))
        a, b = np.maximum(i - random.geometric(0.25, 2), 0)
        lines.append(f'["/{scope}/n{i}"] x{i} = Add(x{a}, x{b})')
    return support.program(f"g (float[2] x0) => (x{count - 1}, x5) {{ {' '.join(lines)} }}")


def by_name(overlay):
    return {node["name"] or node["outputs"][0]: node for node in overlay["nodes"]}
