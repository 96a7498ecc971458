"""Lowers RNN, GRU and LSTM."""

import math
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from refgraph._kernels.recurrent import ACTIVATIONS, ROWS_AHEAD, Recur
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.operands import (
    computed,
    floats,
    has_floats,
    in_rows,
    optional,
    optional_floats,
)
from refgraph.engine.cpu.packing import packed
from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import FLOAT32
from refgraph.ir.values import Tensor

_DEFAULTS = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}


class Layer(NamedTuple):
    """A direction is a way. The views are dense along their last axes."""

    cell: str
    reverse: bool
    activations: list[list[str]]
    clip: float
    input_forget: bool
    x: Strided
    """Dense, and [steps, batch, features]."""
    w: Strided
    r: Strided
    """Like `w`, it is [ways, gates, panels, a panel], and a panel is one vector wide."""
    bias: Strided | None
    """[ways, 2, gates * size]."""
    peepholes: Strided | None
    lengths: Strided | None
    initial: list[Strided | None]
    last: list[Strided]
    """Each state, like the initial ones, is [ways, batch, size]."""
    y: Strided | None
    """[steps, ways, batch, size]."""
    sums: Strided
    states: Strided
    """These two are the kernel's own."""


def has_kernel(op: Op) -> bool:
    known = all(name in ACTIVATIONS for names in _activations(op) for name in names)
    return has_floats(op.tensor(0)) and known


def lower(lowering: LoopLowering, op: Op) -> None:
    given, layout = op.attributes, op.attributes.get("layout")
    order = (1, 0, 2) if layout else (0, 1, 2)
    x = lowering.densely(floats(lowering, op.tensor(0)).transposed(order))
    (ways, rows, size), batch = sizes_of(op.tensor(2)), x.shape[1]
    w, r = (_weights(lowering, op.tensor(i), size) for i in (1, 2))
    bias, peepholes, *initial = (
        one and in_rows(lowering, one)
        for one in (optional_floats(lowering, op, i) for i in (3, 7, 5, 6))
    )
    pitch = r.shape[2] * lowering.path.lanes
    resets_first = op.name == "GRU" and not given["linear_before_reset"]
    y, *states = (one for one in op.results if isinstance(one, Tensor))
    with ExitStack() as stack:
        last = [stack.enter_context(computed(lowering, one)).transposed(order) for one in states]
        out = stack.enter_context(computed(lowering, y)) if lowering.is_read(y) else None
        layer = Layer(
            "GRU that resets first" if resets_first else op.name,
            given["direction"] == "reverse",
            _activations(op),
            math.inf if given["clip"] is None else given["clip"],
            bool(given.get("input_forget")),
            *(x, w, r),
            bias and bias.with_axes((ways, 2, rows), (bias.strides[0], rows, 1)),
            peepholes,
            optional(lowering, op, 4),
            [one and one.transposed(order) for one in initial],
            last,
            out and (out.transposed((1, 2, 0, 3)) if layout else out),
            dense(FLOAT32, (ways, ROWS_AHEAD + batch, 4 * pitch)),
            dense(FLOAT32, (ways, 3, batch, pitch)),
        )
        views = (one for one in (*layer, *initial, *last) if isinstance(one, Strided))
        lowering.launch(partial(Recur, lowering.path, layer, lowering.threads), *views)


def _activations(op: Op) -> list[list[str]]:
    defaults = _DEFAULTS[op.name]
    names = [name.lower() for name in op.attributes["activations"] or 2 * defaults]
    return [names[: len(defaults)], names[len(defaults) :]]


def _weights(lowering: LoopLowering, weights: Tensor, size: int) -> Strided:
    x = floats(lowering, weights)
    (ways, rows, depth), (way, row, column) = x.shape, x.strides
    gates = x.with_axes((ways, rows // size, depth, size), (way, size * row, column, row))
    panels = packed(lowering, gates, width=lowering.path.lanes)
    return panels.broadcast(gates.shape[:2] + panels.shape[2:]).transposed((0, 1, 2, 4))
