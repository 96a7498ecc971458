"""Which operations have a kernel. The rest run by their expansion, or on the host."""

import math

from refgraph.engine.cuda import codegen
from refgraph.engine.cuda.kernels import TYPES, lane
from refgraph.engine.cuda.products import LONGEST
from refgraph.engine.cuda.whole import WHOLE
from refgraph.engine.planning.plan import Kind, Op, sizes_of
from refgraph.engine.planning.support import (
    MOVES,
    by_operator,
    is_known,
    is_small_window,
    kind_among,
    tensors_of,
)
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BFLOAT16, INT64, UINT64
from refgraph.ir.values import Buffer
from refgraph.semantics import table

MOST_OPERANDS = 4


def _in_registers(op: Op) -> bool:
    return len(op.operands) <= MOST_OPERANDS and all(x.dtype in TYPES for x in tensors_of(op))


def _floats(op: Op) -> bool:
    return _in_registers(op) and dtypes.is_float(op.tensor(0).dtype)


def _integers(op: Op) -> bool:
    return _in_registers(op) and not _floats(op)


def _cast(op: Op) -> bool:
    rounds_twice = op.tensor(0).dtype in (INT64, UINT64) and op.result.dtype == BFLOAT16
    return _in_registers(op) and not rounds_twice


def _power(op: Op) -> bool:
    """The exponent has to be exact in the base's register."""
    if not _floats(op):
        return False
    register, exponent = lane(op.result.dtype), op.tensor(1)
    if dtypes.is_float(exponent.dtype) and exponent.dtype.itemsize <= register.itemsize:
        return True
    known = [] if exponent.data is None else exponent.data.ravel()[:2].tolist()
    return len(known) == 1 and known[0] == float(register.type(known[0]))


def _reduction(op: Op) -> bool:
    takes = _floats(op) if op.name == "ReduceMean" else _in_registers(op)
    return takes and is_known(op.optional(1))


def _product(op: Op) -> bool:
    counts = [n for x in tensors_of(op) for n in (math.prod(sizes_of(x)[:-2]), *sizes_of(x)[-2:])]
    return _floats(op) and all(count <= LONGEST for count in counts)


def _window(op: Op) -> bool:
    """A plane is a row of the product, and a map's weights are another."""
    rows = [math.prod(sizes_of(x)[1 if i == 1 else 2 :]) for i, x in enumerate(tensors_of(op))]
    return _floats(op) and is_small_window(op) and all(length <= LONGEST for length in rows)


def _buffer(op: Op) -> bool:
    dtype = next(x.dtype for x in (*op.operands, *op.results) if isinstance(x, Buffer))
    return dtype != dtypes.STRING and is_known(op.optional(4))


_ON_BUFFERS = ("BufferCreate", "BufferLoad", "BufferStore", "BufferStoreSlice")

KERNELS = by_operator(
    {
        **dict.fromkeys((*codegen.ON_FLOATS, "Elu", "Gelu", "IsInf"), (Kind.MAP, _floats)),
        **dict.fromkeys(
            (*codegen.ON_INTEGERS, "Clip", "refgraph.Retype"), (Kind.MAP, _in_registers)
        ),
        **dict.fromkeys(("BitShift", "Mod"), (Kind.MAP, _integers)),
        "Cast": (Kind.MAP, _cast),
        "Pow": (Kind.MAP, _power),
        **dict.fromkeys(codegen.COMBINED_BY, (Kind.REDUCE, _reduction)),
        **dict.fromkeys(("Softmax", "LogSoftmax"), (Kind.SOFTMAX, _floats)),
        "MatMul": (Kind.PRODUCT, _product),
        **dict.fromkeys(
            ("Conv", "ConvTranspose", "MaxPool", "AveragePool"),
            (Kind.WINDOW, _window),
        ),
        **MOVES,
        "refgraph.Transfer": (Kind.MOVE, lambda _: True),
        **{f"refgraph.{name}": (Kind.MOVE, _buffer) for name in _ON_BUFFERS},
    }
)
KERNELS[table.lookup("", "BitShift", 11)] = Kind.MAP, _integers  # it only defines less


def kind_of(op: Op) -> Kind:
    if op.operator in WHOLE and WHOLE[op.operator].applies(op):
        return Kind.WHOLE
    return kind_among(KERNELS, op)
