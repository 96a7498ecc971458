"""Whether loading, verifying, running, optimising and saving take time in proportion to the nodes.

    python benchmarks/scaling.py [NODES]

Each graph is made with NODES, by default 10,000, and with ten times as many. Times are CPU time,
the best of three for the smaller graph.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import refgraph
from refgraph.ir import Buffer, Node, Port, Program, Region, Tensor
from refgraph.passes import OptimizationOptions, optimize

VECTOR = Tensor(np.dtype(np.float32), (4,))


def node(op, inputs, *outputs, domain=""):
    return Node(op, tuple(inputs), outputs, domain=domain, opset=1 if domain else 21)


def line(count):
    """As deep as it is long, with a weight of its own for every third node."""
    nodes, weights = [], {}
    for i in range(count):
        op = ("Add", "Tanh", "Identity")[i % 3]
        if op == "Add":
            weights[f"w{i}"] = np.float32([i, 1, 2, 3])
        nodes.append(node(op, [f"v{i}", *[f"w{i}"] * (op == "Add")], f"v{i + 1}"))
    return Region("g", (Port("v0", VECTOR),), tuple(nodes), (Port(f"v{count}"),), weights)


def fan(count):
    """One value that half of the nodes read, and one node that reads half of the values."""
    weights = {f"w{i}": np.float32([i, 1, 2, 3]) for i in range(count // 2)}
    nodes = [node("Mul", ["v0", name], f"p{name}") for name in weights]
    nodes += [node("Tanh", [f"p{name}"], f"t{name}") for name in weights]
    nodes.append(node("Max", [f"t{name}" for name in weights], "y"))
    return Region("g", (Port("v0", VECTOR),), tuple(nodes), (Port("y"),), weights)


def effects(count):
    """A buffer that is read and written over and over."""
    nodes = [node("ChainStart", [], "c0", domain="refgraph")]
    for i in range(count // 3):
        nodes.append(node("BufferLoad", [f"c{i}", "v0"], f"d{i}", f"a{i}", domain="refgraph"))
        nodes.append(node("Tanh", [f"a{i}"], f"b{i}"))
        nodes.append(node("BufferStore", [f"d{i}", "v0", f"b{i}"], f"c{i + 1}", domain="refgraph"))
    return Region(
        "g", (Port("v0", Buffer(VECTOR.dtype, VECTOR.shape)),), tuple(nodes), (Port("b0"),)
    )


def seconds(region, file):
    found = {}

    def timed(name, work):
        gc.collect()
        start = time.process_time()
        result = work()
        found[name] = time.process_time() - start
        return result

    feeds = {"v0": np.ones(4, np.float32)}
    timed("save", lambda: refgraph.save(Program(region, opsets={"": 21, "refgraph": 1}), file))
    program = timed("load", lambda: refgraph.load(file))
    model = timed("verify", lambda: refgraph.compile(program))
    timed("run", lambda: model.run(feeds))
    fast = refgraph.compile(program, "cpu", threads=1)
    timed("plan and run", lambda: fast.run(feeds))
    model = fast = None
    timed("optimise", lambda: optimize(program, OptimizationOptions(constant_folding=True)))
    return found


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        for make in (line, fan, effects):
            small = [seconds(make(count), file) for _ in range(3)]
            print(make.__name__, flush=True)
            for name, large in seconds(make(10 * count), file).items():
                best = min(one[name] for one in small)
                print(f"  {name:<14}{best:7.2f} s{large:8.2f} s   ratio {large / best:5.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
