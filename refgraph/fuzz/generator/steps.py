"""How a region grows, step by step."""

from collections.abc import Callable
from functools import partial

from refgraph.fuzz.generator import attributes, calls, control, details, effects, selection
from refgraph.fuzz.generator.constraints import is_control_flow, signature_of
from refgraph.fuzz.generator.context import Context
from refgraph.fuzz.generator.details import NO_DETAIL, Detail
from refgraph.fuzz.generator.motifs import add_motif
from refgraph.fuzz.generator.recipes import recipe_for
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit
from refgraph.ir.graphs import ONNX_DOMAIN

_MAX_DEPTH = 2
_TRIES = 3

_ORDERED = ("Sub", "Div", "Less", "Greater", "Concat", "MatMul")


def add_step(scope: GeneratorScope, depth: int) -> None:
    kinds: list[Callable[[], object]] = [partial(_add_any_operator, scope, depth)] * 12
    if scope.nodes:
        kinds.append(partial(_echo, scope))
    if "motifs" in scope.swarm:
        share = 4 if scope.swarm.boundary else 10
        kinds += [lambda: add_motif(scope, selection.any_motif(scope))] * share
    if "calls" in scope.swarm and depth < _MAX_DEPTH:
        share = 1 + depth + 3 * bool(scope.histories)
        kinds += [partial(calls.add_call, scope, partial(_grow, depth=depth + 1))] * share
    if scope.histories:
        kinds += [partial(effects.add_effects, scope)] * (10 + 10 * depth)
    scope.attempt(lambda: scope.source.choice(kinds)(), _TRIES)


def add_operator(
    scope: GeneratorScope, op: str, depth: int = 0, detail: Detail = NO_DETAIL, wholly: bool = True
) -> None:
    """It is unfit if a detail is named, and does not come to matter."""
    if op in control.RECIPES:
        control.RECIPES[op](Context(scope, op), partial(_grow, depth=depth + 1))
        return
    foldable = len(scope.draft.constraints.operators) > 1 and scope.source.chance(0.1)
    recipe_for(op)(Context(scope, op, foldable=foldable, detail=detail))
    if detail.name:
        details.require_to_matter(scope, op, detail, wholly=wholly)


def _grow(scope: GeneratorScope, depth: int) -> None:
    for _ in range(scope.source.choice([1, 2, 1, 3])):
        add_step(scope, depth)


def _add_any_operator(scope: GeneratorScope, depth: int) -> None:
    asked = scope.draft.constraints.options.operators
    alone = len(asked) == 1  # then what it brings with it is only for its bodies

    def fits(op: str) -> bool:
        nests = is_control_flow(op) and depth >= (1 if alone else _MAX_DEPTH)
        return not nests and (op in asked or depth > 0)

    op = selection.any_operator(scope, fits)
    known = details.details_of(op, scope.draft.opset)
    detail = scope.source.choice(known) if known and scope.source.chance(0.5) else NO_DETAIL
    if not (detail.name and scope.attempt(partial(add_operator, scope, op, depth, detail), 2)):
        add_operator(scope, op, depth)


def _echo(scope: GeneratorScope) -> None:
    """The last node again, with one attribute changed: the two must not be taken for the same."""
    node, source = scope.nodes[-1], scope.source
    if node.domain != ONNX_DOMAIN or node.regions or not node.inputs:
        raise Unfit
    signature, changed = signature_of(node.op, node.opset), dict(node.attributes)
    keys = [key for key in signature.attributes if attributes.choices(node.op, key)]
    if keys := [key for key in keys if signature.has(key, node.opset)]:
        key = source.choice(keys)
        old = changed.get(key, signature.attributes[key].default)
        changed[key] = attributes.varied(source, node.op, key, old)
    inputs = [scope.draft.variables.get(name) for name in node.inputs]
    inputs = inputs if keys or len(inputs) != 2 or node.op not in _ORDERED else inputs[::-1]
    scope.offer(*scope.add(node.op, *inputs, results=len(node.outputs), **changed))
