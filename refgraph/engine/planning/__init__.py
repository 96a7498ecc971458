"""The planner, which the fast engines share. See `docs/engines.md`.

`tracer.py` turns nodes into operations for given shapes, `fusion.py` groups those, and `plan.py`
says what comes out. `lowering.py` gives each value a strided view, and `runner.py` takes turns
between segments and the nodes that break them. None of it defines what a graph means.
"""
