"""One step of gradient descent, for several tensors at once.

Takes:
    rate: The learning rate, a single value.
    count: The number of earlier steps, a single value.
    norm_coefficient: The weight decay: g is the gradient plus this times x.
    epsilon: What is added to the root, to keep the divisor from 0.
Gives:
    group: The new tensors x, then the new states in the order of the inputs.
Where:
    group: The shapes of the inputs that the result is computed from, broadcast together.
"""

from collections.abc import Callable, Sequence
from typing import Any

from refgraph.ir import dtypes
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Optimiser steps", "ai.onnx.preview.training")

GROUPS = Rule(
    "Each tensor comes with its gradient and its states. It and each state have an output."
)
DTYPES = Rule("A tensor, its gradient and its states are all float32 or all float64.")
MODE = Rule('`mode` is "standard" or "nesterov".')

_FLOATS = typesets.of("float32 float64")
_SIGNATURE = "R, int64, any -> any..."
_RULES = (shapes.SINGLE, GROUPS, DTYPES, shapes.BROADCAST)


def _stepped(
    op: Ops,
    rate: Term,
    count: Term,
    inputs: Sequence[Any],
    results: int,
    size: int,
    step: Callable[..., Sequence[Term]],
) -> list[Term]:
    """Applies `step` to each group of `size` inputs, after the rate and the count in its dtype."""
    groups, left = divmod(len(inputs), size)
    fits = not left and results == groups * (size - 1)
    GROUPS.require(fits, f"there are {len(inputs)} tensors and {results} outputs")
    for x in (rate, count):
        shapes.single(x.value)
    stepped = []
    for group in (inputs[i::groups] for i in range(groups)):
        kinds = {x.dtype if isinstance(x, Term) else None for x in group}
        DTYPES.require(
            len(kinds) == 1 and kinds <= _FLOATS,
            f"found {', '.join(str(getattr(x, 'value', x)) for x in group)}",
        )
        dtype = group[0].dtype
        scalars = op.Reshape(rate, []).computed_as(dtype), op.Cast(op.Reshape(count, []), to=dtype)
        stepped.append(step(*scalars, *group))
    return [x for same_role in zip(*stepped, strict=True) for x in same_role]


@family.composite("Momentum", (1,), _SIGNATURE, types={"R": _FLOATS}, rules=(*_RULES, MODE))
def momentum(
    op: Ops,
    rate: Term,
    count: Term,
    *inputs: Term,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
    results: int,
) -> list[Term]:
    """A step with momentum. For a tensor x with the gradient g, the new momentum v is
    `alpha` v + `beta` g. Then x moves by -`rate` v, with the new v.

    Takes:
        inputs: The tensors x, then their gradients, then their momenta v.
        alpha: How much of the old momentum is kept.
        beta: The factor for g. While `count` is not above 0, it is taken as 1.
        mode: "standard", or "nesterov" to move x by -`rate` (g + `alpha` v) instead.

    >>> settings = {"alpha": 0.5, "beta": 1.0, "mode": "standard", "norm_coefficient": 0.0}
    >>> op.Momentum(0.25, 1, [10.0], [3.0], [2.0], results=2, **settings)
    [float32[1] [9.0], float32[1] [4.0]]
    """
    MODE.require(mode in ("standard", "nesterov"), f"it is {mode!r}")

    def step(rate: Term, count: Term, x: Term, gradient: Term, v: Term) -> list[Term]:
        g = norm_coefficient * x + gradient
        v = alpha * v + op.Where(count > 0, beta * g, g)
        return [x - rate * (g + alpha * v if mode == "nesterov" else v), v]

    return _stepped(op, rate, count, inputs, results, 3, step)


@family.composite("Adagrad", (1,), _SIGNATURE, types={"R": _FLOATS}, rules=_RULES)
def adagrad(
    op: Ops,
    rate: Term,
    count: Term,
    *inputs: Term,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    results: int,
) -> list[Term]:
    """A step of Adagrad. For a tensor x with the gradient g, the new state h is h + g². Then x
    moves by -r g / (√h + `epsilon`), where r is `rate` / (1 + `count` `decay_factor`).

    Takes:
        inputs: The tensors x, then their gradients, then the sums h of the squares of g so far.
        decay_factor: How quickly the rate falls from step to step.

    >>> op.Adagrad(0.5, 1, [10.0], [3.0], [16.0], decay_factor=1.0, epsilon=1.0, results=2)
    [float32[1] [9.875], float32[1] [25.0]]
    """

    def step(rate: Term, count: Term, x: Term, gradient: Term, h: Term) -> list[Term]:
        g = norm_coefficient * x + gradient
        h = h + g * g
        return [x - rate / (1 + count * decay_factor) * g / (op.Sqrt(h) + epsilon), h]

    return _stepped(op, rate, count, inputs, results, 3, step)


@family.composite("Adam", (1,), _SIGNATURE, types={"R": _FLOATS}, rules=_RULES)
def adam(
    op: Ops,
    rate: Term,
    count: Term,
    *inputs: Term,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
    results: int,
) -> list[Term]:
    """A step of Adam. For a tensor x with the gradient g, the new state v is
    `alpha` v + (1 - `alpha`) g, and the new state h is `beta` h + (1 - `beta`) g².

    Then x moves by -r v / (√h + `epsilon`), and is multiplied by 1 - `norm_coefficient_post`. For a
    `count` t above 0, r is `rate` √(1 - `beta`ᵗ) / (1 - `alpha`ᵗ). Otherwise it is `rate`.

    Takes:
        inputs: The tensors x, then their gradients, then the running means v of g, then those h of
            g².
        alpha: How much of the old v is kept.
        beta: How much of the old h is kept.
        norm_coefficient_post: The weight decay after the move.

    >>> op.Adam(1.0, 1, [10.0], [4.0], [0.0], [0.0], alpha=0.5, beta=0.75, epsilon=0.0, results=3)
    [float32[1] [9.0], float32[1] [2.0], float32[1] [4.0]]
    """

    def step(rate: Term, count: Term, x: Term, gradient: Term, v: Term, h: Term) -> list[Term]:
        g = norm_coefficient * x + gradient
        v, h = alpha * v + (1 - alpha) * g, beta * h + (1 - beta) * g * g
        left = [1 - op.Pow(op.constant(one, x.dtype), count) for one in (alpha, beta)]
        rate = op.Where(count > 0, rate * op.Sqrt(left[1]) / left[0], rate)
        return [(1 - norm_coefficient_post) * (x - rate * v / (op.Sqrt(h) + epsilon)), v, h]

    return _stepped(op, rate, count, inputs, results, 4, step)


@family.recipe("Momentum", "Adagrad", "Adam")
def _states(s: Any) -> None:
    dtype, states = s.dtype(), 2 if s.has("norm_coefficient_post") else 1
    sizes = [s.shape((1, 2)) for _ in range(s.integer(1, 2))]
    s.emit(
        s.within(dtype, (), 0.01, 1),
        s.within(dtypes.INT64, (), 0, 5),
        *(s.operand(dtype, shape) for shape in sizes * (1 + states)),
        *(s.within(dtype, shape, 0, 4) for shape in sizes),
        results=len(sizes) * (1 + states),
        mode=s.choice(["standard", "nesterov"]),
        **{name: s.choice([0.5, 0.875]) for name in ("alpha", "beta")},
        **{
            name: s.choice([0.0, 0.125])
            for name in ("norm_coefficient", "norm_coefficient_post", "decay_factor")
        },
    )
