"""The `cuda` engine: it writes a kernel for each group of a plan, and runs them on NVIDIA GPUs.

`support.py` and `whole.py` say which operations have a kernel. `lowering.py` chooses them, from
generators such as `fused_loops.py`, `products.py` and `attention.py`, whose sources all follow
`prelude.cuh`. `schedule.py` makes a lowered segment ready for any sizes, `executable.py` runs it,
and `io.py` runs a whole model. Only `gpu.py` and `libraries.py` talk to the device. See
`docs/cuda.md`.
"""
