"""`ops.reducescatter.sum`."""

from refgraph.graph.ops.collectives import reducescatter_sum as sum

__all__ = ["sum"]
