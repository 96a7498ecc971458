"""The `cpu` engine: it gives a plan's groups to the kernels in `refgraph._kernels`.

`support.py` says which operations have a kernel, `lowering.py` and the modules that it calls on
choose the kernels, and `target.py` runs them.
"""
