"""Whole programs, each with inputs on which it has a well-defined result."""

from dataclasses import replace
from functools import partial
from typing import Any

from refgraph.fuzz.generator import coverage_targets, effects, steps
from refgraph.fuzz.generator.constraints import Constraints, constraints_for, is_random
from refgraph.fuzz.generator.coverage_targets import CoverageTarget
from refgraph.fuzz.generator.motifs import add_motif
from refgraph.fuzz.generator.name_reuse import reuse_names, separate_names
from refgraph.fuzz.generator.options import OptionError, Options
from refgraph.fuzz.generator.scope import GeneratorScope, ProgramDraft
from refgraph.fuzz.generator.sources import Seeded, Source
from refgraph.fuzz.generator.swarm import draw_swarm, ordinary
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, Program
from refgraph.ir.values import Tensor
from refgraph.semantics.domains.onnx.text.extras import require_extra

Case = tuple[Program, dict[str, Any]]

_LAST_RESORTS = 200


def generate(source: Source, options: Options) -> Case:
    constraints = constraints_for(options)
    if found := _program(source, constraints):
        return found
    # Narrow options can leave so little that it takes many tries.
    for seed in range(_LAST_RESORTS):
        if found := _program(Seeded(source.integer(0, 999) * _LAST_RESORTS + seed), constraints):
            return found
    for operator in options.operators:
        require_extra(operator)
    raise OptionError("no operator can be generated at these opsets with these dtypes and sizes")


def _program(source: Source, constraints: Constraints) -> Case | None:
    target, opset = coverage_targets.draw_target(source, constraints)
    among = coverage_targets.dtypes_for(constraints, opset, target)
    swarm = draw_swarm(source, constraints, among)
    if target and any(map(is_random, target.needs)):
        swarm = replace(swarm, features=swarm.features | {"random"})
    if target and target.wide:
        swarm = replace(ordinary(swarm, among) if source.chance(0.7) else swarm, wide=True)
    elif target and target.detail.name and source.chance(0.4):
        swarm = ordinary(swarm, among)
    scope = _begun(ProgramDraft(source, constraints, opset, swarm))
    if target and target.motif:
        scope.attempt(partial(add_motif, scope, target.motif), 3)
    elif target and not _add_target(scope, target, 6):
        # Its detail may be unable to matter on unusual data.
        swarm = replace(ordinary(swarm, among), wide=False)
        scope = _begun(ProgramDraft(source, constraints, opset, swarm))
        if not _add_target(scope, target, 60) and not _add_target(scope, target, 8, wholly=False):
            _add_target(scope, CoverageTarget(target.needs), 4)
    _grow(scope, constraints.options.max_steps - (target is not None), must=target is None)
    for buffer in scope.draft.lanes:  # or nothing would show what was stored
        scope.attempt(partial(effects.load, scope, buffer))
    return _finished(scope)


def _begun(draft: ProgramDraft) -> GeneratorScope:
    scope = GeneratorScope(draft)
    for _ in range(draft.source.choice([2, 3, 2, 1]) if "buffers" in draft.swarm else 0):
        scope.attempt(partial(effects.add_buffer, scope))
    return scope


def _add_target(
    scope: GeneratorScope, target: CoverageTarget, tries: int, *, wholly: bool = True
) -> bool:
    add = partial(steps.add_operator, scope, target.needs[0], 0, target.detail, wholly)
    return scope.attempt(add, tries)


def _grow(scope: GeneratorScope, most: int, *, must: bool) -> None:
    source, odds = scope.source, 0.82 if scope.swarm.boundary else 0.72

    for step in range(most):
        if not ((must and not step) or source.chance(odds)):
            break
        steps.add_step(scope, 0)


def _finished(scope: GeneratorScope) -> Case | None:
    draft, source = scope.draft, scope.source
    # A result that is also an output cannot be hidden by what reads it, but nor can it be fused.
    share = (
        source.choice([0.0, 0.5, 1.0, 0.5]) if len(draft.constraints.options.operators) > 1 else 0
    )
    made = {name for node in scope.nodes for name in node.outputs}
    scope.shown += [x for x in scope.offered if x.name in made and source.chance(share)]
    outputs = [x for x in scope.results() if x.computed or x in scope.offered]
    outputs = outputs or [x for x in scope.results() if isinstance(x.example, Tensor)]
    bodies = [node for function in draft.functions.values() for node in function.body.nodes]
    computing = (x for x in (*scope.nodes, *bodies) if x.callee not in draft.functions)
    if not outputs or all(node.domain == OWN_DOMAIN for node in computing):
        return None
    read = {name for node in scope.nodes for name in node.reads}
    inputs = [one for one in draft.inputs if one.port.name in read]
    main = scope.region("graph", [one.port for one in inputs], [x.port for x in outputs])
    defaults = {one.port.name: one.default for one in inputs if one.default is not None}
    program = Program(replace(main, constants={**defaults, **main.constants}), draft.functions)
    program = replace(
        program,
        opsets={ONNX_DOMAIN: draft.opset} | {node.domain: node.opset for node in program.walk()},
        metadata={"motifs": ", ".join(draft.motifs)} if draft.motifs else {},
    )
    if "reused_names" in draft.swarm and (draft.functions or any(x.regions for x in main.nodes)):
        program = reuse_names(program)
    elif draft.functions:
        program = separate_names(program)
    named = zip(program.main.inputs, inputs, strict=True)
    return program, {port.name: one.feed for port, one in named if one.fed}
