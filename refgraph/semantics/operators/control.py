"""Operators that run regions. See `spec/graphs.md` and `spec/calls.md`."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from refgraph.errors import GraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.graphs import OWN_DOMAIN
from refgraph.ir.values import Buffer, Opt, Tensor, Value, join, same_type, type_of
from refgraph.semantics import rules, shapes
from refgraph.semantics.choices import Choices, Open
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body

family = Family("Control flow")

SAME_RESULTS = Rule("The branches give results of the same kinds and dtypes; shapes may differ.")
CARRIED = Rule("The body gives a bool condition, then each carried value in its kind and dtype.")
SCANNED = Rule("A scan output is a tensor, of the same shape in every iteration.")

EMPTY_SCAN = Open(
    "After no iterations, only the length 0 of a scan output is fixed. Canonically its other sizes"
    " are those that the body would give, with 0 for any that only a run could tell.",
    undefined=True,
)

VERSIONS = (1, 11, 13, 16, 19, 21, 23, 24, 25)


def check_region(body: Body, inputs: int, outputs: int) -> None:
    found = len(body.region.inputs), len(body.region.outputs)
    rules.REGION_ARITY.require(
        found == (inputs, outputs),
        f"{body.region.name!r} has {found[0]} input(s) and {found[1]} output(s), not {inputs} and"
        f" {outputs}",
    )


def _if_types(cond: Tensor, *, then_branch: Body, else_branch: Body, results: int) -> list[Value]:
    check_region(then_branch, 0, results)
    check_region(else_branch, 0, results)
    known = shapes.single(cond)
    taken, other = (then_branch, else_branch) if known else (else_branch, then_branch)
    first = taken()
    try:
        second = other()
    except GraphError as error:
        # Exporters guard a branch with a test of the very shapes that would break it.
        if known is UNKNOWN or ".C" not in (error.rule or ""):
            raise
        return first
    joined = [join(a, b) for a, b in zip(first, second, strict=True)]
    SAME_RESULTS.require(None not in joined, f"they give {_listing(first)} and {_listing(second)}")
    return [one for one in joined if one] if known is UNKNOWN else first


@family.structural(
    "If", VERSIONS, "bool -> any...", rules=(shapes.SINGLE, SAME_RESULTS), infer=_if_types
)
def if_(cond: Tensor, *, then_branch: Body, else_branch: Body, results: int) -> list[Value]:
    """Runs the branch that `cond` picks and gives its outputs. The other branch does not run.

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
    check_region(body, 2 + len(initial), 1 + max(results, len(initial)))
    most = UNKNOWN if trips is None else shapes.single(trips)
    first = True if cond is None else shapes.single(cond)
    state = [Tensor(dtypes.BOOL, () if cond is None else cond.shape), *_carried(initial, body)]
    state = [type_of(value) for value in state]
    while True:  # widen the carried types until one more iteration keeps them
        given = body(Tensor(dtypes.INT64, ()), *state)
        after = _like(state, given)
        widened = [one for one in map(join, state, after) if one]
        CARRIED.require(len(widened) == len(state), f"{_listing(state)} become {_listing(after)}")
        if all(map(same_type, state, widened)):
            break
        state = widened
    counted = cond is None or (first is True and _stays_true(body, given[0]))
    length = dims.maximum(most, 0) if counted else UNKNOWN
    return [*state[1:], *(stacked_type(value, length) for value in given[len(state) :])]


@family.structural(
    "Loop",
    VERSIONS,
    "int64, bool, any? -> any...",
    rules=(shapes.SINGLE, CARRIED, SCANNED),
    open=(EMPTY_SCAN,),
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
    """Runs `body` at most `trips` times, while the condition holds. Without `cond`, the condition
    that the body gives is ignored.

    The body takes the iteration's number, the condition and the carried values. It gives the next
    condition, the next carried values, and any scan outputs, which are stacked along a new first
    axis. The results are the last carried values, then the scan outputs.

    >>> run('''g (int64 n, float x) => (float y, float[?] all) {
    ...   y, all = Loop(n, "", x) <body = b (i, c, v) => (c, w, v) { w = Add(v, v) }>
    ... }''', n=3, x=1.0)
    [float32[] 8.0, float32[3] [1.0, 2.0, 4.0]]
    """
    state = [cond or Tensor.of(np.array(True)), *_carried(initial, body)]
    scanned: list[list[Value]] = []
    for i in count() if trips is None else range(shapes.single(trips)):
        assert isinstance(state[0], Tensor)
        if cond is not None and not shapes.single(state[0]):
            break
        given = body(Tensor.of(np.array(i, np.int64)), *state)
        state = _like(state, given)
        scanned.append(given[len(state) :])
    if scanned or results == len(initial):
        return [*state[1:], *map(stack, zip(*scanned, strict=True))]
    would_give = body.types(Tensor(dtypes.INT64, ()), *state)[len(state) :]
    return [*state[1:], *(empty_stack(value, choose) for value in would_give)]


def _carried(initial: Sequence[Value | None], body: Body) -> list[Value]:
    """The first carried values, each made optional if the body declares it so."""
    values: list[Value] = []
    for value, port in zip(initial, body.region.inputs[2:], strict=True):
        if value is None:
            rules.ARITY.fail("a carried value is omitted")
        rules.BUFFERS_STAY.require(not isinstance(value, Buffer), "a buffer is carried")
        values += _like([port.type or value], [value])
    return values


def _like(before: Sequence[Value], given: Sequence[Value]) -> list[Value]:
    """A body may give a plain value for an optional one that it was handed."""
    return [
        Opt(new, present=True) if isinstance(old, Opt) and not isinstance(new, Opt) else new  # type: ignore[arg-type]
        for old, new in zip(before, given, strict=False)
    ]


def _stays_true(body: Body, condition: Value) -> bool:
    """Whether the body hands its condition on, or gives a constant true."""
    region = body.region
    copies = {region.inputs[1].name}
    for node in region.nodes:
        if node.callee == ("", "Identity", "") and node.inputs[0] in copies:
            copies.add(node.outputs[0])
    assert isinstance(condition, Tensor)
    return region.outputs[0].name in copies or shapes.single(condition) is True


def stacked_type(value: Value, length: dims.Dim) -> Tensor:
    if not isinstance(value, Tensor):
        SCANNED.fail(f"found {value}")
    return Tensor(value.dtype, None if value.shape is None else (length, *value.shape))


def stack(values: Sequence[Value]) -> Tensor:
    tensors = [value for value in values if isinstance(value, Tensor)]
    first = tensors[0]
    for other in tensors:
        SCANNED.require(other.shape == first.shape, f"found {first}, then {other}")
    data = np.stack([tensor.array for tensor in tensors])
    return Tensor(first.dtype, data.shape, data)


def empty_stack(would_give: Value, choose: Choices) -> Tensor:
    assert isinstance(would_give, Tensor)
    sizes = [size if isinstance(size, int) else 0 for size in would_give.shape or ()]
    return Tensor.of(choose.undefined(EMPTY_SCAN, np.zeros((0, *sizes), would_give.dtype)))


def _listing(values: Sequence[Value]) -> str:
    return f"({', '.join(map(str, values))})"


_calls = Family("Calls", OWN_DOMAIN)


@_calls.structural("Call", (1,), "any? -> any...")
def call(*arguments: Value | None, body: Body) -> list[Value]:
    """What a node that names a function means: the function's body, on these arguments."""
    return body(*arguments)


(CALL,) = _calls.operators
"""Not in the table: no node names it."""
