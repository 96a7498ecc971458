"""Scan: a region run on each slice of some tensors."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value, shapes_differ, span, type_of
from refgraph.semantics import rules, shapes
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.flow import regions
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body, Ints

family = Family("Scans")

SCAN_INPUTS = Rule("`num_scan_inputs` is at least 1 and at most the number of inputs.")
ONE_EACH = Rule("A list of axes or directions has one entry for each scan input or output.")
DIRECTION = Rule("A direction is 0 or 1.")
SAME_LENGTH = Rule("The scan inputs are equally long on the axes that are scanned.")
STATE = Rule("The body gives each state in the dtype and the shape in which it took it.")
SAME_BATCH = Rule("All inputs have the same size on their first axis, and `lengths` has no other.")
LENGTHS = Rule("Each of `lengths` is at least 0 and at most the size of the scanned axis.")

PADDING = Unspecified(
    "Past a sequence's own length, a scan output is undefined. Canonically it holds zeros.",
    undefined=True,
)

_RULES = (SCAN_INPUTS, ONE_EACH, DIRECTION, shapes.AXIS, SAME_LENGTH, STATE, regions.SCANNED)


def _split(inputs: Sequence[Value | None], scanned: int) -> tuple[list[Tensor], list[Tensor]]:
    """The states and the scan inputs."""
    for x in inputs:
        rules.OPERAND_TYPES.require(isinstance(x, Tensor), f"an input is {x}, not a tensor")
    SCAN_INPUTS.require(1 <= scanned <= len(inputs), f"it is {scanned} for {len(inputs)} input(s)")
    tensors = cast(list[Tensor], list(inputs))
    return tensors[:-scanned], tensors[-scanned:]


def _each(entries: Ints | None, count: int) -> Ints:
    ONE_EACH.require(entries is None or len(entries) == count, f"found {entries} for {count}")
    return entries or (0,) * count


def _directions(entries: Ints | None, count: int) -> Ints:
    DIRECTION.require(set(entries or ()) <= {0, 1}, f"found {entries}")
    return _each(entries, count)


def _slices(inputs: Sequence[Tensor], axes: Ints, rule: Rule) -> tuple[Dim, list[Tensor]]:
    """How many slices the inputs have along these axes, and the type of a slice of each."""
    lengths: list[Dim] = []
    slices = []
    for x, axis in zip(inputs, axes, strict=True):
        if x.shape is None:
            slices.append(type_of(x))
        else:
            axis = shapes.check_axis(axis, len(x.shape))
            lengths.append(x.shape[axis])
            slices.append(Tensor(x.dtype, shapes.replaced(x.shape, axis)))
    return shapes.merge_dims(rule, "the sizes", *(lengths or [UNKNOWN])), slices


def _next_state(state: Sequence[Tensor], given: Sequence[Value]) -> list[Tensor]:
    for old, new in zip(state, given, strict=False):
        fits = isinstance(new, Tensor) and new.dtype == old.dtype
        if not fits or shapes_differ(old.shape, cast(Tensor, new).shape):
            STATE.fail(f"{old} becomes {new}")
    return cast(list[Tensor], given[: len(state)])


def _body_types(body: Body, state: list[Tensor], slices: list[Tensor], results: int) -> list[Value]:
    """The types of the scan outputs of one iteration."""
    regions.check_region(body, len(state) + len(slices), max(results, len(state)))
    given = body(*map(type_of, state), *slices)
    _next_state(state, given)
    return given[len(state) :]


def _scan_types(
    *inputs: Value | None,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints | None,
    scan_input_directions: Ints | None,
    scan_output_axes: Ints | None,
    scan_output_directions: Ints | None,
    results: int,
) -> list[Value]:
    state, scanned = _split(inputs, num_scan_inputs)
    _directions(scan_input_directions, len(scanned))
    length, slices = _slices(scanned, _each(scan_input_axes, len(scanned)), SAME_LENGTH)
    given = _body_types(body, state, slices, results)
    _directions(scan_output_directions, len(given))
    outputs: list[Value] = [type_of(x) for x in state]
    for value, axis in zip(given, _each(scan_output_axes, len(given)), strict=True):
        x = regions.stacked_type(value)
        if x.shape is not None:
            axis = shapes.check_axis(axis, len(x.shape) + 1)
            x = Tensor(x.dtype, (*x.shape[:axis], length, *x.shape[axis:]))
        outputs.append(x)
    return outputs


@family.structural(
    "Scan",
    (9, 11, 16, 19, 21, 23, 24, 25),
    "any -> any...",
    rules=_RULES,
    open=(regions.EMPTY_SCAN,),
    infer=_scan_types,
)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    results: int,
    choose: Choices,
) -> list[Value]:
    """Runs `body` on one slice after another of some tensors, the *scan inputs*, and carries states
    from each iteration to the next.

    The body takes the states and one slice of each scan input. It gives the next states, and one
    slice of each *scan output*. An omitted list of axes or directions is all zeros.

    Takes:
        inputs: The first states, then the scan inputs.
        body: The graph of one iteration.
        num_scan_inputs: How many of the inputs are scan inputs.
        scan_input_axes: For each scan input, the axis along which it is sliced.
        scan_input_directions: For each scan input, 1 to read it from the end.
        scan_output_axes: For each scan output, the axis along which it is stacked.
        scan_output_directions: For each scan output, 1 to stack it from the end.
    Gives:
        state: First, the last value of each state.
        inserted(given, axis, length): Then each scan output.
    Where:
        state: The shape of that state among the inputs.
        given: The shape of the slice that the body gives.
        axis: That output's entry of `scan_output_axes`.
        length: The number of slices in a scan input.

    >>> run('''g (float s, float[3] x) => (float total, float[3] sums) {
    ...   total, sums = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1],
    ...                             body = b (t, e) => (u, u) { u = Add(t, e) }>
    ... }''', s=0.0, x=[1.0, 2.0, 4.0])
    [float32[] 7.0, float32[3] [4.0, 6.0, 7.0]]
    """
    state, scanned = _split(inputs, num_scan_inputs)
    axes = _each(scan_input_axes, len(scanned))
    length, slices = _slices(scanned, axes, SAME_LENGTH)
    backward = _each(scan_input_directions, len(scanned))
    rows = [
        _holding(x, np.moveaxis(x.array, axis, 0)[:: -1 if back else 1])
        for x, axis, back in zip(scanned, axes, backward, strict=True)
    ]
    count = max(results - len(state), 0)
    state, stacked = _iterate(body, state, rows, count)
    if length == 0 and count:
        stacked = regions.empty_stacks(body, body.types(*state, *slices), len(state), choose)
    layouts = _each(scan_output_axes, count), _each(scan_output_directions, count)
    return [*state, *map(_laid_out, stacked, *layouts)]


def _laid_out(stacked: Tensor, axis: int, backward: int) -> Tensor:
    data = stacked.array[:: -1 if backward else 1]
    return _holding(stacked, np.moveaxis(data, 0, shapes.check_axis(axis, data.ndim)))


def _iterate(
    body: Body, state: list[Tensor], rows: Sequence[Tensor], count: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Scans along the first axis. After no iterations it gives no scan outputs."""
    length = len(rows[0].array)
    stacks = [regions.Stack(body) for _ in range(count if length else 0)]
    for t in range(length):
        given = body(*state, *(_holding(x, x.array[t, ...]) for x in rows))
        state = _next_state(state, given)
        for stack, value in zip(stacks, given[len(state) :], strict=True):
            stack.add(value)
    return state, [stack.result() for stack in stacks]


