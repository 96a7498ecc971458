"""The `cpu` engine's compiled loops. They take and give arrays, and know nothing of graphs.

Each loop is written once for float32 and float64, and runs without the GIL. Its wrapper checks the
arguments and allocates the result, so no call can make it read or write out of bounds.
"""
