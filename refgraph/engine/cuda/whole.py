"""The operators that have kernels to themselves: when they can have them, and how they get them."""

from collections.abc import Callable
from typing import NamedTuple, cast

from refgraph.engine.cuda import attention, caches, heads, ordering, quantised
from refgraph.engine.cuda.kernels import TYPES, Parameters, lane
from refgraph.engine.cuda.products import LONGEST
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.engine.planning.specialisation import is_static
from refgraph.engine.planning.strided_views import is_view
from refgraph.engine.planning.support import is_known
from refgraph.ir import dtypes
from refgraph.ir.values import Tensor
from refgraph.semantics import table


class Whole(NamedTuple):
    applies: Callable[[Op], bool]
    lower: Callable[[Queue, Op], None]


def _have_elements(op: Op, *positions: int) -> bool:
    """The result, and those operands that are given. A cache's past may be empty."""
    tensors = filter(None, (op.result, *map(op.optional, positions)))
    return all(0 < size <= LONGEST for x in tensors for size in sizes_of(x))


def _has_numbers(op: Op) -> bool:
    return op.tensor(0).dtype in TYPES and _have_elements(op, 0)


def _attention(op: Op) -> bool:
    dtype, mask, precision = op.result.dtype, op.optional(3), op.attributes["softmax_precision"]
    keys = sizes_of(cast(Tensor, op.results[1]))[2]
    is_short = mask and mask.rank and sizes_of(mask)[-1] != keys
    is_finer = precision is not None and precision.itemsize > lane(dtype).itemsize
    plain = op.tensor(2).dtype == dtype
    return plain and not is_short and not is_finer and _have_elements(op, 0, 1, 2)


def _grouped_attention(op: Op) -> bool:
    settings = op.attributes
    unusual = settings["sliding_window_cache"] or settings["kv_cache_bit_width"] or op.optional(16)
    known = is_static(op.tensor(6)) or is_known(op.tensor(6))
    return known and _have_elements(op, 0, 7, 8) and not unusual and not settings["qk_output"]


def _tensor_scatter(op: Op) -> bool:
    dtype = op.result.dtype
    return dtype != dtypes.STRING and dtype.itemsize <= 8 and _have_elements(op, 1)


def _is_claimed_by_the_run(op: Op) -> bool:
    """Any other Rebind was checked while planning, and is a view."""
    return bool(op.result.rank) and op.result.dtype != dtypes.STRING and not is_view(op)


def _rebind(queue: Queue, op: Op) -> None:
    given, claimed = Parameters(), queue.view(op.tensor(1))
    sizes = enumerate(queue.alias(op.result, queue.view(op.tensor(0))).shape)
    wrong = (f"{given.element(claimed, str(axis))} != {given.number(n)}" for axis, n in sizes)
    queue.kernel(given.kernel("claim", [f"spilled = {' || '.join(wrong)};"], 1))


_BY_NAME = {
    "ArgMax": Whole(_has_numbers, ordering.position),
    "ArgMin": Whole(_has_numbers, ordering.position),
    "Attention": Whole(_attention, attention.attention),
    "CumSum": Whole(
        lambda op: _has_numbers(op) and is_known(op.tensor(1)), ordering.cumulative_sum
    ),
    "DequantizeLinear": Whole(_have_elements, quantised.dequantize_linear),
    "RotaryEmbedding": Whole(lambda op: _have_elements(op, 1, 2), heads.rotary_embedding),
    "TensorScatter": Whole(_tensor_scatter, caches.tensor_scatter),
    "TopK": Whole(_has_numbers, ordering.top_k),
    "com.microsoft.GroupQueryAttention": Whole(_grouped_attention, attention.group_query_attention),
    "com.microsoft.MatMulNBits": Whole(
        lambda op: not op.optional(4) and _have_elements(op), quantised.matmul_nbits
    ),
    "refgraph.Rebind": Whole(_is_claimed_by_the_run, _rebind),
}
WHOLE = {table.newest(name)[0]: row for name, row in _BY_NAME.items()}
