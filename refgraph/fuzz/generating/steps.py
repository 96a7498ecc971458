"""How a region grows, step by step."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from refgraph.fuzz.generating import attributes, calls, control, effects
from refgraph.fuzz.generating.motifs import MOTIFS, add_motif
from refgraph.fuzz.generating.options import versions
from refgraph.fuzz.generating.permits import CONTROL_FLOW, RANDOM, signature_of
from refgraph.fuzz.generating.recipes import RECIPES
from refgraph.fuzz.generating.scope import Scope, Unfit
from refgraph.fuzz.generating.site import Site
from refgraph.ir.graphs import ONNX_DOMAIN

_MAX_DEPTH = 2
_TRIES = 3

_HEAVY = {"Loop": 24, "If": 14, "Scan": 14, "SequenceMap": 2, "Slice": 8, "Cast": 8, "Pad": 6}
_HEAVY |= dict.fromkeys(["Div", "Mod", "Pow", "Gather", "MatMul", "Reshape", "Softmax", "Where"], 5)
_HEAVY |= dict.fromkeys(["Add", "Sub", "Mul", "Clip", "Concat", "Transpose", "Max", "Min"], 4)
_HEAVY |= dict.fromkeys(RANDOM, 1)
_HEAVY |= {"Constant": 2, "StringNormalizer": 1, "TfIdfVectorizer": 2}


@cache
def weight(op: str) -> int:
    """An operator comes up more often if it has more ways to go wrong."""
    signature = signature_of(op, versions(op)[-1])
    knobs = len(signature.attributes) + sum(slot.optional for slot in signature.inputs)
    recent = versions(op)[0] >= 18  # it can be chosen in few graphs
    return _HEAVY.get(op, min(2 + knobs // 2, 7) + recent * 2)


OPERATORS = tuple(op for op in (*RECIPES, *CONTROL_FLOW) for _ in range(weight(op)))
_MOTIFS = tuple(name for name, motif in MOTIFS.items() for _ in range(motif.weight))


def add_step(scope: Scope, depth: int) -> None:
    kinds: list[Callable[[], object]] = [partial(_add_any_operator, scope, depth)] * 12
    if scope.nodes:
        kinds.append(partial(_echo, scope))
    if "motifs" in scope.style:
        kinds += [partial(_add_any_motif, scope)] * 5
    if "calls" in scope.style and depth < _MAX_DEPTH:
        kinds += [partial(calls.add_call, scope, partial(_grow, depth=depth + 1))] * (
            1 + depth + 3 * bool(scope.histories)
        )
    if scope.histories:
        kinds += [partial(effects.add_effects, scope)] * (10 + 10 * depth)
    scope.attempt(lambda: scope.source.choice(kinds)(), _TRIES)


def add_operator(scope: Scope, op: str, depth: int = 0) -> None:
    if op in control.RECIPES:
        control.RECIPES[op](Site(scope, op), partial(_grow, depth=depth + 1))
    else:
        foldable = len(scope.draft.permits.operators) > 1 and scope.source.chance(0.1)
        RECIPES[op](Site(scope, op, foldable=foldable))


def _grow(scope: Scope, depth: int) -> None:
    for _ in range(scope.source.choice([1, 2, 1, 3])):
        scope.source.apart(partial(add_step, scope, depth))


def _add_any_operator(scope: Scope, depth: int) -> None:
    barred = (CONTROL_FLOW if depth >= _MAX_DEPTH else ()) + (
        () if "random" in scope.style else RANDOM
    )
    permits = scope.draft.permits
    # Control flow that was asked for alone gets the operators that it brings for its bodies.
    alone = permits.options.operators if not depth else permits.operators - set(CONTROL_FLOW)
    among = alone if len(permits.options.operators) == 1 else permits.operators
    op = _any(
        scope, OPERATORS, lambda op: op in among and op not in barred and scope.draft.allows(op)
    )
    add_operator(scope, op, depth)


def _add_any_motif(scope: Scope) -> None:
    add_motif(scope, _any(scope, _MOTIFS, lambda name: scope.draft.allows(*MOTIFS[name].needs)))


def _any(scope: Scope, names: Sequence[str], fits: Callable[[str], bool]) -> str:
    """The first try spares looking at them all."""
    if fits(name := scope.source.choice(names)):
        return name
    fitting = {name for name in dict.fromkeys(names) if fits(name)}
    if not fitting:
        raise Unfit
    return scope.source.choice([name for name in names if name in fitting])


def _echo(scope: Scope) -> None:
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
    inputs = [scope.draft.edges.get(name) for name in node.inputs]
    inputs = inputs if keys or len(inputs) != 2 or node.op not in _ORDERED else inputs[::-1]
    scope.offer(*scope.add(node.op, *inputs, results=len(node.outputs), **changed))


_ORDERED = ("Sub", "Div", "Less", "Greater", "Concat", "MatMul")
