"""If, Loop and calls. See `spec/control.md` and `spec/calls.md`."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import numpy as np

from refgraph.errors import GraphError
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.graphs import OWN_DOMAIN, Port
from refgraph.ir.values import (
    Buffer,
    Opt,
    Seq,
    Tensor,
    Value,
    join,
    map_tensors,
    same_type,
    type_of,
)
from refgraph.semantics import rules, shapes
from refgraph.semantics.choices import Choices
from refgraph.semantics.domains.onnx.flow import regions
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body

family = Family("Control flow")

SAME_RESULTS = Rule("The branches give results of the same kinds and dtypes; shapes may differ.")
CARRIED = Rule("The body gives a bool condition, then each carried value in its kind and dtype.")
FILLED = Rule("An optional that the body gives back as a plain value is not empty at the end.")

VERSIONS = (1, 11, 13, 16, 19, 21, 23, 24, 25)


def _if_types(cond: Tensor, *, then_branch: Body, else_branch: Body, results: int) -> list[Value]:
    regions.check_region(then_branch, 0, results)
    regions.check_region(else_branch, 0, results)
    known = shapes.single(cond)
    taken, other = (then_branch, else_branch) if known else (else_branch, then_branch)
    first = taken()
    try:
        second = other()
    except GraphError as error:
        # Exporters guard a branch with a test of the very shapes that would break it.
        if known is UNKNOWN or not regions.is_constraint(error):
            raise
        return first
    joined = [join(a, b) for a, b in zip(first, second, strict=True)]
    found = f"they give {regions.listing(first)} and {regions.listing(second)}"
    SAME_RESULTS.require(None not in joined, found)
    return [one for one in joined if one] if known is UNKNOWN else first


@family.structural(
    "If", VERSIONS, "bool -> any...", rules=(shapes.SINGLE, SAME_RESULTS), infer=_if_types
)
def if_(cond: Tensor, *, then_branch: Body, else_branch: Body, results: int) -> list[Value]:
    """Runs the branch that `cond` picks and gives its outputs. The other branch does not run.

    Takes:
        cond: A single truth value.
        then_branch: The graph that runs if it is true. It has no inputs.
        else_branch: The graph that runs if it is false. It has no inputs.
    Gives:
        given: One result for each output of the branch.
    Where:
        given: The shape of that output in the branch that runs.

    >>> run('''g (bool c, float x) => (float y) {
    ...   y = If(c) <then_branch = t () => (float a) { a = Add(x, x) },
    ...              else_branch = e () => (float b) { b = Mul(x, x) }>
    ... }''', c=False, x=3.0)
    [float32[] 9.0]
    """
    return then_branch() if shapes.single(cond) else else_branch()


def _loop_types(
    trips: Tensor | None = None,
    cond: Tensor | None = None,
    *initial: Value | None,
    body: Body,
    results: int,
) -> list[Value]:
    regions.check_region(body, 2 + len(initial), 1 + max(results, len(initial)))
    most = UNKNOWN if trips is None else shapes.single(trips)
    first = True if cond is None else shapes.single(cond)
    state = _starting_types(body, _first_state(cond, initial, body))
    try:
        state, given = _settle(body, state)
    except GraphError as error:
        # An inner region may be meant for later iterations only, when the shapes are others.
        if not regions.is_constraint(error) or not any(node.regions for node in body.region.nodes):
            raise
        shapeless = [map_tensors(value, lambda x: Tensor(x.dtype, None)) for value in state]
        state, given = _settle(body, shapeless)
    stays_true = cond is None or _stays_true(body, given[0])
    length: Dim = dims.maximum(most, 0) if first is True and stays_true else UNKNOWN
    if first is False or dims.at_least(0, most):
        length = 0
    stacked = [regions.stacked_type(value, length) for value in given[len(state) :]]
    return [*_final(state, given), *stacked]


def _starting_types(body: Body, state: list[Value]) -> list[Value]:
    """An empty sequence fits any type of item, so it gets that of what the body puts in it."""
    types = [type_of(value) for value in state]
    empty = [isinstance(value, Seq) and value.items == () for value in state]
    if any(empty):
        with suppress(GraphError):  # the pass on general types reports what is really wrong
            known = [a if keep else b for keep, a, b in zip(empty, state, types, strict=True)]
            given = body(type_of(_number(0, body)), *known)
            for position in np.flatnonzero(empty):
                types[position] = join(known[position], given[position]) or types[position]
    return types


def _settle(body: Body, state: list[Value]) -> tuple[list[Value], list[Value]]:
    """The carried types, widened until an iteration keeps them, and what the body then gives."""
    while True:
        given = body(type_of(_number(0, body)), *state)
        after = _like(state, given)
        widened = [one for one in map(join, state, after) if one]
        if len(widened) < len(state):
            CARRIED.fail(f"{regions.listing(state)} become {regions.listing(after)}")
        if all(map(same_type, state, widened)):
            return state, given
        state = widened


@family.structural(
    "Loop",
    VERSIONS,
    "setting(int64), bool, any? -> any...",
    rules=(shapes.SINGLE, CARRIED, regions.SCANNED, FILLED),
    open=(regions.EMPTY_SCAN,),
    infer=_loop_types,
)
def loop(
    trips: Tensor | None = None,
    cond: Tensor | None = None,
    *initial: Value,
    body: Body,
    results: int,
    choose: Choices,
) -> list[Value]:
    """Runs `body` at most `trips` times, while the condition holds.

    The body takes the iteration's number, the condition and the carried values. It gives the next
    condition, the next carried values, and any *scan outputs*: values that are collected from every
    iteration. A carried value may change its shape from one iteration to the next.

    Takes:
        trips: The most iterations, a single value. Without it there is no limit.
        cond: Whether the first iteration runs. Without it, the condition that the body gives is
            ignored. ONNX says so, although common runtimes stop on that condition.
        initial: The first value of each carried value.
        body: The graph of one iteration.
    Gives:
        given: First, the last value of each carried value.
        [iterations, *given]: Then each scan output, stacked.
    Where:
        given: The shape that the body gives the value in its last iteration.
        iterations: How often the body ran.

    >>> run('''g (int64 n, float x) => (float y, float[?] all) {
    ...   y, all = Loop(n, "", x) <body = b (i, c, v) => (c, w, v) { w = Add(v, v) }>
    ... }''', n=3, x=1.0)
    [float32[] 8.0, float32[3] [1.0, 2.0, 4.0]]
    """
    state = _first_state(cond, initial, body)
    stacks = [regions.Stack(body) for _ in range(results - len(initial))]
    given: list[Value] = []
    for i in count() if trips is None else range(shapes.single(trips)):
        assert isinstance(state[0], Tensor)
        if cond is not None and not shapes.single(state[0]):
            break
        given = body(_number(i, body), *state)
        state = _like(state, given)
        for stack, value in zip(stacks, given[len(state) :], strict=True):
            stack.add(value)
    if given:
        return [*_final(state, given), *(stack.result() for stack in stacks)]
    if not stacks and not any(isinstance(value, Opt) for value in state):
        return state[1:]
    would_give = body.types(type_of(_number(0, body)), *state)
    empty = regions.empty_stacks(body, would_give, len(state), choose)
    return [*_final(state, would_give), *empty]


def _number(i: int, body: Body) -> Tensor:
    return _one(np.int64(i), body.region.inputs[0])


def _one(element: np.generic, port: Port) -> Tensor:
    """A scalar, or a vector of one element if the body declares that, as some exporters do."""
    is_vector = isinstance(port.type, Tensor) and port.type.rank == 1
    return Tensor.of(np.array([element] if is_vector else element))


def _first_state(cond: Tensor | None, initial: Sequence[Value | None], body: Body) -> list[Value]:
    """The condition and the carried values, each made optional if the body declares it so."""
    state: list[Value] = [cond or _one(np.True_, body.region.inputs[1])]
    for value, port in zip(initial, body.region.inputs[2:], strict=True):
        if value is None:
            rules.ARITY.fail("a carried value is omitted")
        rules.BUFFERS_STAY.require(not isinstance(value, Buffer), "a buffer is carried")
        state += _like([port.type or value], [value])
    return state


def _like(before: Sequence[Value], given: Sequence[Value]) -> list[Value]:
    """A body may give a plain value for an optional one that it was handed."""
    return [
        Opt(new, present=True) if isinstance(old, Opt) and isinstance(new, Tensor | Seq) else new
        for old, new in zip(before, given, strict=False)
    ]


def _final(state: Sequence[Value], given: Sequence[Value]) -> list[Value]:
    """The carried values, of the kinds that the body gives."""
    final: list[Value] = []
    for value, last in zip(state[1:], given[1:], strict=False):
        if isinstance(value, Opt) and not isinstance(last, Opt):
            FILLED.require(value.present is not False, f"no iteration filled the {value}")
            value = value.element
        final.append(value)
    return final


def _stays_true(body: Body, condition: Value) -> bool:
    """Whether the body hands its condition on, or gives a constant true."""
    region = body.region
    copies = {region.inputs[1].name}
    for node in region.nodes:
        if node.callee == ("", "Identity", "") and node.inputs[0] in copies:
            copies.add(node.outputs[0])
    assert isinstance(condition, Tensor)
    return region.outputs[0].name in copies or shapes.single(condition) is True


_calls = Family("Calls", OWN_DOMAIN)


@_calls.structural("Call", (1,), "any? -> any...")
def call(*arguments: Value | None, body: Body) -> list[Value]:
    """What a node that names a function means: the function's body, on these arguments."""
    return body(*arguments)


(CALL,) = _calls.operators
"""Not in the table: no node names it."""
