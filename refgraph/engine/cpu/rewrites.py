"""What the cpu engine changes in a trace before it is grouped."""

from collections.abc import Collection, Sequence

from refgraph.engine.cpu import precision
from refgraph.engine.planning import spelled_attention
from refgraph.engine.planning.plan import Call, Op
from refgraph.ir.values import Value


def rewrite(ops: Sequence[Op | Call], outputs: Collection[Value]) -> list[Op | Call]:
    return precision.rewrite(spelled_attention.rewrite(ops, outputs), outputs)
