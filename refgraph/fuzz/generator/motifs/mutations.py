"""Changing one detail of any sketch. No mutation knows which motif it is given.

A rewrite that lacks a precondition still fires on the changed pattern, and is then wrong.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from refgraph.data import elements
from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.motifs.sketch import Leaf, Line, Sketch
from refgraph.fuzz.generator.scope import Unfit
from refgraph.ir import dtypes

E = TypeVar("E", Leaf, Line)

_KIN = [
    "Add Sub Mul Div Max",
    "Min Max",
    "Relu LeakyRelu Abs Sigmoid Tanh Elu",
    "Sqrt Abs Exp",
    "Erf Tanh",
    "MaxPool AveragePool LpPool",
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2",
    "Softmax LogSoftmax",
    "Less LessOrEqual Greater GreaterOrEqual Equal",
    "ArgMax ArgMin",
]
_TWO_SIDED = frozenset(
    ["Sub", "Div", "Pow", "MatMul", "Concat", "Less", "Greater", "Where", "Clip"]
)
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "Gemm")
_OTHER_DTYPES = ("int32", "int64", "float16", "float64", "int64", "float32", "uint8")


def mutated(sketch: Sketch) -> tuple[Sketch, str]:
    """A changed copy, with the name of the mutation."""
    for _ in range(4):
        copy, mutation = replace(sketch, entries=list(sketch.entries)), sketch.choice(_MUTATIONS)
        try:
            mutation(copy)
        except Unfit:
            continue  # the sketch has no such detail
        return copy, mutation.__name__.strip("_")
    raise Unfit


def _pick(m: Sketch, kind: type[E], fits: Callable[[E], object]) -> tuple[int, E]:
    found = [(i, x) for i, x in enumerate(m.entries) if isinstance(x, kind) and fits(x)]
    if not found:
        raise Unfit
    return m.choice(found)


def _settings(m: Sketch, line: Line) -> dict[str, object]:
    """What a line states, and what it leaves at a default that could be otherwise."""
    if not m.scope.draft.allows(line.op):
        raise Unfit
    signature = signature_of(line.op, m.opset)
    defaults = {
        name: attribute.default
        for name, attribute in signature.attributes.items()
        if signature.has(name, m.opset)
        and (attributes.choices(line.op, name) or name == "axis")
        and attribute.default is not None
    }
    return defaults | {name: x for name, x in line.parameters.items() if x is not None}


def _attribute(m: Sketch) -> None:
    """In one line, or in all the lines of that operator which agree on it."""
    place, line = _pick(m, Line, lambda line: _settings(m, line))
    name, old = m.choice(list(_settings(m, line).items()))
    dropped = name in line.parameters and name in ("perm", "axis", "axes") and m.chance(0.15)
    new = (
        None
        if dropped and "queeze" not in line.op
        else attributes.varied(m.source, line.op, name, old)
    )
    everywhere = m.chance(0.4)
    for at, other in enumerate(m.entries):
        alike = isinstance(other, Line) and other.op == line.op
        if isinstance(other, Line) and (at == place or (everywhere and alike)):
            m.entries[at] = replace(other, parameters={**other.parameters, name: new})


def _constant(m: Sketch) -> None:
    place, leaf = _pick(m, Leaf, lambda leaf: leaf.values is not None and leaf.values.size)
    assert leaf.values is not None
    values = leaf.values.reshape(-1)
    if leaf.role == "parameter":
        values = np.array(attributes.varied(m.source, "", "", values.tolist()))
    else:
        values = values.astype(np.float64)
        at = m.integer(0, values.size - 1)
        values[at] = _other_number(m, float(values[at]))
    m.entries[place] = replace(leaf, values=values.reshape(leaf.shape))


def _other_number(m: Sketch, x: float) -> float:
    if dtypes.is_float(m.dtype) and m.chance(0.6):
        return elements.nearly(m.source, x)
    return m.choice([y for y in (x + 1, x - 1, -x, 2 * x, 0, 1, 3) if y != x])


def _rank(m: Sketch) -> None:
    """An operand that broadcasts along other axes, or adds some."""
    lines = (x for x in m.entries if isinstance(x, Line) and x.op in _BROADCASTING)
    free = {m.entries[place] for line in lines for place in line.inputs if place is not None}
    picky = bool(free) and m.chance(0.8)
    place, leaf = _pick(m, Leaf, lambda x: (x in free and x.role == "constant") if picky else x)
    widest = max((x.shape for x in m.entries if isinstance(x, Leaf)), key=len)
    core = tuple(size for size in leaf.shape if size != 1)
    ones = (1,) * (len(widest) + 1 - len(leaf.shape))
    shapes = [(*ones, *leaf.shape), (*ones, *leaf.shape), (1, *leaf.shape), (*leaf.shape, 1), core]
    shapes += [(*core, 1), (*core, 1, 1), widest[-1:], widest, (2, *widest), core, (1,)]
    shape = m.choice([one for one in shapes if one != leaf.shape])
    values = leaf.values
    if values is not None and math.prod(shape) == values.size:
        values = values.reshape(shape)
    elif leaf.role == "parameter" or not math.prod(shape):
        raise Unfit
    elif values is not None:
        values = np.resize(values, shape).astype(np.float64)
        if m.chance(0.5):  # only its first element is still what the pattern has
            values.flat[1:] += 1 + np.arange(values.size - 1) % 2
    m.entries[place] = replace(leaf, shape=shape, values=values)


def _dtype(m: Sketch) -> None:
    lines = [entry for entry in m.entries if isinstance(entry, Line)]
    allowed = [operands.dtypes_for(m.scope, line.op, int(line.op == "Where")) for line in lines]
    others = [dtypes.BY_NAME[name] for name in _OTHER_DTYPES]
    others = [x for x in others if x != m.dtype and all(x in some for some in allowed)]
    if not others:
        raise Unfit
    m.dtype = m.choice(others)


def _reader(m: Sketch) -> None:
    m.read_outside, _ = _pick(m, Line, lambda line: line is not m.entries[-1])


def _fed(m: Sketch) -> None:
    """What looks like a constant is an input, or only an input's default."""
    place, leaf = _pick(m, Leaf, lambda leaf: leaf.role == "constant")
    overridable = "defaults" in m.scope.draft.constraints.features and m.chance(0.75)
    m.entries[place] = replace(leaf, role="default" if overridable else "input")


