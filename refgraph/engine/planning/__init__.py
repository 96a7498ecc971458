"""The planner, which the fast engines share. See `docs/engines.md`.

`tracer.py` turns nodes into operations, `fusion.py` groups those, and `plan.py` says what comes
out. `lowering.py` gives each value a strided view. `patterns.py` chooses the sizes that stay open,
and `binding.py` fills them in for a run. `runner.py` takes turns between segments and the nodes
that break them. None of it defines what a graph means.
"""
