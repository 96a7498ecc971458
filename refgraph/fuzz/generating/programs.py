"""Whole programs, each with inputs on which it has a well-defined result."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from refgraph.fuzz.generating import effects, steps
from refgraph.fuzz.generating.motifs import MOTIFS, add_motif
from refgraph.fuzz.generating.naming import reuse_names
from refgraph.fuzz.generating.options import OPSETS, OptionError, Options, version_at
from refgraph.fuzz.generating.permits import RANDOM, Permits, permits_for, signature_of
from refgraph.fuzz.generating.scope import Draft, Scope
from refgraph.fuzz.generating.sources import Seeded, Source
from refgraph.fuzz.generating.style import draw_style
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ONNX_DOMAIN, Program
from refgraph.ir.values import Tensor

Case = tuple[Program, dict[str, Any]]

_LAST_RESORTS = 200
_OPSETS = (
    *(21, 18, 17, 13, 20, 19, 22, 14) * 4,
    *(11, 12, 15, 16, 23, 24) * 2,
    *sorted(OPSETS),
)
"""By how often models have them."""


class _Lead(NamedTuple):
    """What a program starts with. Its opset and its dtype are chosen to suit that."""

    needs: tuple[str, ...]
    motif: str = ""


@cache
def _leads() -> list[_Lead]:
    leads = [_Lead((op,)) for op in steps.OPERATORS]
    return leads + [_Lead(m.needs, name) for name, m in MOTIFS.items() for _ in range(3 * m.weight)]


def generate(source: Source, options: Options) -> Case:
    permits = permits_for(options)
    if found := _program(source, permits):
        return found
    # Narrow options can leave so little that it takes many tries.
    for seed in range(_LAST_RESORTS):
        if found := _program(Seeded(source.integer(0, 999) * _LAST_RESORTS + seed), permits):
            return found
    raise OptionError("no operator can be generated at these opsets with these dtypes and sizes")


def _program(source: Source, permits: Permits) -> Case | None:
    only = permits.options.operators if len(permits.options.operators) == 1 else None
    lead = _Lead(tuple(only)) if only else source.turn(_leads())
    opsets = _opsets(source, permits, lead)
    if lead is None or not opsets or (lead.motif and "motifs" not in permits.features):
        lead, opsets = None, _opsets(source, permits, None)
    opset = source.choice(opsets)
    style = draw_style(source, permits, _dtypes(permits, opset, lead))
    if lead and set(lead.needs) & set(RANDOM):
        style = replace(style, features=style.features | {"random"})
    scope = Scope(Draft(source, permits, opset, style))

    for _ in range(source.choice([2, 1, 2, 3]) if "buffers" in style else 0):
        scope.attempt(partial(effects.add_buffer, scope))
    if lead and lead.motif:
        scope.attempt(partial(add_motif, scope, lead.motif), 2)
    elif lead:
        scope.attempt(partial(steps.add_operator, scope, lead.needs[0]), 4)
    for taken in range(lead is not None, permits.options.max_steps):
        if taken and not source.chance(0.75):
            break
        source.apart(partial(steps.add_step, scope, 0))
    for buffer in scope.draft.lanes:  # or nothing would show what was stored
        scope.attempt(partial(effects.load, scope, buffer))
    return _finished(scope)


def _opsets(source: Source, permits: Permits, lead: _Lead | None) -> list[int]:
    opsets = [opset for opset in _OPSETS if opset in permits.options.opsets]
    if lead is None:
        return opsets
    fitting = {n for n in set(opsets) if all(permits.allows(op, n) for op in lead.needs)}
    if fitting and not lead.motif and source.chance(0.5):  # each version as likely as the next
        op = lead.needs[0]
        version = source.choice(sorted({version_at(op, opset) or 0 for opset in fitting}))
        fitting = {opset for opset in fitting if version_at(op, opset) == version}
    return [opset for opset in opsets if opset in fitting]


def _dtypes(permits: Permits, opset: int, lead: _Lead | None) -> list[DType]:
    everything = [dtype for name, dtype in dtypes.BY_NAME.items() if name in permits.options.dtypes]
    if lead is None:
        return everything
    signature = signature_of(lead.needs[0], opset)
    slots = [
        slot for slot in (*signature.inputs, *signature.outputs) if slot.type in signature.types
    ]
    own = permits.dtypes(lead.needs[0], opset, slots[0]) if slots else everything
    return [dtype for dtype in own if dtype in everything] or everything


def _finished(scope: Scope) -> Case | None:
    draft, source = scope.draft, scope.source
    # A result that is also an output cannot be hidden by what reads it, but nor can it be fused.
    share = source.choice([0.0, 0.5, 1.0, 0.5]) if len(draft.permits.options.operators) > 1 else 0
    made = {name for node in scope.nodes for name in node.outputs}
    scope.shown += [x for x in scope.offered if x.name in made and source.chance(share)]
    outputs = [x for x in scope.results() if x.computed or x in scope.offered]
    outputs = outputs or [x for x in scope.results() if isinstance(x.example, Tensor)]
    if not outputs:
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
    if "reused_names" in draft.style and (draft.functions or any(x.regions for x in main.nodes)):
        program = reuse_names(program)
    named = zip(program.main.inputs, inputs, strict=True)
    return program, {port.name: one.feed for port, one in named if one.fed}
