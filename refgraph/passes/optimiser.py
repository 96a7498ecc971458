"""The optimiser: rounds of rewriting until nothing changes, then tidying and ordering."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from refgraph.errors import GraphError, RefgraphWarning
from refgraph.ir.edit import with_distinct_names
from refgraph.ir.graphs import ONNX_DOMAIN, FunctionId, Program, Region
from refgraph.ir.names import Names
from refgraph.passes.dead_code import finished
from refgraph.passes.driver import sweep
from refgraph.passes.effects import Effects
from refgraph.passes.folding import FoldingBudget
from refgraph.passes.inliner import inline_calls
from refgraph.passes.options import OptimizationOptions
from refgraph.passes.pins import pinned, unpinned
from refgraph.passes.schedule import algorithm_named, reordered
from refgraph.passes.statistics import Journal
from refgraph.passes.type_analysis import Facts
from refgraph.passes.validation import Save
from refgraph.passes.worklist import Scope
from refgraph.semantics import table
from refgraph.semantics.domains.onnx.flow.regions import is_constraint
from refgraph.semantics.verify import fed_type, verify

_MOST_ROUNDS = 20
"""Real models need about four. This ends patterns that undo each other."""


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
    journal, budget = Journal(program, options, save), FoldingBudget(program)
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # given once, above
        result = unpinned(_optimized(pinned(program), journal, budget), program)
        exposed = _exposed_failure(result) if verifiable else None
    if exposed:
        message = f"the graph is left as it is, since some runs of it have to fail: {exposed}"
        warnings.warn(message, RefgraphWarning, stacklevel=2)
        result = program
    else:
        budget.warn()
    report = [] if exposed else journal.report
    total = {key: sum(entry[key] for entry in report) for key in ("added", "removed")}
    total |= {"n_nodes": sum(1 for _ in result.walk()), "time_in": time.perf_counter() - start}
    return Optimized(result, [*report, {"pattern": "optimization", **total}])


def _is_verifiable(program: Program) -> bool:
    """Operators of other makers are left where they are, and their results have no types."""
    return all(port.type for port in program.main.inputs) and all(
        node.domain == ONNX_DOMAIN
        or node.callee in program.functions
        or node.callee[:2] in table.TABLE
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


def _optimized(program: Program, journal: Journal, budget: FoldingBudget) -> Program:
    options = journal.options
    if _needs_inlining(program):
        program = inline_calls(program)
    roots: dict[FunctionId | None, Region] = {None: program.main}
    if options.recursive:
        roots |= {key: function.body for key, function in program.functions.items()}
    roots = {key: with_distinct_names(root) for key, root in roots.items()}
    scopes = {key: _scope(program, root, options, budget) for key, root in roots.items()}
    for port in program.main.inputs:
        scopes[None].facts.note(port.name, port.type and fed_type(port.type))

    def everywhere(change: Callable[[Region, Scope], Region]) -> None:
        roots.update({key: change(root, scopes[key]) for key, root in roots.items()})

    for journal.iteration in range(max(_MOST_ROUNDS, options.max_iter)):
        changes, start = journal.changes, time.perf_counter()
        everywhere(lambda root, scope: sweep(root, scope, journal))
        count = sum(1 for root in roots.values() for _ in root.walk())
        entry = journal.entry(f"iteration_{journal.iteration}")
        entry.update(n_nodes=count, time_in=time.perf_counter() - start)
        journal.say(
            1, f"round {journal.iteration}: {journal.changes - changes} changes, {count} nodes"
        )
        if journal.changes == changes:
            break
    everywhere(lambda root, scope: finished(root, scope, journal))
    if algorithm := algorithm_named(options.order):
        before, start = [node.outputs for node in roots[None].nodes], time.perf_counter()
        everywhere(lambda root, scope: reordered(root, scope, algorithm, options.recursive))
        moved = sum(old != new.outputs for old, new in zip(before, roots[None].nodes, strict=True))
        seconds = time.perf_counter() - start
        journal.entry("order").update(algo=algorithm.name, changed=moved, time_in=seconds)
    return _assembled(program, roots, journal)


def _scope(
    program: Program, root: Region, options: OptimizationOptions, budget: FoldingBudget
) -> Scope:
    # A function may be written against another opset than the program.
    standard = (node.opset for node in root.walk() if node.domain == ONNX_DOMAIN and node.opset)
    opset = next(standard, table.standard_opset(program) or table.NEWEST_OPSET[ONNX_DOMAIN])
    facts, names = Facts(program, budget), Names.beside(root)
    return Scope(program, facts, Effects(program), names, opset, options.processors)


def _assembled(
    program: Program, roots: dict[FunctionId | None, Region], journal: Journal
) -> Program:
    functions = {
        key: replace(function, body=roots.get(key, function.body))
        for key, function in program.functions.items()
    }
    result = replace(program, main=roots[None], functions=functions)
    if journal.options.remove_unused:
        # A function that nothing ever called is there on purpose, and so is whatever it calls.
        unused = functions.keys() - _called(program, set())
        needed = _called(result, unused)
        for key in functions.keys() - needed:
            journal.count("remove_unused", 0, sum(1 for _ in functions[key].body.walk()))
        result = replace(result, functions={k: f for k, f in functions.items() if k in needed})
    used = {node.domain: node.opset for node in result.walk() if node.opset}
    added = {domain: opset for domain, opset in used.items() if domain not in program.opsets}
    return replace(result, opsets={**program.opsets, **added})


def _called(program: Program, also: set[FunctionId]) -> set[FunctionId]:
    found = set(also)
    pending = [program.main, *(program.functions[key].body for key in also)]
    while pending:
        for node in pending.pop().walk():
            if node.callee in program.functions and node.callee not in found:
                found.add(node.callee)
                pending.append(program.functions[node.callee].body)
    return found
