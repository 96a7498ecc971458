"""refgraph's own operators: what ONNX lacks for state and devices. See `spec/chains.md`.

Takes:
    chain: What has to happen before this node.
    buffer: A buffer, which is a tensor that can be overwritten.
    x: Any tensor.
Gives:
    chain
"""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import OWN_DOMAIN
from refgraph.ir.values import Buffer, Cell, Chain, Shape, Tensor, Value
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import Choices
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Chains, buffers and devices", OWN_DOMAIN)

SAME_SHAPE = Rule("The value has the buffer's shape.")
SAME_RANK = Rule(
    "The value has the buffer's rank; `starts` and `steps` have an entry for each axis."
)
INSIDE = Rule("Steps are positive, and every place that is written lies inside the buffer.")
AS_ASSERTED = Rule("`x` has the shape that `shape` lists.")

_ANY_DTYPE = {"T": typesets.EVERY}


@family.structural("ChainStart", (1,), "-> chain")
def chain_start() -> Chain:
    """A chain that waits for nothing.

    >>> op.ChainStart()
    chain
    """
    return Chain()


@family.structural("ChainMerge", (1,), "chain -> chain")
def chain_merge(*chains: Chain) -> Chain:
    """A chain that is ready when all of `chains` are.

    Takes:
        chains: One or more chains.

    >>> op.ChainMerge(op.ChainStart(), op.ChainStart())
    chain
    """
    return Chain()


@family.structural("BufferCreate", (1,), "chain, T -> chain, buffer(T)", types=_ANY_DTYPE)
def buffer_create(chain: Chain, initial: Tensor) -> list[Value]:
    """A new buffer that holds `initial`. Each time the node runs, it makes another.

    Takes:
        initial: The buffer's first contents.
    Gives:
        chain
        initial.shape: The buffer.

    >>> op.BufferCreate(op.ChainStart(), [1, 2])
    [chain, buffer(int64[2] [1, 2])]
    """
    return [chain, Buffer(initial.dtype, initial.shape, Cell(initial))]


def _loaded(chain: Chain, buffer: Buffer) -> list[Value]:
    return [chain, Tensor(buffer.dtype, buffer.shape)]


@family.structural(
    "BufferLoad", (1,), "chain, buffer(T) -> chain, T", infer=_loaded, types=_ANY_DTYPE
)
def buffer_load(chain: Chain, buffer: Buffer) -> list[Value]:
    """What the buffer holds now. Later stores do not change the result.

    Gives:
        chain
        buffer.shape: The contents.

    >>> op.BufferLoad(*op.BufferCreate(op.ChainStart(), [1, 2]))
    [chain, int64[2] [1, 2]]
    """
    assert buffer.cell
    return [chain, buffer.cell.contents]


def _stored(chain: Chain, buffer: Buffer, value: Tensor) -> Chain:
    shapes.merge_shapes(SAME_SHAPE, "the shapes", buffer.shape, value.shape)
    return chain


@family.structural(
    "BufferStore",
    (1,),
    "chain, mutable(T), T -> chain",
    rules=(SAME_SHAPE,),
    infer=_stored,
    types=_ANY_DTYPE,
)
def buffer_store(chain: Chain, buffer: Buffer, value: Tensor) -> Chain:
    """Replaces what the buffer holds.

    Takes:
        value: The new contents, in the buffer's shape.

    >>> chain, buffer = op.BufferCreate(op.ChainStart(), [1, 2])
    >>> op.BufferLoad(op.BufferStore(chain, buffer, [3, 4]), buffer)
    [chain, int64[2] [3, 4]]
    """
    assert buffer.cell
    _stored(chain, buffer, value)
    buffer.cell.contents = value
    return chain


def _slice_stored(
    chain: Chain, buffer: Buffer, value: Tensor, starts: Tensor, steps: Tensor
) -> Chain:
    columns = (buffer.shape, value.shape, shapes.listed(starts), shapes.listed(steps))
    known = [column for column in columns if column is not None]
    found = f"it stores {value} into {buffer} at {starts!r} by {steps!r}"
    SAME_RANK.require(len(set(map(len, known))) <= 1, found)
    for size, length, start, step in zip(*known, strict=True) if len(known) == 4 else ():
        INSIDE.require(not dims.less(step, 1), found)
        if dims.less(0, length) and (dims.less(start, 0) or dims.at_least(start, 0)):
            first = start + size if dims.less(start, 0) else start
            outside = dims.less(first, 0) or dims.at_least(first + (length - 1) * step, size)
            INSIDE.require(not outside, found)
    return chain


