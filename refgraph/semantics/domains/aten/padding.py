"""Padding. A list of pads has a pair for each of the last axes, the very last axis first.

Takes:
    pad, padding: How many elements go before the last axis, and how many after it. The next pair is
        for the axis before that, and so on. A negative number crops.
Gives:
    [*x.shape[:x.ndim - len(added)], *(x.shape[x.ndim - len(added):] + added)]
Where:
    added = padding[-2::-2] + padding[::-2]
"""

from typing import Any

from refgraph.ir.dtypes import INT64
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar, Sizes
from refgraph.semantics.domains.aten.promotion import NUMBER_IN_16_BITS, factor
from refgraph.semantics.rules import Rule

family = Overloads("ATen: padding")

PAIRS = Rule("The pads are pairs, one for each axis that is padded, and `x` has those axes.")


def _pads(op: Ops, x: Term, pairs: Sizes, count: int) -> Term:
    PAIRS.require(len(pairs) == 2 * count <= 2 * x.rank, f"they are {list(pairs)} for {x.value}")
    others = [0] * (x.rank - count)
    return op.constant([*others, *pairs[-2::-2], *others, *pairs[::-2]], INT64)


@family.overload("constant_pad_nd", "S -> S", rules=(PAIRS,), open=(NUMBER_IN_16_BITS,), moves=True)
def constant_pad(op: Ops, x: Term, *, pad: Sizes, value: Scalar = 0) -> Any:
    """`x` with copies of a number at the ends of its last axes.

    Takes:
        value: The number.
    Where:
        added = pad[-2::-2] + pad[::-2]

    >>> op.constant_pad_nd([[1, 2]], pad=[1, -1], value=9)
    int64[1, 2] [[9, 1]]
    """
    return op.Pad(x, _pads(op, x, pad, len(pad) // 2), factor(op, value, x.dtype))


def _copying(name: str, count: int, mode: str, text: str, padded: list[int]) -> None:
    def meaning(op: Ops, x: Term, *, padding: Sizes) -> Any:
        pads = _pads(op, x, padding, count)
        # The copies come from the whole axis, even if its other end is cropped.
        return op.Pad(op.Pad(x, op.Max(pads, 0), mode=mode), op.Min(pads, 0))

    opened, closed, ones = "[" * count, "]" * count, "1, " * count
    meaning.__doc__ = f"""Pads the last {count} of the axes as `constant_pad_nd` does, with {text}.

    >>> op.{name}({opened}[1, 2, 3]{closed}, padding={[2, 0] + [0, 0] * (count - 1)})
    int64[{ones}5] {opened}{padded}{closed}
    """
    family.overload(name, "T -> T", rules=(PAIRS,), moves=True)(meaning)


for _count in (1, 2, 3):
    _copying(f"reflection_pad{_count}d", _count, "reflect", "a mirror image", [3, 2, 1, 2, 3])
    _copying(f"replication_pad{_count}d", _count, "edge", "copies of the edge", [1, 1, 1, 2, 3])
