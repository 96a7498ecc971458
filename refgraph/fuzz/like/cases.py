"""From a survey and a seed to a program with its inputs."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from refgraph.errors import InputError
from refgraph.fuzz.generator.constraints import constraints_for
from refgraph.fuzz.generator.options import DOMAINS, OPERATORS, Options
from refgraph.fuzz.generator.programs import Case
from refgraph.fuzz.generator.scope import GeneratorScope, ProgramDraft, Unfit, Variable
from refgraph.fuzz.generator.sources import Seeded, Source
from refgraph.fuzz.generator.swarm import Swarm
from refgraph.fuzz.like import sizes
from refgraph.fuzz.like.changes import CHANGES
from refgraph.fuzz.like.cuts import Cut, draw_cut
from refgraph.fuzz.like.survey import Survey
from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program
from refgraph.ir.values import Tensor

_CUTS, _CHANGES, _TRIES = 20, 3, 4
_SWARM = Swarm(frozenset(), dtypes.FLOAT32, "plain", "", wide=True, literal=False)


@cache
def _known() -> frozenset[str]:
    return frozenset(Options(operators=[*OPERATORS, *DOMAINS]).operators)


def case(model: Survey, seed: int, options: Options) -> Case:
    """Its metadata's `change` says what was changed. Equal arguments give equal cases."""
    options = replace(options, max_size=sizes.MOST_ELEMENTS)
    barred, opset = _known().difference(options.operators), model.opsets.get(ONNX_DOMAIN, 0)

    def allows(node: Node) -> bool:
        return node.qualified_op not in barred

    for attempt in range(_CUTS):
        # The first tries stay with the kind of node whose turn it is.
        source = Seeded(seed + attempt * (len(model.kinds) * 2**64 + (attempt > 3)))
        with suppress(Unfit):
            cut = sizes.made_small(source, draw_cut(source, model, allows))
            most = max(sizes.largest(cut), 2**16)
            for change in (x for x in source.sample(CHANGES, _CHANGES) for _ in range(_TRIES)):
                with suppress(Unfit):
                    changed = change(source, cut, opset)
                    if all(map(allows, changed.nodes)) and sizes.largest(changed) <= most:
                        program, feeds = _built(source, changed, model, options)
                        name = change.__name__.strip("_").replace("_", " ")
                        return replace(program, metadata={"change": name}), feeds
    raise InputError("no valid graph can be cut from the model with these operators and dtypes")


def _built(source: Source, cut: Cut, model: Survey, options: Options) -> Case:
    """The generator's scope runs each node, and refuses what a backend need not compute."""
    opset = model.opsets.get(ONNX_DOMAIN, 0)
    scope = GeneratorScope(ProgramDraft(source, constraints_for(options), opset, _SWARM))
    symbolic = "symbolic_dims" in options.features and source.chance(0.5)
    read = {name for node in cut.nodes for name in node.reads}
    variables: dict[str, Variable] = {}
    feeds: dict[str, Any] = {}
    for name, leaf in ((name, leaf) for name, leaf in cut.leaves.items() if name in read):
        scope.check_shape(leaf.shape)
        values = Tensor.of(leaf.draw(source))
        if leaf.is_constant or leaf.exactly is not None:
            variables[name] = scope.draft.variable("w", values, values)
            scope.constants.append(variables[name])
            continue
        shape = tuple(
            dims.symbol(f"n{size}") if symbolic and axis in leaf.open_axes else size
            for axis, size in enumerate(leaf.shape)
        )
        variables[name] = scope.draft.variable("x", Tensor(leaf.dtype, shape), values)
        feeds[variables[name].name] = values.array
    for node in cut.nodes:
        inputs = tuple(name and variables[name].name for name in node.inputs)
        made = scope.add_node(replace(node, inputs=inputs), len(node.outputs))
        omitted = {x.name for x, name in zip(made, node.outputs, strict=True) if not name}
        outputs = tuple("" if x.name in omitted else x.name for x in made)
        scope.nodes[-1] = replace(scope.nodes[-1], outputs=outputs)
        variables |= {name: x for name, x in zip(node.outputs, made, strict=True) if name}
    scope.shown += [variables[name] for name in cut.shown]
    inputs_ = [scope.draft.variables[name].port for name in feeds]
    main = scope.region("graph", inputs_, [x.port for x in scope.results()])
    used = {ONNX_DOMAIN, *(node.domain for node in cut.nodes)}
    return Program(main, opsets={k: x for k, x in model.opsets.items() if k in used}), feeds
