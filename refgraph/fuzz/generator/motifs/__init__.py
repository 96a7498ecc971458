"""Motifs: the patterns that optimisers rewrite, whole or with one detail changed."""

from functools import partial

from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.motifs import algebra, blocks, decoders, layers, layout, matrices
from refgraph.fuzz.generator.motifs.insert import Builder
from refgraph.fuzz.generator.motifs.mutations import mutated
from refgraph.fuzz.generator.motifs.sketch import Motif, Sketch
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit
from refgraph.semantics import typesets

MOTIFS: dict[str, Motif] = {
    name: motif
    for module in (algebra, layout, matrices, layers, decoders, blocks)
    for name, motif in module.MOTIFS.items()
}

_NUMBERS = typesets.FLOATS | typesets.INTS
_TRIES = 4


def add_motif(scope: GeneratorScope, name: str) -> None:
    """Adds a motif, and often variants beside it that share some of its operands."""
    motif, source = MOTIFS[name], scope.source
    numbers = [x for x in operands.dtypes_for(scope, motif.needs[0]) if x in _NUMBERS]
    sketch = Sketch(scope, operands.draw_dtype(scope, numbers))
    motif.draw(sketch)
    builder = Builder(scope)

    def add(*, changed: bool) -> None:
        variant, how = mutated(sketch) if changed else (sketch, "whole")
        builder.build(variant)
        scope.draft.motifs.append(f"{name}:{how}")

    # Many a change makes the pattern invalid, which only adding it can tell.
    changed = source.chance(0.88) and scope.attempt(partial(add, changed=True), _TRIES)
    if not changed and not scope.attempt(partial(add, changed=False)):
        raise Unfit
    for _ in range(source.choice([0, 0, 1, 0, 1, 2])):
        scope.attempt(partial(add, changed=source.chance(0.8)), 2)
