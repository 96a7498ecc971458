"""Recipes for buffers. Each effect waits only for what it must, so most graphs have many orders."""

import numpy as np
from hypothesis import strategies as st

from refgraph.fuzz.recipes import shape_of
from refgraph.fuzz.scope import History, Scope
from refgraph.fuzz.tensors import arrays
from refgraph.ir.values import same_type


def add_effect(scope: Scope) -> None:
    if not scope.buffers or scope.draw(st.integers(0, 5)) == 5:
        start = scope.emit("ChainStart")
        chain, buffer = scope.emit_all("BufferCreate", start, scope.choose(scope.offered))
        scope.buffers[buffer] = History(chain)
    buffer = scope.choose(list(scope.buffers))
    scope.choose([load, _store, _store_slice])(scope, buffer)


def load(scope: Scope, buffer: str) -> str:
    chain, value = scope.emit_all("BufferLoad", scope.wait([buffer], to_write=False), buffer)
    scope.buffers[buffer].read.append(chain)
    return value


def _store(scope: Scope, buffer: str) -> None:
    fitting = scope.tensors(lambda x: same_type(x, scope.tensor(buffer)))
    value = scope.choose(fitting) if fitting else load(scope, buffer)
    chain = scope.emit("BufferStore", scope.wait([buffer], to_write=True), buffer, value)
    scope.buffers[buffer] = History(chain)


def _store_slice(scope: Scope, buffer: str) -> None:
    held = scope.tensor(buffer)
    sizes = [size for size in shape_of(held) if isinstance(size, int) and size]
    if len(sizes) != held.rank:
        return _store(scope, buffer)
    starts = [scope.draw(st.integers(-size, size - 1)) for size in sizes]
    steps = [scope.draw(st.integers(1, 2)) for _ in sizes]
    room = (len(range(a % size, size, b)) for a, b, size in zip(starts, steps, sizes, strict=True))
    shape = tuple(most - scope.draw(st.integers(0, most)) for most in room)
    value = scope.constant(scope.draw(arrays(held.dtype, shape)))
    places = (scope.constant(np.array(entries, np.int64)) for entries in (starts, steps))
    chain = scope.wait([buffer], to_write=True)
    scope.buffers[buffer] = History(scope.emit("BufferStoreSlice", chain, buffer, value, *places))
    return None
