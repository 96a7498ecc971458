"""The optimiser: the passes, in their order."""

import time
from typing import Any, NamedTuple

from refgraph.ir.graphs import Program
from refgraph.passes.folding import fold_constants
from refgraph.passes.options import OptimizationOptions


class Optimized(NamedTuple):
    program: Program
    report: list[dict[str, Any]]


def optimize(program: Program, options: OptimizationOptions | None = None) -> Optimized:
    """A program that means the same, and a report with one entry for each thing that was done."""
    options = options or OptimizationOptions()
    start = time.perf_counter()
    result = fold_constants(program) if options.constant_folding else program
    removed = len(program.main.nodes) - len(result.main.nodes)
    seconds = time.perf_counter() - start
    total = {"pattern": "optimization", "added": 0, "removed": removed, "time_in": seconds}
    return Optimized(result, [total])
