"""Which operator or motif comes next. Each table lists a name as often as it should come up."""

from collections.abc import Callable, Sequence
from functools import cache

from refgraph.fuzz.generator import control, operands
from refgraph.fuzz.generator.constraints import is_random, signature_of
from refgraph.fuzz.generator.motifs import MOTIFS
from refgraph.fuzz.generator.options import OPERATORS, OPSETS, version_at, versions
from refgraph.fuzz.generator.recipes import RECIPES
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit

_WEIGHTS = {
    "Loop": 28,
    "If": 18,
    "Scan": 14,
    **dict.fromkeys(["Cast", "Pad", "Resize", "Slice"], 10),
    **dict.fromkeys(["Conv", "MatMul"], 10),
    **dict.fromkeys(["Div", "Gather", "Mod", "Pow", "Reshape", "Softmax", "Where"], 5),
    **dict.fromkeys(["Add", "Concat", "Mul", "Transpose"], 5),
    **dict.fromkeys(["Attention", "GRU", "LSTM", "RNN"], 3),  # these are costly to judge
    **dict.fromkeys(["Constant", "SequenceMap", "TfIdfVectorizer"], 2),
    "StringNormalizer": 1,
}

_ARITHMETIC = """Add Sub Mul Div Mod Max Min Equal Less Greater LessOrEqual GreaterOrEqual Cast
Where Clip ReduceSum"""
_OTHERS = """Abs Neg Sign Pow Sum Mean Relu PRelu ReduceMax ReduceMin ReduceMean ReduceProd ReduceL1
ReduceL2 ReduceSumSquare ReduceLogSumExp Softmax LogSoftmax ArgMax ArgMin TopK CumSum MatMul Gemm
Range BitShift Sigmoid Tanh Softplus Exp Log Sqrt Reciprocal Floor Ceil Round Erf Elu LeakyRelu
IsNaN IsInf MaxPool ScatterElements Pad Concat Gather"""

_SENSITIVE = (*_ARITHMETIC.split() * 2, *_OTHERS.split())
"""The operators whose kernels most often go wrong at a boundary value."""


def _weight(op: str) -> int:
    """An operator comes up more often if it has more ways to go wrong."""
    if op not in OPERATORS:
        return 1
    signature = signature_of(op, versions(op)[-1])
    knobs = len(signature.attributes) + sum(slot.optional for slot in signature.inputs)
    recent = versions(op)[0] >= 18  # it can be chosen in few graphs
    return _WEIGHTS.get(op, 1 if is_random(op) else min(2 + knobs // 2, 6) + 2 * recent)


@cache
def weighted_operators(others: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The standard operators, and then these of other domains."""
    rest = sorted(OPERATORS.difference(RECIPES, control.RECIPES))
    return tuple(
        op for op in (*RECIPES, *rest, *control.RECIPES, *others) for _ in range(_weight(op))
    )


WEIGHTED_MOTIFS = tuple(name for name, motif in MOTIFS.items() for _ in range(motif.weight))


def is_outdated(op: str, opset: int) -> bool:
    """Whether the operator has since got another definition, or been withdrawn."""
    newest = versions(op)[-1]
    withdrawn = version_at(op, max(OPSETS)) is None
    return withdrawn or signature_of(op, opset) is not signature_of(op, newest)


@cache
def _redefined_after(opset: int) -> tuple[str, ...]:
    defined = (op for op in weighted_operators() if version_at(op, opset))
    return tuple(op for op in defined if is_outdated(op, opset))


def any_operator(scope: GeneratorScope, fits: Callable[[str], bool]) -> str:
    draft, source, swarm = scope.draft, scope.source, scope.swarm

    def allowed(op: str) -> bool:
        return fits(op) and draft.allows(op) and (not is_random(op) or "random" in swarm)

    if swarm.boundary and source.chance(0.8):
        for op in (source.choice(_SENSITIVE) for _ in range(4)):
            if allowed(op) and swarm.dtype in operands.dtypes_for(scope, op, int(op == "Where")):
                return op
    old = draft.opset < 13 and source.chance(0.35)
    if old and allowed(op := source.choice(_redefined_after(draft.opset))):
        return op
    return _any(scope, weighted_operators(draft.constraints.others), allowed)


def any_motif(scope: GeneratorScope) -> str:
    def allowed(name: str) -> bool:
        needs = MOTIFS[name].needs
        return scope.draft.allows(*needs) and (not is_random(needs[0]) or "random" in scope.swarm)

    name = _any(scope, WEIGHTED_MOTIFS, allowed)
    suits = scope.swarm.dtype in operands.dtypes_for(scope, MOTIFS[name].needs[0])
    return name if suits else _any(scope, WEIGHTED_MOTIFS, allowed)


def _any(scope: GeneratorScope, names: Sequence[str], fits: Callable[[str], bool]) -> str:
    """The first tries spare looking at them all."""
    for name in (scope.source.choice(names) for _ in range(3)):
        if fits(name):
            return name
    fitting = set(filter(fits, set(names)))
    if not fitting:
        raise Unfit
    return scope.source.choice([name for name in names if name in fitting])
