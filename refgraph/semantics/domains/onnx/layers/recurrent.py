"""Recurrent layers. They share one walk through time, which RNN describes, and differ in a step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refgraph.ir.dims import UNKNOWN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Strings, as_stored

family = Family("Recurrent layers")

DIRECTION = Rule("`direction` is forward, reverse or bidirectional, and `layout` is 0 or 1.")
SHAPES = Rule("The inputs' shapes agree with each other, with `direction` and with `hidden_size`.")
LENGTHS = Rule("Each entry of `sequence_lens` is between 0 and the number of steps.")
ACTIVATIONS = Rule("`activations` lists known functions, as many as the directions need.")
CLIP = Rule("`clip` is not negative.")

NO_STEPS = Unspecified(
    "The last state of a sequence of no steps is canonically its initial one. It may also be zero.",
    answers=("the initial state", "zero"),
)
LOST_NAN = Unspecified(
    "Kernels clamp what goes into a gate, which can turn a NaN into a number. So where a hidden"
    " state is canonically NaN, the results are undefined.",
    undefined=True,
    strict=True,
)
CLIPPED_CELL = Unspecified(
    "`clip` may also bound the cell's value on its way into the function h. Canonically it bounds"
    " only the four gates' inputs.",
    answers=("only the gates are clipped", "the cell is clipped too"),
)

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

Function: TypeAlias = Callable[[Term], Term]

# Each function, and the defaults of the alpha and the beta that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Term], Floats]] = {
    "relu": (lambda op, x: op.Relu(x), ()),
    "tanh": (lambda op, x: op.Tanh(x), ()),
    "sigmoid": (lambda op, x: op.Sigmoid(x), ()),
    "softsign": (lambda op, x: op.Softsign(x), ()),
    "softplus": (lambda op, x: op.Softplus(x), ()),
    "leakyrelu": (lambda op, a, x: op.LeakyRelu(x, alpha=a), (0.01,)),
    "thresholdedrelu": (lambda op, a, x: op.Where(x < a, 0, x), (1.0,)),
    "elu": (lambda op, a, x: op.Elu(x, alpha=a), (1.0,)),
    "affine": (lambda op, a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda op, a, b, x: a * op.Tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda op, a, b, x: op.HardSigmoid(x, alpha=a, beta=b), (0.2, 0.5)),
}


def _functions(
    op: Ops, names: Strings, alphas: Floats | None, betas: Floats | None
) -> list[Function]:
    supplies = iter(alphas or ()), iter(betas or ())
    return [
        partial(function, op, *map(next, supplies, as_stored(defaults)))
        for function, defaults in (_FUNCTIONS[name.lower()] for name in names)
    ]


def _clipped(op: Ops, x: Term, clip: float | None) -> Any:
    return x if clip is None else op.Clip(x, -clip, clip)


def _layer_types(
    gates: int,
    functions: int,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Strings | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
    **_: Any,
) -> list[Shape]:
    DIRECTION.require(
        direction in _BACKWARDS and layout in (0, 1), f"found {direction!r}, {layout}"
    )
    CLIP.require(clip is None or clip >= 0, f"it is {clip}")
    ways = len(_BACKWARDS[direction])
    if activations:
        # RNN's default lists a function for each of two directions, whatever `direction` is.
        enough = len(activations) in (functions * ways, 2 if functions == 1 else 0)
        known = all(name.lower() in _FUNCTIONS for name in activations)
        ACTIVATIONS.require(enough and known, f"it is {list(activations)} for {direction}")
    *outer, width = shapes.with_rank(SHAPES, x, 3)
    steps, batch = reversed(outer) if layout else outer
    size = UNKNOWN if hidden_size is None else hidden_size
    size = shapes.fitted(SHAPES, "r", r, (ways, UNKNOWN, size))[2]
    shapes.fitted(SHAPES, "r", r, (ways, gates * size, size))
    shapes.fitted(SHAPES, "w", w, (ways, gates * size, width))
    shapes.fitted(SHAPES, "bias", bias, (ways, 2 * gates * size))
    shapes.fitted(SHAPES, "peepholes", peepholes, (ways, 3 * size))
    shapes.fitted(SHAPES, "sequence_lens", sequence_lens, (batch,))
    shapes.check_range(LENGTHS, sequence_lens.data if sequence_lens else None, steps)
    state = (batch, ways, size) if layout else (ways, batch, size)
    shapes.fitted(SHAPES, "initial_h", initial_h, state)
    shapes.fitted(SHAPES, "initial_c", initial_c, state)
    y = (batch, steps, ways, size) if layout else (steps, ways, batch, size)
    return [y, state, state] if gates == _LSTM_GATES else [y, state]


class _Way(NamedTuple):
    """One direction's share of a layer."""

    number: int
    r: Term
    """Transposed, so that the hidden state multiplies it from the left."""
    r_bias: Term


