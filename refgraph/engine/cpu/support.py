"""Which operations have a kernel. The rest run by their expansion, or on the reference."""

import math
from functools import partial

import numpy as np

from refgraph.engine.cpu import whole
from refgraph.engine.cpu.maps import CODES, FLOATS, INTEGERS, LANES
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
from refgraph.ir.dtypes import INT32

MOST_PHASES = 256


def _floats(op: Op) -> bool:
    return op.tensor(0).dtype in FLOATS


def _lanes(op: Op) -> bool:
    return len(op.operands) <= 4 and all(x.dtype in LANES for x in tensors_of(op))


def _power(op: Op) -> bool:
    exponent = op.tensor(1)
    if exponent.dtype not in FLOATS and exponent.data is not None and exponent.data.size == 1:
        number = exponent.data.item()
        return _floats(op) and number == float(np.float32(number))
    return _floats(op) and exponent.dtype in FLOATS


def _reduces(op: Op) -> bool:
    is_exact = op.tensor(0).dtype in INTEGERS and op.name != "ReduceMean"
    return (_floats(op) or is_exact) and is_known(op.optional(1))


def _quantises(op: Op) -> bool:
    precision = op.attributes["precision"]
    divides = op.tensor(1).dtype in FLOATS and (precision is None or precision in FLOATS)
    return _floats(op) and divides and op.result.dtype in CODES


def _dequantises(op: Op) -> bool:
    reals = {op.tensor(1).dtype, op.result.dtype}
    return op.tensor(0).dtype in CODES | {INT32} and reals <= FLOATS


def _window(op: Op) -> bool:
    phases = math.prod(op.attributes["strides"] or ()) if op.name == "ConvTranspose" else 1
    return _floats(op) and is_small_window(op) and phases <= MOST_PHASES


KERNELS = by_operator(
    {
        **dict.fromkeys(ON_FLOATS, (Kind.MAP, _floats)),
        **dict.fromkeys(ON_ANY_LANES, (Kind.MAP, _lanes)),
        "Pow": (Kind.MAP, _power),
        "refgraph.Retype": (Kind.MAP, _lanes),
        "QuantizeLinear": (Kind.MAP, _quantises),
        "DequantizeLinear": (Kind.MAP, _dequantises),
        **dict.fromkeys(
            ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"),
            (Kind.REDUCE, _reduces),
        ),
        **dict.fromkeys(("Softmax", "LogSoftmax"), (Kind.SOFTMAX, _floats)),
        "MatMul": (Kind.PRODUCT, _floats),
        "MatMulInteger": (Kind.PRODUCT, lambda _: True),
        "com.microsoft.MatMulNBits": (Kind.PRODUCT, lambda op: not op.optional(4)),
        **dict.fromkeys(
            ("Conv", "ConvTranspose", "MaxPool", "AveragePool"), (Kind.WINDOW, _window)
        ),
        **MOVES,
    }
)

kind_of = partial(kind_among, KERNELS | whole.KERNELS)
