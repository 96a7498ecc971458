"""The optimiser: rounds of rewriting until nothing changes, then clean-up and scheduling."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from refgraph.errors import GraphError, RefgraphWarning
from refgraph.ir.analysis import reachable_functions
from refgraph.ir.edit import with_distinct_names
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, FunctionId, Program, Region
from refgraph.ir.names import Names
from refgraph.passes.applicator import PatternApplicator
from refgraph.passes.dead_code import finished
from refgraph.passes.driver import run_round
from refgraph.passes.effects import Effects
from refgraph.passes.folding import FoldingBudget
from refgraph.passes.inliner import inline_calls
from refgraph.passes.options import OptimizationOptions
from refgraph.passes.pins import pinned, unpinned
from refgraph.passes.schedule import algorithm_named, reordered
from refgraph.passes.statistics import Statistics
from refgraph.passes.type_analysis import TypeAnalysis
from refgraph.passes.validation import Save
from refgraph.passes.worklist import PassContext
from refgraph.semantics import table
from refgraph.semantics.domains.onnx.flow.regions import is_constraint
from refgraph.semantics.verify import fed_type, verify

_MOST_ROUNDS = 20
"""Real models need about six. This ends patterns that undo each other."""


class Optimized(NamedTuple):
    program: Program
    report: list[dict[str, Any]]


def optimize(
    program: Program, options: OptimizationOptions | None = None, *, save: Save | None = None
) -> Optimized:
    """A program that means the same, and a report of what was done.

    `save` writes a program to a file. With it, `dump_applied_patterns` gets models beside the text.
    """
    options, start = options or OptimizationOptions(), time.perf_counter()
    verifiable = _is_verifiable(program)
    if verifiable:
        verify(program)
    statistics, budget = Statistics(options.verbose), FoldingBudget(program)
    patterns = PatternApplicator(options, statistics, save)
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # given once, above
        result = unpinned(_optimized(pinned(program), patterns, budget), program)
        exposed = _exposed_failure(result) if verifiable else None
    if exposed:
        message = f"the graph is left as it is, since some runs of it have to fail: {exposed}"
        warnings.warn(message, RefgraphWarning, stacklevel=2)
        result = program
    else:
        budget.warn()
    report = [] if exposed else statistics.report
    total = {key: sum(entry[key] for entry in report) for key in ("added", "removed")}
    total |= {"n_nodes": sum(1 for _ in result.walk()), "time_in": time.perf_counter() - start}
    return Optimized(result, [*report, {"pattern": "optimization", **total}])


def _is_verifiable(program: Program) -> bool:
    """Operators of other makers are left where they are, and their results have no types."""
    return all(port.type for port in program.main.inputs) and all(
        node.domain == ONNX_DOMAIN
        or node.callee in program.functions
        or bool(table.definitions(*node.callee[:2]))
        or node.callee[:2] in program.operators
        for node in program.walk()
    )


def _exposed_failure(program: Program) -> GraphError | None:
    """Folding can show the verifier what only a run saw before, such as an index out of range."""
    try:
        verify(program)
    except GraphError as error:
        if not is_constraint(error):
            raise
        return error
    return None


def _needs_inlining(program: Program) -> bool:
    """A function has a name that the passes need for themselves, or is handed a region, so that
    its body does not show what it reads and does."""
    given = [node.attributes for node in program.walk() if node.callee in program.functions]
    given += [function.attributes for function in program.functions.values()]
    hides = any((ONNX_DOMAIN, op, "") in program.functions for op in ("Identity", "Constant"))
    return hides or any(isinstance(x, Region) for one in given for x in one.values())


def _optimized(program: Program, patterns: PatternApplicator, budget: FoldingBudget) -> Program:
    options, statistics = patterns.options, patterns.statistics
    has_chains = any(node.domain == OWN_DOMAIN for node in program.walk())
    if _needs_inlining(program):
        program = inline_calls(program)
    roots: dict[FunctionId | None, Region] = {None: program.main}
    if options.recursive:
        roots |= {key: function.body for key, function in program.functions.items()}
    roots = {key: with_distinct_names(root) for key, root in roots.items()}
    contexts = {
        key: PassContext(
            program,
            TypeAnalysis(program, budget),
            Effects(program),
            Names.beside(root),
            _opset(root, program),
            options.processors,
            statistics,
            has_chains,
        )
        for key, root in roots.items()
    }
    for port in program.main.inputs:
        contexts[None].analysis.note(port.name, port.type and fed_type(port.type))

    def everywhere(change: Callable[[Region, PassContext], Region]) -> None:
        roots.update({key: change(root, contexts[key]) for key, root in roots.items()})

    for statistics.iteration in range(max(_MOST_ROUNDS, options.max_iter)):
        before, start = statistics.changes, time.perf_counter()
        everywhere(lambda root, context: run_round(root, context, patterns))
        count = sum(1 for root in roots.values() for _ in root.walk())
        entry = statistics.entry(f"iteration_{statistics.iteration}")
        entry.update(n_nodes=count, time_in=time.perf_counter() - start)
        changes = statistics.changes - before
        statistics.say(1, f"round {statistics.iteration}: {changes} changes, {count} nodes")
        if not changes and not patterns.start_late_patterns():
            break
    everywhere(lambda root, context: finished(root, context, options))
    if algorithm := algorithm_named(options.order):
        order, start = [node.outputs for node in roots[None].nodes], time.perf_counter()
        everywhere(lambda root, context: reordered(root, context, algorithm, options.recursive))
        moved = sum(old != new.outputs for old, new in zip(order, roots[None].nodes, strict=True))
        seconds = time.perf_counter() - start
        statistics.entry("order").update(algo=algorithm.name, changed=moved, time_in=seconds)
    functions = {k: replace(f, body=roots.get(k, f.body)) for k, f in program.functions.items()}
    result = replace(program, main=roots[None], functions=functions)
    if options.remove_unused:
        result = _without_unused_functions(result, program, statistics)
    used = {node.domain: node.opset for node in result.walk() if node.opset}
    added = {domain: opset for domain, opset in used.items() if domain not in program.opsets}
    return replace(result, opsets={**program.opsets, **added})


def _opset(root: Region, program: Program) -> int:
    """A function may be written against another opset than the program."""
    standard = (node.opset for node in root.walk() if node.domain == ONNX_DOMAIN and node.opset)
    return next(standard, table.standard_opset(program) or table.STANDARD.newest)


def _without_unused_functions(new: Program, old: Program, statistics: Statistics) -> Program:
    """A function that nothing ever called is there on purpose, and so is whatever it calls."""
    uncalled = old.functions.keys() - reachable_functions(old.main.nodes, old.functions).keys()
    callers = [*new.main.nodes, *(x for key in uncalled for x in new.functions[key].body.nodes)]
    needed = uncalled | reachable_functions(callers, new.functions).keys()
    for key in new.functions.keys() - needed:
        statistics.count("remove_unused", 0, sum(1 for _ in new.functions[key].body.walk()))
    return replace(new, functions={key: x for key, x in new.functions.items() if key in needed})
