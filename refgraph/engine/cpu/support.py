"""Which operations have a kernel. The rest run by their expansion, or on the reference."""

import math
from functools import partial

import numpy as np

from refgraph.engine.cpu import whole
from refgraph.engine.cpu.codegen import LANES
from refgraph.engine.planning.plan import Kind, Op
from refgraph.engine.planning.support import (
    MOVES,
    ON_ANY_LANES,
    ON_FLOATS,
    by_operator,
    is_known,
    is_small_window,
    kind_among,
    tensors_of,
)
from refgraph.ir.dtypes import FLOAT32

MOST_PHASES = 256


def _floats(op: Op) -> bool:
    return op.tensor(0).dtype == FLOAT32


def _lanes(op: Op) -> bool:
    return len(op.operands) <= 4 and all(x.dtype in LANES for x in tensors_of(op))


def _power(op: Op) -> bool:
    exponent = op.tensor(1)
    if exponent.dtype != FLOAT32 and exponent.data is not None and exponent.data.size == 1:
        number = exponent.data.item()
        return _floats(op) and number == float(np.float32(number))
    return _floats(op) and exponent.dtype == FLOAT32


def _window(op: Op) -> bool:
    phases = math.prod(op.attributes["strides"] or ()) if op.name == "ConvTranspose" else 1
    return _floats(op) and is_small_window(op) and phases <= MOST_PHASES


KERNELS = by_operator(
    {
        **dict.fromkeys(ON_FLOATS, (Kind.MAP, _floats)),
        **dict.fromkeys(ON_ANY_LANES, (Kind.MAP, _lanes)),
        "Pow": (Kind.MAP, _power),
        **dict.fromkeys(
            ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"),
            (Kind.REDUCE, lambda op: _floats(op) and is_known(op.optional(1))),
        ),
        **dict.fromkeys(("Softmax", "LogSoftmax"), (Kind.SOFTMAX, _floats)),
        "MatMul": (Kind.PRODUCT, _floats),
        **dict.fromkeys(
            ("Conv", "ConvTranspose", "MaxPool", "AveragePool"), (Kind.WINDOW, _window)
        ),
        **MOVES,
    }
)

kind_of = partial(kind_among, KERNELS | whole.KERNELS)
