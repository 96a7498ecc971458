"""The `cpu` engine: it gives a plan's groups to the kernels in `refgraph._kernels`.

`kinds.py` says which operations have a kernel, `linker.py` and the modules that it calls on choose
the kernels, and `target.py` runs them.
"""

__all__: list[str] = []