def _holding(like: Tensor, data: Array) -> Tensor:
    return Tensor(like.dtype, data.shape, data)


def _batch_layout(
    lengths: Tensor | None, inputs: Sequence[Value | None], scanned: int
) -> tuple[Dim, Dim, list[Tensor], list[Tensor]]:
    """The batch size, the longest length, and the types of one row's states and slices."""
    state, rows = _split(inputs, scanned)
    batch, each = _slices([*state, *rows], (0,) * len(inputs), SAME_BATCH)
    longest, slices = _slices(each[-scanned:], (0,) * scanned, SAME_LENGTH)
    if lengths is not None:
        SAME_BATCH.require(not shapes_differ(lengths.shape, (batch,)), f"`lengths` is {lengths}")
        shapes.check_range(LENGTHS, lengths.data, longest)
    return batch, longest, each[:-scanned], slices


def _scan_8_types(
    lengths: Tensor | None = None,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Ints | None,
    results: int,
) -> list[Value]:
    batch, longest, state, slices = _batch_layout(lengths, inputs, num_scan_inputs)
    _directions(directions, len(slices))
    given = _body_types(body, state, slices, results)
    stacked = [regions.stacked_type(value, batch, longest) for value in given]
    return [*map(type_of, inputs[: len(state)]), *stacked]