def _operator(m: Sketch) -> None:
    def kin(line: Line) -> list[str]:
        family = next((names.split() for names in _KIN if line.op in names.split()), [])
        return [op for op in family if op != line.op]

    place, line = _pick(m, Line, kin)
    m.entries[place] = replace(line, op=m.choice(kin(line)))


def _order(m: Sketch) -> None:
    place, line = _pick(m, Line, lambda line: line.op in _TWO_SIDED and len(line.inputs) > 1)
    m.entries[place] = replace(line, inputs=(*line.inputs[:-2], *line.inputs[:-3:-1]))


def _stranger(m: Sketch) -> None:
    """Where the pattern reads one value twice, it now reads two."""
    lines = [entry for entry in m.entries if isinstance(entry, Line)]
    reads = [place for line in lines for place in line.inputs]
    twice, leaf = _pick(m, Leaf, lambda x: x.role == "data" and reads.count(m.entries.index(x)) > 1)
    place, line = _pick(m, Line, lambda line: twice in line.inputs)
    m.entries.insert(0, replace(leaf, role="input"))
    m.entries[1:] = [entry.moved(1) for entry in m.entries[1:]]
    inputs = list(line.moved(1).inputs)
    inputs[line.inputs.index(twice)] = 0
    m.entries[place + 1] = replace(line, inputs=tuple(inputs))


def _boundary(m: Sketch) -> None:
    """Data on which the rewritten form is another function."""
    if "boundary_values" not in m.scope.draft.constraints.features:
        raise Unfit
    place, leaf = _pick(m, Leaf, lambda leaf: leaf.role == "data")
    flavour = m.choice(["not finite", "zeros", "huge", "negative", "small", "extreme"])
    m.entries[place] = replace(leaf, flavour=flavour)


_MUTATIONS = (
    *[_attribute] * 8,
    *[_constant] * 8,
    *[_rank] * 6,
    *[_reader] * 3,
    *[_dtype, _fed, _boundary] * 2,
    *[_operator, _order, _stranger],
)