Step: TypeAlias = Callable[..., list[Term]]
"""Takes a way, the input's share of the gates and the states; gives the next states, h first."""


def _walk(
    op: Ops, step: Step, inputs: Term, states: list[Term], lengths: Term | None, backwards: bool
) -> list[Term]:
    """Every hidden state, stacked in time's order, and then the last states."""
    times = range(inputs.shape[0])
    shape = (len(times), *states[0].shape)
    limits = lengths and op.Unsqueeze(lengths, [1])
    outputs = {}
    for time in reversed(times) if backwards else times:
        new = step(op.Gather(inputs, time), *states)
        if limits is None:
            outputs[time], states = new[0], new
        else:
            outputs[time] = op.Where(live := limits > time, new[0], 0)
            states = [op.Where(live, *pair) for pair in zip(new, states, strict=True)]
    if (limits or not times) and op.choose.either(NO_STEPS, False, True):
        states = [op.Where(limits > 0 if limits else False, state, 0) for state in states]
    if not times:
        return [op.constant(np.zeros(shape), inputs.dtype), *states]
    stacked = op.Concat(*(outputs[time] for time in times), axis=0)
    return [op.Reshape(stacked, shape, allowzero=1), *states]


def layer(
    op: Ops,
    step: Step,
    inputs: tuple[Term, Term, Term, Term | None, Term | None],
    initial: Sequence[Term | None],
    direction: str,
    layout: int,
) -> list[Term]:
    x, w, r, bias, lengths = inputs
    if layout:
        x = op.Transpose(x, perm=[1, 0, 2])
    ways, rows, size = r.shape
    zero = op.constant(np.zeros((x.shape[1], size)), x.dtype)
    biases = bias or op.constant(np.zeros((ways, 2 * rows)), x.dtype)
    walks = []
    for number, backwards in enumerate(_BACKWARDS[direction]):
        w_bias, r_bias = _parts(op, op.Gather(biases, number), 2)
        way = _Way(number, op.Transpose(op.Gather(r, number)), r_bias)
        shares = op.Gemm(x, op.Gather(w, number), w_bias, transB=1)
        states = [op.Gather(state, number, axis=layout) if state else zero for state in initial]
        walks.append(_walk(op, partial(step, way), shares, states, lengths, backwards))
    outputs, *last = zip(*walks, strict=True)
    y = _stacked(op, outputs, 1)
    if y.value.data is not None:
        op.choose.undefined(LOST_NAN, y.value.data, np.isnan(y.value.data))
    y = op.Transpose(y, perm=[2, 0, 1, 3]) if layout else y
    return [y, *(_stacked(op, states, layout) for states in last)]


def _stacked(op: Ops, parts: Sequence[Term], axis: int) -> Any:
    return op.Concat(*(op.Unsqueeze(part, [axis]) for part in parts), axis=axis)


