"""The operators that have a kernel to themselves."""

from collections.abc import Callable
from typing import TypeAlias

from refgraph.engine.cpu import attention, lines, quantisation, recurrent
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.planning.plan import Kind, Op
from refgraph.semantics import table

Whole: TypeAlias = tuple[Callable[[Op], bool], Callable[[LoopLowering, Op], None]]
"""Whether an operation can have the kernel, and how to launch it."""

_TABLE: dict[str, Whole] = {
    "Attention": (attention.has_standard, attention.standard),
    "com.microsoft.MultiHeadAttention": (attention.has_multi_head, attention.multi_head),
    "com.microsoft.GroupQueryAttention": (attention.has_grouped, attention.grouped),
    "RotaryEmbedding": (attention.has_rotation, attention.standard_rotation),
    "com.microsoft.RotaryEmbedding": (attention.has_rotation, attention.microsoft_rotation),
    "TensorScatter": (lambda _: True, attention.scatter),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (recurrent.has_kernel, recurrent.lower)),
    **dict.fromkeys(("ArgMax", "ArgMin"), (lines.has_ranks, lines.extreme_position)),
    "TopK": (lines.has_ranks, lines.top_k),
    "CumSum": (lines.has_running_sum, lines.running_sum),
    "Resize": (lines.has_blend, lines.blend),
    **quantisation.TABLE,
}

_ROWS = {table.newest(name)[0]: row for name, row in _TABLE.items()}
# These older versions have no expansion.
_ROWS |= {table.lookup("", "Resize", opset): _TABLE["Resize"] for opset in (11, 13)}

KERNELS = {operator: (Kind.WHOLE, applies) for operator, (applies, _) in _ROWS.items()}
LOWERINGS = {operator: lower for operator, (_, lower) in _ROWS.items()}
