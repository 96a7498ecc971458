"""`ops.allreduce.sum`."""

from refgraph.graph.ops.collectives import allreduce_sum as sum

__all__ = ["sum"]
