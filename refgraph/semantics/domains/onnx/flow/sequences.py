"""Sequences of tensors.

Most meanings here are their own type rules: where the verifier knows a sequence's length, its items
are types. A sequence shares its tensors with the one that it was made from.

Takes:
    sequence: A sequence of tensors.
Gives:
    sequence
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import DType
from refgraph.ir.values import Seq, Shape, Tensor, Value, appended, join_shapes, span, type_of
from refgraph.semantics import rules, shapes, typesets
from refgraph.semantics.compose import Ops, literal
from refgraph.semantics.domains.onnx.flow import regions
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body

family = Family("Sequences")

POSITION = Rule("A position is in [-n, n - 1] for a sequence of n items.")
GAP = Rule("A position to insert at is in [-n, n] for a sequence of n items.")
NOT_EMPTY = Rule("The sequence has at least one item.")
NEW_AXIS = Rule("`new_axis` is 0 or 1.")
SAME_SHAPES = Rule("The items have the same shape, apart from an existing axis that is joined.")
PARTS = Rule("`split` is a positive scalar, or a vector of sizes that add up to that of the axis.")
SAME_LENGTH = Rule("All sequences among the inputs have the same length.")
TENSORS_OUT = Rule("The body gives only tensors.")

_ITEM_BYTES = 8
"""What an item adds to a sequence, even if it is empty."""
_MOST_TYPED = 4096
"""The most parts of a known tensor that the verifier keeps apart."""

_TYPES = {"T": typesets.CLASSIC, "I": typesets.INDEX}


def _sequence(dtype: DType, items: Sequence[Tensor]) -> Seq:
    shape = reduce(join_shapes, (item.shape for item in items)) if items else None
    return Seq(Tensor(dtype, shape), tuple(items))


def _place(sequence: Seq, position: Dim, rule: Rule) -> int | None:
    """The position counted from the front, if it and the length are known."""
    if sequence.items is None or not isinstance(position, int):
        return None
    length = len(sequence.items)
    if not -length <= position < length + (rule is GAP):
        rule.fail(f"position {position} does not exist at length {length}")
    return position + length if position < 0 else position


@family.structural("SequenceEmpty", (11,), "-> seq(T)", types=_TYPES)
def sequence_empty(*, dtype: DType | None = None) -> Seq:
    """A sequence of no items.

    Takes:
        dtype: The dtype of the tensors that it may hold. By default it is float32.

    >>> op.SequenceLength(op.SequenceEmpty())
    int64[] 0
    """
    return _sequence(dtypes.FLOAT32 if dtype is None else dtype, ())


@family.structural("SequenceConstruct", (11,), "T -> seq(T)", types=_TYPES)
def sequence_construct(*items: Tensor) -> Seq:
    """The sequence of its inputs, which may differ in shape.

    Takes:
        items: One or more tensors of one dtype.

    >>> op.SequenceConstruct([1, 2], 3)
    [int64[2] [1, 2], int64[] 3]
    """
    return _sequence(items[0].dtype, items)


@family.structural("SequenceLength", (11,), "seq(T) -> int64", types=_TYPES)
def sequence_length(sequence: Seq) -> Tensor:
    """The number of items.

    Gives:
        []

    >>> op.SequenceLength(op.SequenceConstruct([1, 2, 3], 4))
    int64[] 2
    """
    if sequence.items is None:
        return Tensor(dtypes.INT64, ())
    return literal(len(sequence.items), dtypes.INT64)


@family.structural(
    "SequenceAt", (11,), "seq(T), setting(I) -> T", types=_TYPES, rules=(shapes.SINGLE, POSITION)
)
def sequence_at(sequence: Seq, position: Tensor) -> Tensor:
    """The item at `position`.

    Takes:
        position: A single index. A negative one counts from the end.
    Gives:
        sequence[position].shape

    >>> op.SequenceAt(op.SequenceConstruct([1, 2], [3]), -1)
    int64[1] [3]
    """
    place = _place(sequence, shapes.single(position), POSITION)
    return sequence.element if place is None or not sequence.items else sequence.items[place]


@family.structural(
    "SequenceInsert",
    (11,),
    "seq(T), T, setting(I) -> seq(T)",
    types=_TYPES,
    rules=(shapes.SINGLE, GAP),
)
def sequence_insert(sequence: Seq, tensor: Tensor, position: Tensor | None = None) -> Seq:
    """The sequence with one more item.

    Takes:
        tensor: The new item.
        position: The index of the item that it goes before. A negative one counts from the end. By
            default the new item goes last.

    >>> op.SequenceInsert(op.SequenceConstruct(1, 2), 9, -1)
    [int64[] 1, int64[] 9, int64[] 2]
    """
    items = sequence.items
    shape = tensor.shape if items == () else join_shapes(sequence.element.shape, tensor.shape)
    element = Tensor(tensor.dtype, shape)
    if position is None:
        return Seq(element, None if items is None else appended(items, tensor))
    place = _place(sequence, shapes.single(position), GAP)
    if items is None or place is None:
        return Seq(element, None if items is None else (element,) * (len(items) + 1))
    return Seq(element, (*items[:place], tensor, *items[place:]))


@family.structural(
    "SequenceErase",
    (11,),
    "seq(T), setting(I) -> seq(T)",
    types=_TYPES,
    rules=(shapes.SINGLE, POSITION),
)
def sequence_erase(sequence: Seq, position: Tensor | None = None) -> Seq:
    """The sequence without one of its items.

    Takes:
        position: That item's index. A negative one counts from the end. By default it is the last.

    >>> op.SequenceErase(op.SequenceConstruct(1, 2, 3), 0)
    [int64[] 2, int64[] 3]
    """
    place = _place(sequence, -1 if position is None else shapes.single(position), POSITION)
    element, items = sequence.element, sequence.items
    if items is None or place is None:
        return Seq(element, (element,) * (len(items) - 1) if items else None)
    return Seq(element, (*items[:place], *items[place + 1 :]))


def _joined(sequence: Seq, *, axis: int, new_axis: int) -> Shape:
    NEW_AXIS.require(new_axis in (0, 1), f"it is {new_axis}")
    NOT_EMPTY.require(sequence.items != (), "it is empty")
    items = sequence.items or (sequence.element,)
    known = [item.shape for item in items if item.shape is not None]
    if not known:
        return None
    axis = shapes.check_axis(axis, len(known[0]) + new_axis)
    rest: Shape = None
    total: Dim = 0 if sequence.items and (new_axis or len(known) == len(items)) else UNKNOWN
    for shape in known:
        SAME_SHAPES.require(len(shape) == len(known[0]), "the items differ in rank")
        others = shape if new_axis else shapes.replaced(shape, axis)
        rest = shapes.merge_shapes(SAME_SHAPES, "the other sizes", rest, others)
        total += 0 if new_axis else shape[axis]
    assert rest is not None
    return (*rest[:axis], total + len(items) if new_axis else total, *rest[axis:])


@family.composite(
    "ConcatFromSequence",
    (11,),
    "seq(T) -> T",
    types=_TYPES,
    rules=(NEW_AXIS, NOT_EMPTY, shapes.AXIS, SAME_SHAPES),
    infer=_joined,
)
def concat_from_sequence(op: Ops, sequence: Seq, *, axis: int, new_axis: int = 0) -> Any:
    """The items joined into one tensor.

    Takes:
        axis: The result's axis along which they are joined.
        new_axis: If 1, the items are stacked along an axis that only the result has.
    Gives:
        inserted(item, axis, len(sequence)) if new_axis else replaced(item, axis, total)
    Where:
        item = sequence[0].shape
        total = sum(one.shape[axis] for one in sequence)

    >>> op.ConcatFromSequence(op.SequenceConstruct([1, 2], [3, 4]), axis=-1, new_axis=1)
    int64[2, 2] [[1, 3], [2, 4]]
    """
    items = [op.Unsqueeze(item, [axis]) if new_axis else item for item in sequence.items or ()]
    return op.Concat(*items, axis=axis)


def _part_sizes(size: Dim, split: Tensor | None, most: float) -> tuple[list[Dim] | None, Dim]:
    """The size of each part, if there are at most `most`, and a size that covers them all."""
    if split is not None and split.rank != 0:
        if split.rank is None:
            return None, UNKNOWN
        PARTS.require(split.rank == 1, f"it is {split}")
        sizes = None if span(split.shape) > most else shapes.listed(split)
        if sizes is not None:
            found = f"it is {sizes} for the size {size}"
            PARTS.require(not any(dims.less(one, 0) for one in sizes), found)
            PARTS.require(not dims.differ(sum(sizes), size), found)
        return sizes, UNKNOWN
    step = 1 if split is None else shapes.single(split)
    PARTS.require(not dims.less(step, 1), f"it is {step}")
    if isinstance(size, int) and isinstance(step, int) and size <= step * most:
        return [min(step, size - start) for start in range(0, size, step)], step
    return None, step if step == 1 or size % step == 0 else UNKNOWN


def _parts(x: Tensor, split: Tensor | None, axis: int, keepdims: int, most: float) -> Seq:
    if x.shape is None:
        _part_sizes(UNKNOWN, split, most)
        return Seq(type_of(x))
    whole, axis = x.shape, shapes.check_axis(axis, len(x.shape))
    keeps_axis = keepdims or split is not None

    def part(size: Dim, end: Dim | None = None) -> Tensor:
        shape = shapes.replaced(whole, axis, *([size] if keeps_axis else []))
        if x.data is None or not isinstance(size, int) or not isinstance(end, int):
            return Tensor(x.dtype, shape)
        data = x.data[(*[slice(None)] * axis, slice(end - size, end))]
        return Tensor(x.dtype, shape, data if keeps_axis else data.squeeze(axis))

    sizes, usual = _part_sizes(whole[axis], split, most)
    if not sizes:
        return Seq(part(usual), None if sizes is None else ())
    return _sequence(x.dtype, list(map(part, sizes, accumulate(sizes))))


def _part_types(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> Seq:
    listed = x.data is not None or (split is not None and split.rank == 1)
    return _parts(x, split, axis, keepdims, _MOST_TYPED if listed else shapes.MAX_PROPAGATED)


def _part_count(x: Tensor, split: Tensor | None = None, *, axis: int, **_: Any) -> int:
    if split is not None and split.rank != 0:
        return split.array.size
    size = x.array.shape[shapes.check_axis(axis, x.array.ndim)]
    step = 1 if split is None else int(split.array)
    return -(-size // step) if step > 0 else 0


@family.structural(
    "SplitToSequence",
    (11, 24),
    "T, setting(I) -> seq(T)",
    types={"T": typesets.growing(typesets.CLASSIC, {24: typesets.BFLOAT16}), "I": typesets.INDEX},
    rules=(shapes.AXIS, PARTS),
    infer=_part_types,
    iterations=_part_count,
    result_bytes=lambda *operands, **attributes: _ITEM_BYTES * _part_count(*operands, **attributes),
)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Seq:
    """`x` cut into parts.

    Takes:
        x: The tensor to cut.
        split: A vector gives the size of each part. A scalar gives the size of all but the last,
            which takes what is left. By default each part has size 1.
        axis: The axis to cut along.
        keepdims: If 0, and `split` is omitted, the parts lose that axis.
    Gives:
        sequence: A part of size n has the shape `replaced(x.shape, axis, n)`.

    >>> op.SplitToSequence([1, 2, 3, 4, 5], 3)
    [int64[3] [1, 2, 3], int64[2] [4, 5]]
    """
    return _parts(x, split, axis, keepdims, math.inf)


def _length(inputs: Sequence[Value | None]) -> int | None:
    for x in inputs:
        found = f"an input is {x}, not a tensor or a sequence"
        rules.OPERAND_TYPES.require(isinstance(x, Tensor | Seq), found)
    lengths = [len(x.items) for x in inputs if isinstance(x, Seq) and x.items is not None]
    SAME_LENGTH.require(len(set(lengths)) <= 1, f"the lengths are {lengths}")
    return lengths[0] if lengths else None


def _mapped_types(*inputs: Value, body: Body, results: int) -> list[Value]:
    regions.check_region(body, len(inputs), results)
    length = _length(inputs)
    outputs: list[Value] = []
    for value in body.types(*(x.element if isinstance(x, Seq) else x for x in inputs)):
        if not isinstance(value, Tensor):
            TENSORS_OUT.fail(f"found {value}")
        outputs.append(Seq(type_of(value), None if length is None else (type_of(value),) * length))
    return outputs


@family.structural(
    "SequenceMap",
    (17,),
    "seq(T), any? -> any...",
    types=_TYPES,
    rules=(SAME_LENGTH, TENSORS_OUT),
    infer=_mapped_types,
)
def sequence_map(sequence: Seq, *others: Tensor | Seq, body: Body, results: int) -> list[Value]:
    """Runs `body` once for each position in a sequence.

    Takes:
        others: More sequences of the same length, or tensors.
        body: A graph that takes each sequence's item at the position, and the whole of each tensor.
    Gives:
        sequence: One for each output of the body, which holds that output at every position.

    >>> run('''g (seq(float[?]) s, float k) => (seq(float[?]) t) {
    ...   t = SequenceMap(s, k) <body = b (x, c) => (y) { y = Mul(x, c) }>
    ... }''', s=[[1.0, 2.0], [3.0]], k=10.0)
    [[float32[2] [10.0, 20.0], float32[1] [30.0]]]
    """
    inputs = (sequence, *others)
    length = _length(inputs)
    if not length:
        return _mapped_types(*inputs, body=body, results=results)
    columns = [x.items or () if isinstance(x, Seq) else (x,) * length for x in inputs]
    given: list[Any] = [body(*arguments) for arguments in zip(*columns, strict=True)]
    return [_sequence(items[0].dtype, items) for items in zip(*given, strict=True)]
