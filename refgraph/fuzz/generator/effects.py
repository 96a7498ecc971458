"""Loads and stores. Each waits only for what it must, so most graphs have many legal orders."""

import numpy as np

from refgraph.data.notes import Note
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.scope import GeneratorScope, History, Variable
from refgraph.ir import dtypes
from refgraph.ir.values import Buffer, Cell, Tensor
from refgraph.onnx import portable

_DTYPES = (dtypes.FLOAT32, dtypes.INT64, dtypes.INT32, dtypes.FLOAT64, dtypes.FLOAT16)
_DEVICES = ("cpu:0", "gpu:0", "gpu:1")


def add_buffer(scope: GeneratorScope) -> None:
    """An input, or a buffer that the graph creates. With devices, each has one chain for all its
    buffers, as in MAX."""
    draft = scope.draft
    allowed = [x for x in _DTYPES if draft.constraints.allows_data("Identity", [dtypes.name_of(x)])]
    dtype, shape = operands.draw_dtype(scope, allowed), operands.draw_shape(scope, (1, 2, 3, 0))
    lane = scope.source.choice(_DEVICES) if "devices" in scope.swarm else str(len(draft.lanes))
    if lane not in scope.histories:
        scope.histories[lane] = History(scope.one("refgraph.ChainStart"))
    if scope.source.chance(0.6):
        values = operands.draw_values(scope, dtype, shape)
        example = Buffer(dtype, shape, Cell(Tensor.of(values)))
        declared = Buffer(dtype, operands.declared_shape(scope, shape))
        buffer = operands.declare(scope, declared, example, values.copy(), Note(shape))
    else:
        initial = _on(scope, lane, _value(scope, dtype, shape))
        chain, buffer = scope.add("refgraph.BufferCreate", wait(scope, [lane]), initial, results=2)
        scope.histories[lane] = History(chain)
    draft.lanes[buffer] = lane


def reachable(scope: GeneratorScope) -> list[Variable]:
    return [buffer for buffer, lane in scope.draft.lanes.items() if lane in scope.histories]


def add_effects(scope: GeneratorScope) -> None:
    for _ in range(scope.source.integer(1, 3)):
        effect = scope.source.choice([load, _update, _store, _store_slice])
        effect(scope, scope.source.choice(reachable(scope)))


def wait(scope: GeneratorScope, lanes: list[str], *, to_write: bool = True) -> Variable:
    """A chain after exactly the effects that must come first, so that others stay free."""
    histories = [scope.histories[lane] for lane in lanes]
    chains = [history.written for history in histories]
    chains += [chain for history in histories for chain in history.read if to_write]
    chains = list(dict.fromkeys(chains))
    return chains[0] if len(chains) == 1 else scope.one("refgraph.ChainMerge", *chains)


def load(scope: GeneratorScope, buffer: Variable) -> Variable:
    lane = scope.draft.lanes[buffer]
    chain, value = scope.add(
        "refgraph.BufferLoad", wait(scope, [lane], to_write=False), buffer, results=2
    )
    written, read = scope.histories[lane]
    scope.histories[lane] = History(written, (*read, chain))
    value = _on(scope, _DEVICES[0], value) if lane in _DEVICES[1:] else value
    scope.offer(value)
    return value


def _write(
    scope: GeneratorScope, op: str, buffer: Variable, value: Variable, *places: Variable
) -> None:
    lane = scope.draft.lanes[buffer]
    value = _on(scope, lane, value) if lane in _DEVICES[1:] else value
    scope.histories[lane] = History(scope.one(op, wait(scope, [lane]), buffer, value, *places))


def _store(scope: GeneratorScope, buffer: Variable) -> None:
    held = _contents(buffer)
    _write(scope, "refgraph.BufferStore", buffer, _value(scope, held.dtype, held.shape))


def _update(scope: GeneratorScope, buffer: Variable) -> None:
    old = load(scope, buffer)
    change = operands.operand(scope, old.dtype, old.shape)
    _write(
        scope,
        "refgraph.BufferStore",
        buffer,
        scope.one(scope.source.choice(["Add", "Sub"]), old, change),
    )


def _store_slice(scope: GeneratorScope, buffer: Variable) -> None:
    held, source = _contents(buffer), scope.source
    if not held.ndim or scope.draft.opset < portable.OLDEST_OPSET:
        return _store(scope, buffer)
    starts = [source.integer(-size, size - 1) for size in held.shape]
    steps = [source.integer(1, 2) for _ in held.shape]
    room = (len(range(a % n, n, b)) for a, b, n in zip(starts, steps, held.shape, strict=True))
    shape = tuple(source.integer(int("zero_dims" not in scope.swarm), most) for most in room)
    places = (operands.parameter(scope, entries) for entries in (starts, steps))
    return _write(
        scope, "refgraph.BufferStoreSlice", buffer, _value(scope, held.dtype, shape), *places
    )


def _value(scope: GeneratorScope, dtype: dtypes.DType, shape: operands.Shape) -> Variable:
    value = operands.operand(scope, dtype, shape)
    known = isinstance(value.type, Tensor) and value.type.shape is not None
    return value if known else operands.constant(scope, value.array)


def _contents(buffer: Variable) -> np.ndarray:
    assert isinstance(buffer.example, Buffer) and buffer.example.cell
    return buffer.example.cell.contents.array


def _on(scope: GeneratorScope, lane: str, value: Variable) -> Variable:
    return scope.one("refgraph.Transfer", value, device=lane) if lane in _DEVICES else value