@family.structural(
    "BufferStoreSlice",
    (1,),
    "chain, mutable(T), T, int64, int64 -> chain",
    rules=(shapes.VECTOR, SAME_RANK, INSIDE),
    infer=_slice_stored,
    types=_ANY_DTYPE,
)
def buffer_store_slice(
    chain: Chain, buffer: Buffer, value: Tensor, starts: Tensor, steps: Tensor
) -> Chain:
    """Writes `value` into part of the buffer. On each axis, its element i goes to the place start +
    i * step.

    Takes:
        value: The new elements, in the buffer's rank.
        starts: The start on each axis. A negative one counts from the end.
        steps: The step on each axis, which is positive.

    >>> chain, buffer = op.BufferCreate(op.ChainStart(), [0, 0, 0, 0])
    >>> op.BufferLoad(op.BufferStoreSlice(chain, buffer, [7, 8], [1], [2]), buffer)
    [chain, int64[4] [0, 7, 0, 8]]
    """
    assert buffer.cell
    _slice_stored(chain, buffer, value, starts, steps)
    old, new = buffer.cell.contents.array, value.array
    axes = zip(starts.array, steps.array, new.shape, strict=True)
    contents = old.astype(np.result_type(old, new))  # a copy: loads have handed out the old array
    contents[np.ix_(*(start + step * np.arange(length) for start, step, length in axes))] = new
    buffer.cell.contents = Tensor(buffer.dtype, contents.shape, contents)
    return chain


def _printed(chain: Chain, x: Tensor | None = None, *, label: str) -> Chain:
    return chain


@family.structural("Print", (1,), "chain, T -> chain", infer=_printed, types=_ANY_DTYPE)
def print_(chain: Chain, x: Tensor | None = None, *, label: str = "", choose: Choices) -> Chain:
    """Writes a line. Lines appear in the order that chains give them.

    Takes:
        x: The tensor to show, if any.
        label: The text that goes before it.

    >>> op.Print(op.ChainStart(), [1, 2], label="x")
    x = int64[2] [1, 2]
    chain
    """
    choose.say(label if x is None else f"{label} = {x!r}" if label else repr(x))
    return chain


@family.structural("Transfer", (1,), "T -> T", types=_ANY_DTYPE)
def transfer(x: Tensor, *, device: str) -> Tensor:
    """`x` on another device. Where a value lives never changes what it is.

    Takes:
        device: The device's name, such as `gpu:0`.
    Gives:
        x.shape

    >>> op.Transfer([1, 2], device="gpu:0")
    int64[2] [1, 2]
    """
    return x


def _rebound(x: Tensor, shape: Tensor, *, message: str) -> Shape:
    sizes = shapes.listed(shape)
    found = f"{message}: the shapes" if message else "the shapes"
    return shapes.merge_shapes(AS_ASSERTED, found, None if sizes is None else tuple(sizes), x.shape)


@family.primitive(
    "Rebind",
    (1,),
    "T, int64 -> T",
    rules=(shapes.VECTOR, AS_ASSERTED),
    infer=_rebound,
    allowance=allowances.MOVED,
    types=_ANY_DTYPE,
)
def rebind(x: Array, shape: Array, *, message: str = "") -> Array:
    """`x`, with a claim about its shape, which the run checks.

    Takes:
        shape: The shape that `x` is claimed to have.
        message: What the error says if the claim is false.
    Gives:
        shape

    >>> op.Rebind([1, 2], [2])
    int64[2] [1, 2]
    """
    return x


def _retyped(x: Tensor, *, to: DType) -> Tensor:
    return Tensor(to, x.shape)


@family.primitive(
    "Retype",
    (1,),
    "T -> U",
    types={"T": typesets.EVERY, "U": typesets.FLOATS},
    infer=_retyped,
    allowance=allowances.relative(1),
)
def retype(x: Array, *, to: DType) -> Any:
    """The same numbers in the float type `to`. A composite uses it to work in another precision:
    unlike Cast, it leaves the rounding to the end of the node.

    Takes:
        to: The result's dtype.
    Gives:
        x.shape

    >>> op.Retype([3], to=float16)
    float16[1] [3.0]
    """
    return x.astype(np.float64)