def _parts(op: Ops, x: Term, count: int) -> Any:
    return op.Split(x, [x.shape[-1] // count] * count, axis=-1, results=count)


def _time_steps(x: Tensor, *_: Tensor | None, layout: int, **__: Any) -> int:
    return int(x.array.shape[layout])


_LSTM_GATES = 4
_define = partial(
    family.composite,
    versions=(7, 14, 22),
    types={"T": typesets.FLOATS_22},
    added={"layout": 14},
    rules=(DIRECTION, SHAPES, LENGTHS, ACTIVATIONS, CLIP),
    open=(NO_STEPS, LOST_NAN),
    iterations=_time_steps,
    cost=costs.recurrent,
)


@_define("RNN", signature="T, T, T, T, int32, T -> T?, T?", infer=partial(_layer_types, 1, 1))
def rnn(
    op: Ops,
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    *,
    activation_alpha: Floats | None = None,
    activation_beta: Floats | None = None,
    activations: Strings = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Term]:
    """At each step, the hidden state h becomes f(x Wᵀ + h Rᵀ + both biases).

    The *activation* f is one of Relu, Tanh, Sigmoid, Softsign, Softplus, LeakyRelu, Elu,
    HardSigmoid, ThresholdedRelu (which here keeps an x equal to α), Affine (αx + β) and ScaledTanh
    (α tanh βx). An α or a β that is not given has the default of the operator of that name. For
    Affine and ScaledTanh the default is 1, except that the β of Affine is 0.

    Takes:
        x: The input sequences, as [steps, batch, width].
        w [directions, hidden, width]: W, the weights for the input.
        r [directions, hidden, hidden]: R, the weights for the hidden state.
        bias: For each direction, the biases of W and then those of R. By default they are zero.
        sequence_lens [batch]: The length of each sequence. Later steps are skipped in either
            direction, and their outputs are zero.
        initial_h: The first hidden state, shaped like the last. By default it is zero.
        activation_alpha: Each activation that has an α takes the next unused entry.
        activation_beta: Each activation that has a β takes the next unused entry.
        activations: The name of f for each direction, in capital or small letters.
        clip: Bounds the input of an activation to [-clip, clip].
        direction: forward, reverse, or bidirectional for both, each with its own weights.
        hidden_size: The size of the hidden state. It only repeats what the shape of `r` says.
        layout: If 1, the batch axis moves to the front in `x`, the states and the results.
    Gives:
        every_step: h after every step.
        state: The last h.
    Where:
        every_step = [batch, steps, directions, hidden] if layout else [steps, *state]
        state = [batch, directions, hidden] if layout else [directions, batch, hidden]
        steps, batch = (x.shape[1], x.shape[0]) if layout else x.shape[:2]

    >>> op.RNN([[[1.0]], [[2.0]]], [[[1.0]]], [[[10.0]]], activations=["Relu"])
    [float32[2, 1, 1, 1] [[[[1.0]]], [[[12.0]]]], float32[1, 1, 1] [[[12.0]]]]
    """
    functions = _functions(op, activations or ("Tanh",) * 2, activation_alpha, activation_beta)

    def step(way: _Way, share: Term, h: Term) -> list[Term]:
        return [functions[way.number](_clipped(op, share + h @ way.r + way.r_bias, clip))]

    return layer(op, step, (x, w, r, bias, sequence_lens), [initial_h], direction, layout)


@_define("GRU", signature="T, T, T, T, int32, T -> T?, T?", infer=partial(_layer_types, 3, 2))
def gru(
    op: Ops,
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    *,
    activation_alpha: Floats | None = None,
    activation_beta: Floats | None = None,
    activations: Strings | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Term]:
    """A layer like RNN whose weights and biases each stack three blocks: update, reset and new.
    With X for a block's x Wᵀ plus its bias, and R(h) for its h Rᵀ plus its bias, a step is:

        update = f(X + R(h))
        reset = f(X + R(h))
        new = g(X + R(reset · h)), or with `linear_before_reset`, g(X + reset · R(h))
        h = (1 - update) · new + update · h

    Takes:
        w [directions, 3 * hidden, width]: W, the weights for the input.
        r [directions, 3 * hidden, hidden]: R, the weights for the hidden state.
        activations: The names of f and g for each direction. By default they are Sigmoid and Tanh.
        linear_before_reset: If 1, the reset gate applies after R, and not before it.
        ...: As for RNN.

    >>> op.GRU([[[1.0]]], zeros((1, 3, 1)), zeros((1, 3, 1)), None, None, [[[8.0]]])[1]
    float32[1, 1, 1] [[[4.0]]]
    """
    names = activations or ("Sigmoid", "Tanh") * 2
    functions = _functions(op, names, activation_alpha, activation_beta)

    def step(way: _Way, share: Term, h: Term) -> list[Term]:
        f, g = functions[2 * way.number :][:2]
        x_update, x_reset, x_new = _parts(op, share, 3)
        h_update, h_reset, h_new = _parts(op, h @ way.r + way.r_bias, 3)
        update = f(_clipped(op, x_update + h_update, clip))
        reset = f(_clipped(op, x_reset + h_reset, clip))
        if linear_before_reset:
            h_new = reset * h_new
        else:
            h_new = _parts(op, (reset * h) @ way.r + way.r_bias, 3)[2]
        return [(1 - update) * g(_clipped(op, x_new + h_new, clip)) + update * h]

    return layer(op, step, (x, w, r, bias, sequence_lens), [initial_h], direction, layout)


lstm_types = partial(_layer_types, _LSTM_GATES, 3)


def lstm_step(
    op: Ops,
    peepholes: Term | None,
    ways: int,
    activations: Strings | None,
    activation_alpha: Floats | None,
    activation_beta: Floats | None,
    clip: float | None,
    input_forget: int,
) -> Step:
    names = activations or ("Sigmoid", "Tanh", "Tanh") * 2
    functions = _functions(op, names, activation_alpha, activation_beta)
    cell_clip = clip if clip is not None and op.choose.either(CLIPPED_CELL, False, True) else None
    peeps = [
        _parts(op, op.Gather(peepholes, number), 3) if peepholes else [None] * 3
        for number in range(ways)
    ]

    def step(way: _Way, share: Term, hidden: Term, cell: Term) -> list[Term]:
        f, g, h = functions[3 * way.number :][:3]
        sums = _parts(op, share + hidden @ way.r + way.r_bias, _LSTM_GATES)

        def gate(block: int, cell: Term) -> Term:
            peep = peeps[way.number][block]
            return f(_clipped(op, sums[block] + peep * cell if peep else sums[block], clip))

        admit = gate(0, cell)
        keep = 1 - admit if input_forget else gate(2, cell)
        cell = keep * cell + admit * g(_clipped(op, sums[3], clip))
        return [gate(1, cell) * h(_clipped(op, cell, cell_clip)), cell]

    return step


@_define(
    "LSTM",
    signature="T, T, T, T, int32, T, T, T -> T?, T?, T?",
    infer=lstm_types,
    open=(NO_STEPS, LOST_NAN, CLIPPED_CELL),
)
def lstm(
    op: Ops,
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    initial_c: Term | None = None,
    peepholes: Term | None = None,
    *,
    activation_alpha: Floats | None = None,
    activation_beta: Floats | None = None,
    activations: Strings | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Term]:
    """A layer like RNN with a second state, the cell. Weights and biases each stack four blocks:
    input, output, forget and new. With S for a block's sum as in RNN, and P for its peephole
    vector, a step is:

        input = f(S + P · cell)
        forget = f(S + P · cell), or with `input_forget`, 1 - input
        cell = forget · cell + input · g(S)
        hidden = f(S + P · cell) · h(cell)

    Takes:
        w [directions, 4 * hidden, width]: W, the weights for the input.
        r [directions, 4 * hidden, hidden]: R, the weights for the hidden state.
        initial_c: The first cell, shaped like the last. By default it is zero.
        peepholes [directions, 3 * hidden]: P for the first three blocks. By default it is zero.
        activations: The names of f, g and h for each direction. By default they are Sigmoid, Tanh
            and Tanh.
        input_forget: If 1, the forget gate is 1 minus the input gate.
        ...: As for RNN.
    Gives:
        every_step: The hidden state after every step.
        state: The last hidden state.
        state: The last cell.

    >>> op.LSTM([[[1.0]]], zeros((1, 4, 1)), zeros((1, 4, 1)), None, None, None, [[[2.0]]])[1:]
    [float32[1, 1, 1] [[[0.380797]]], float32[1, 1, 1] [[[1.0]]]]
    """
    settings = activations, activation_alpha, activation_beta, clip, input_forget
    step = lstm_step(op, peepholes, r.shape[0], *settings)
    inputs = x, w, r, bias, sequence_lens
    return layer(op, step, inputs, [initial_h, initial_c], direction, layout)
