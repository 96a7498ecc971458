"""The `cuda` engine: it writes a kernel for each group of a plan, and runs them on NVIDIA GPUs.

`support.py` says which operations have a kernel. `lowering.py` chooses them, from the generators
`fused_loops.py`, `copies.py`, `windows.py` and `products.py`, whose sources all follow
`prelude.cuh`.
`executable.py` runs a segment, and `io.py` a whole model. Only `gpu.py` and `libraries.py` talk
to the device. See `docs/cuda.md`.
"""