def _empty_slices(_: Tensor | None = None, *inputs: Tensor, **__: Any) -> int:
    """Rows and slices that take no memory are walked even if the body never runs."""
    last = inputs[-1].array
    return 0 if last.size else span(last.shape[:2])


@family.structural(
    "Scan",
    (8,),
    "int64, any -> any...",
    rules=(*_RULES, SAME_BATCH, LENGTHS),
    open=(PADDING, regions.EMPTY_SCAN),
    infer=_scan_8_types,
    iterations=_empty_slices,
)
def scan_8(
    lengths: Tensor | None = None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: Ints | None = None,
    results: int,
    choose: Choices,
) -> list[Value]:
    """The first axis of every input and result is a batch. Each row of the batch is scanned by
    itself, along the next axis.

    Takes:
        lengths [batch]: How many slices of each row are scanned. By default all are.
        directions: For each scan input, 1 to read those slices from the last back to the first.
    Gives:
        state: First, the last value of each state.
        [batch, length, *given]: Then each scan output.

    >>> run('''g (int64[2] n, float[2] s, float[2, 2] x) => (float[2] total) {
    ...   total = Scan(n, s, x) <num_scan_inputs = 1, body = b (t, e) => (u) { u = Add(t, e) }>
    ... }''', n=[2, 1], s=[0.0, 0.0], x=[[1.0, 2.0], [4.0, 8.0]])
    [float32[2] [3.0, 4.0]]
    """
    batch, longest, types, slices = _batch_layout(lengths, inputs, num_scan_inputs)
    first, scanned = _split(inputs, num_scan_inputs)
    sizes = np.full(cast(int, batch), longest) if lengths is None else lengths.array
    steps = [-1 if back else 1 for back in _each(directions, len(scanned))]
    count = max(results - len(first), 0)
    finals = [regions.Stack(body) for _ in first]
    stacks = [regions.Stack(body) for _ in range(count)]
    for row, size in enumerate(sizes):
        state = [_holding(x, x.array[row, ...]) for x in first]
        rows = [_holding(x, x.array[row, :size][::s]) for x, s in zip(scanned, steps, strict=True)]
        state, stacked = _iterate(body, state, rows, count)
        for final, x in zip(finals, state, strict=True):
            final.add(x)
        for stack, x in zip(stacks, stacked, strict=False):
            for t in range(size):
                stack.add(_holding(x, x.array[t, ...]))
    if sizes.any():
        packed = [stack.result() for stack in stacks]
    else:
        packed = regions.empty_stacks(body, body.types(*types, *slices), len(first), choose)
    used = np.arange(cast(int, longest)) < sizes[:, None]
    last = [final.result() for final in finals] if len(sizes) else first
    return [*last, *(_padded(x, used, choose) for x in packed)]


def _padded(packed: Tensor, used: Array, choose: Choices) -> Tensor:
    """Lays the slices of all rows, which come one after another, at the places that are used."""
    data = regions.blank((*used.shape, *packed.array.shape[1:]), packed.array.dtype)
    data[used] = packed.array
    unused = np.expand_dims(~used, tuple(range(2, data.ndim)))
    return _holding(packed, choose.undefined(PADDING, data, np.broadcast_to(unused, data.shape)))
