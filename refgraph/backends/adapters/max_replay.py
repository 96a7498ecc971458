"""An interpreter that builds a MAX graph in place of computing.

A tensor without contents stands for a MAX value. What follows from shapes alone is worked out here,
composites that MAX lacks are expanded, and calls are inlined.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from max.dtype import DType
from max.graph import BufferType, DeviceRef, TensorType, ops

from refgraph.backends.adapters.max_operators import OPERATORS, known
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes
from refgraph.ir.values import Buffer, Chain, Tensor, Value, same_type, type_of
from refgraph.semantics import shapes, table
from refgraph.semantics.infer import infer
from refgraph.semantics.operator import Attributes, Form, Operands, Operator

CPU = DeviceRef.CPU()


def max_type(x: Value) -> Any:
    if not isinstance(x, Tensor | Buffer) or shapes.all_known(x.shape) is None:
        raise NotImplementedError(f"a value of the type {x} cannot be replayed")
    if x.dtype.char not in "?bhilqBHILQefd":
        raise NotImplementedError(f"{dtypes.name_of(x.dtype)} cannot be replayed")
    kind = BufferType if isinstance(x, Buffer) else TensorType
    return kind(DType.from_numpy(x.dtype), list(x.shape or ()), CPU)


class Replay(Interpreter):
    def __init__(self) -> None:
        super().__init__(Canonical())
        self.staged: dict[Value, Any] = {}

    def lifted(self, x: Value) -> Any:
        """The MAX value for one of ours."""
        if x in self.staged:
            return self.staged[x]
        dtype = max_type(x).dtype
        assert isinstance(x, Tensor)
        data = np.array(rounded(x).array, order="C")
        return ops.constant(data, dtype, CPU).reshape(data.shape)  # it gives a scalar rank 1

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        if special := _STRUCTURAL.get(operator.name):
            return special(self, *operands, **attributes)
        if operator.form is Form.STRUCTURAL and operator.infer is operator.meaning:
            return super().apply(operator, operands, attributes)  # it needs no contents
        build = OPERATORS.get(operator.name) if _is_newest(operator) else None
        if build is None and operator.form is Form.COMPOSITE:
            return super().apply(operator, operands, attributes)
        if build is None and operator.form is Form.STRUCTURAL:
            raise NotImplementedError(f"{operator.name} cannot be replayed")
        types = infer(
            operator, [rounded(x) if isinstance(x, Tensor) else x for x in operands], attributes
        )
        if all(_is_size(x) for x in types):
            return types
        if build is None or len(types) != 1:
            raise NotImplementedError(f"{operator.name} cannot be replayed")
        max_type(types[0])
        try:
            built = build(self.lifted, types[0], *operands, **attributes)
        except (TypeError, ValueError) as error:  # how MAX refuses a dtype or a rank
            raise NotImplementedError(f"MAX refuses this {operator.name}: {error}") from None
        return self.standing_for([built], types)

    def standing_for(self, built: Sequence[Any], types: Sequence[Value]) -> list[Value]:
        # Each needs an identity of its own, and types are shared freely.
        values = [copy.copy(type_of(x)) for x in types]
        self.staged.update(zip(values, built, strict=True))
        return values


def _is_newest(operator: Operator) -> bool:
    versions = table.definitions(operator.domain, operator.name)
    return versions[max(versions)] is operator


def _is_size(x: Value) -> bool:
    """Known integers and truths are kept here, since they may yet decide a shape."""
    return isinstance(x, Tensor) and x.data is not None and not dtypes.is_float(x.dtype)


def _if(
    replay: Replay, cond: Tensor, *, then_branch: Any, else_branch: Any, **_: Any
) -> list[Value]:
    if cond.data is not None:
        return list(then_branch() if cond.data.item() else else_branch())
    types, others = (
        [x for x in body.types() if x != Chain()] for body in (then_branch, else_branch)
    )
    if not all(map(same_type, types, others)):
        raise NotImplementedError("the branches give different shapes")

    def branch(body: Any) -> Callable[[], list[Any]]:
        return lambda: [replay.lifted(x) for x in body() if x != Chain()]

    test = replay.lifted(cond).reshape([])
    built = ops.cond(test, list(map(max_type, types)), branch(then_branch), branch(else_branch))
    return _with_chains(replay.standing_for(built, types), then_branch.types())


def _loop(
    replay: Replay,
    trips: Tensor | None = None,
    cond: Tensor | None = None,
    *initial: Value,
    body: Any,
    results: int,
) -> list[Value]:
    if results > len(initial):
        raise NotImplementedError("scan outputs cannot be replayed")
    carried = [x for x in initial if x != Chain()]
    state = [Tensor.of(np.array(0)), cond or Tensor.of(np.array(True)), *carried]

    def goes_on(count: Any, more: Any, *_: Any) -> Any:
        test = (more if cond else replay.lifted(state[1])).reshape([])
        return test & (replay.lifted(trips).reshape([]) > count) if trips else test

    def step(*built: Any) -> list[Any]:
        count, more, *rest = replay.standing_for(built, state)
        given = [x for x in body(count, more, *_with_chains(rest, initial)) if x != Chain()]
        if not all(map(same_type, given, state[1:])):
            raise NotImplementedError("a carried value changes its shape")
        return [built[0] + 1, *map(replay.lifted, given)]

    final = ops.while_loop([replay.lifted(x) for x in state], goes_on, step)
    return _with_chains(replay.standing_for(final[2:], carried), initial)


def _with_chains(values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """MAX threads a chain of its own through the effects, in the order in which they are made."""
    rest = iter(values)
    return [x if x == Chain() else next(rest) for x in like]


def _buffer_create(replay: Replay, chain: Chain, initial: Tensor) -> list[Value]:
    buffer = Buffer(initial.dtype, initial.shape)
    replay.staged[buffer] = ops.buffer_create(max_type(buffer))
    return [*_buffer_store(replay, chain, buffer, initial), buffer]


def _buffer_load(replay: Replay, chain: Chain, buffer: Buffer) -> list[Value]:
    loaded = ops.buffer_load(replay.staged[buffer])
    return [chain, *replay.standing_for([loaded], [Tensor(buffer.dtype, buffer.shape)])]


def _buffer_store(replay: Replay, chain: Chain, buffer: Buffer, value: Tensor) -> list[Value]:
    ops.buffer_store(replay.staged[buffer], replay.lifted(value))
    return [chain]


def _buffer_store_slice(
    replay: Replay, chain: Chain, buffer: Buffer, value: Tensor, starts: Tensor, steps: Tensor
) -> list[Value]:
    indices = []
    sizes = zip(known(steps), max_type(value).shape, max_type(buffer).shape, strict=True)
    for axis, (step, length, size) in enumerate(sizes):
        if step < 1 or not int(length):
            raise NotImplementedError("only a forward slice that is not empty can be stored")
        start = replay.lifted(starts)[axis]
        start = ops.where(start < 0, start + int(size), start)
        indices.append((slice(start, start + (int(length) - 1) * step + 1, step), length))
    ops.buffer_store_slice(replay.staged[buffer], replay.lifted(value), indices)
    return [chain]


_STRUCTURAL: dict[str, Callable[..., list[Value]]] = {
    "If": _if,
    "Loop": _loop,
    "BufferCreate": _buffer_create,
    "BufferLoad": _buffer_load,
    "BufferStore": _buffer_store,
    "BufferStoreSlice": _buffer_store_slice,
    "Print": lambda _, chain, *__, **___: [chain],
}
