"""The compiled part. It knows strided views, and nothing of graphs.

`oracle_loops` and `array_pool` serve the oracle. The rest is the `cpu` engine's.

`executor` runs a list of kernels without the GIL. A kernel, from `fused_loops`, `products`,
`windows` or `moves`, cuts its work into tasks for the threads, and hands the innermost loops to the
C in `micro/`, of which `paths` has one copy for each instruction set.

Kernels trust the views that the planner gives them. They check every index that a run computes.
"""
