"""The graphs that the state machine runs, each beside what it does in NumPy.

Each may take the buffers `a` and `b`, a tensor `x` of their size, and a small count `k`.
The chain `start` is there to begin with, and the output is `y`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from refgraph.check.case import Case
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Program
from refgraph.ir.values import Buffer, Tensor
from refgraph.onnx.files import parse_text
from refgraph.onnx.reader import from_proto

_IMPORTS = 'opset_import: ["" : 18, "refgraph" : 1, "local" : 1]'
_ADDING = """
    add_to (c0, buffer, v) => (c2) {
        c1, old = refgraph.BufferLoad(c0, buffer)
        new = Add(old, v)
        c2 = refgraph.BufferStore(c1, buffer, new)
    }"""

Meaning = Callable[[Array, Array, Array, int], Array]


@dataclass(frozen=True)
class MachineStep:
    name: str
    nodes: str
    writes: str
    meaning: Meaning
    """Changes `a` and `b` in place, and gives `y`."""

    def case(self, graph_name: str, dtype: str, values: Mapping[str, Array]) -> Case:
        program = _program(self.nodes, dtype)
        program = replace(program, main=replace(program.main, name=graph_name))
        return Case(program, {port.name: values[port.name] for port in program.main.inputs})


@cache
def _program(nodes: str, dtype: str) -> Program:
    declared = {"a": "T[n]", "b": "T[n]", "x": "T[n]", "k": "int64"}
    used = ", ".join(
        f"{t} {name}" for name, t in declared.items() if re.search(rf"\b{name}\b", nodes)
    )
    text = f"<ir_version: 8, {_IMPORTS}> g ({used}) => (T[n] y)"
    text += f" {{ start = refgraph.ChainStart() {nodes} }}"
    text += f' <domain: "local", {_IMPORTS}> {_ADDING}' if "add_to" in nodes else ""
    program = from_proto(parse_text(re.sub(r"\bT\b", dtype.replace("float32", "float"), text)))
    # ONNX's text has no way to write the type of a buffer.
    inputs = tuple(
        replace(port, type=Buffer(port.type.dtype, port.type.shape))
        if port.name in ("a", "b") and isinstance(port.type, Tensor)
        else port
        for port in program.main.inputs
    )
    return replace(program, main=replace(program.main, inputs=inputs))


MACHINE_STEPS: dict[str, MachineStep] = {}


def _step(nodes: str, writes: str = "") -> Callable[[Meaning], Meaning]:
    def define(meaning: Meaning) -> Meaning:
        MACHINE_STEPS[meaning.__name__] = MachineStep(meaning.__name__, nodes, writes, meaning)
        return meaning

    return define


@_step("c1, old = refgraph.BufferLoad(start, a)  y = Sub(old, x)")
def read(a: Array, b: Array, x: Array, k: int) -> Array:
    return a - x


@_step("c1, y = refgraph.BufferLoad(start, a)  c2 = refgraph.BufferStore(c1, a, x)", writes="a")
def store(a: Array, b: Array, x: Array, k: int) -> Array:
    before = a.copy()
    a[:] = x
    return before


@_step(
    """c1, old = refgraph.BufferLoad(start, a)
    new = Add(old, x)
    c2 = refgraph.BufferStore(c1, a, new)
    c3, y = refgraph.BufferLoad(c2, a)""",
    writes="a",
)
def add(a: Array, b: Array, x: Array, k: int) -> Array:
    a += x
    return a.copy()


@_step(
    """c1, first = refgraph.BufferLoad(start, a)
    c2, second = refgraph.BufferLoad(start, b)
    c3 = refgraph.BufferStore(c1, a, second)
    c4 = refgraph.BufferStore(c2, b, first)
    y = Sub(first, second)""",
    writes="ab",
)
def swap(a: Array, b: Array, x: Array, k: int) -> Array:
    a[:], b[:] = b.copy(), a.copy()
    return b - a


@_step(
    """one = Constant<value = T[1] {1}>()
    c1, own = refgraph.BufferCreate(start, one)
    c2, old = refgraph.BufferLoad(c1, own)
    new = Add(old, old)
    c3 = refgraph.BufferStore(c2, own, new)
    c4, last = refgraph.BufferLoad(c3, own)
    y = Mul(x, last)"""
)
def scratch(a: Array, b: Array, x: Array, k: int) -> Array:
    """A buffer that a run creates is new in each run."""
    return x * 2


@_step(
    """zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    size = Shape(x)
    place = Mod(k, size)
    head = Slice(x, zero, one)
    c1 = refgraph.BufferStoreSlice(start, a, head, place, one)
    c2, y = refgraph.BufferLoad(c1, a)""",
    writes="a",
)
def put(a: Array, b: Array, x: Array, k: int) -> Array:
    """As into a cache of keys and values."""
    a[k % a.size] = x[0]
    return a.copy()


@_step(
    """c1 = local.add_to(start, a, x)
    c2, y = refgraph.BufferLoad(c1, a)
    c3 = local.add_to(c2, b, x)
    c4 = local.add_to(c3, a, x)""",
    writes="ab",
)
def add_twice(a: Array, b: Array, x: Array, k: int) -> Array:
    a += 2 * x
    b += x
    return a - x


@_step(
    """zero = Constant<value = int64 {0}>()
    wanted = Greater(k, zero)
    c1 = If(wanted) <
        then_branch = yes () => (stored) { stored = refgraph.BufferStore(start, a, x) },
        else_branch = no () => (left) { left = refgraph.ChainMerge(start) }>
    c2, y = refgraph.BufferLoad(c1, a)""",
    writes="a",
)
def maybe_store(a: Array, b: Array, x: Array, k: int) -> Array:
    a[:] = x if k else a
    return a.copy()


@_step(
    """true = Constant<value = bool {1}>()
    c1 = Loop(k, true, start) <body = again (int64 i, bool going, c) => (bool still, next) {
        still = Identity(going)
        loaded, old = refgraph.BufferLoad(c, a)
        new = Add(old, x)
        next = refgraph.BufferStore(loaded, a, new)
    }>
    c2, y = refgraph.BufferLoad(c1, a)""",
    writes="a",
)
def add_often(a: Array, b: Array, x: Array, k: int) -> Array:
    a += k * x
    return a.copy()
