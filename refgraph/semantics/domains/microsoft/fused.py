"""onnxruntime's activations, and its products with a neighbouring step folded in.

Takes:
    x: The numbers.
"""

from collections.abc import Callable
from typing import Any

from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.semantics import costs, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints

family = Family("onnxruntime's fusions", MICROSOFT_DOMAIN)

ACTIVATION = Rule("`activation` is one of those listed, and has just the parameters that it takes.")

_FLOATS = {"T": typesets.FLOATS}
_IEEE = {"T": typesets.of("float16 float32 float64")}

# Each function, and the names of its parameters in order.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "": (lambda op, x: x, ()),
    "Relu": (lambda op, x: op.Relu(x), ()),
    "Tanh": (lambda op, x: op.Tanh(x), ()),
    "Sigmoid": (lambda op, x: op.Sigmoid(x), ()),
    "Softplus": (lambda op, x: op.Softplus(x), ()),
    "Softsign": (lambda op, x: op.Softsign(x), ()),
    "HardSwish": (lambda op, x: op.HardSwish(x), ()),
    "Elu": (lambda op, x, a: op.Elu(x, alpha=a), ("alpha",)),
    "LeakyRelu": (lambda op, x, a: op.LeakyRelu(x, alpha=a), ("alpha",)),
    "ThresholdedRelu": (lambda op, x, a: op.ThresholdedRelu(x, alpha=a), ("alpha",)),
    "Clip": (lambda op, x, low, high: op.Clip(x, low, high), ("min", "max")),
    "HardSigmoid": (lambda op, x, a, b: op.HardSigmoid(x, alpha=a, beta=b), ("alpha", "beta")),
    "ScaledTanh": (lambda op, x, a, b: a * op.Tanh(b * x), ("alpha", "beta")),
    "ParametricSoftplus": (lambda op, x, a, b: a * op.Softplus(b * x), ("alpha", "beta")),
    "Selu": (lambda op, x, a, g: op.Selu(x, alpha=a, gamma=g), ("alpha", "gamma")),
}


def _arranged(op: Ops, x: Term, swap: int, batch_inside: int) -> Any:
    if not (swap or batch_inside) or x.rank < 2:
        return x
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if batch_inside else list(range(x.rank))
    if swap:
        order[-2:] = order[-1], order[-2]
    return op.Transpose(x, perm=order)


@family.composite("FusedMatMul", (1,), "T, T -> T", types=_FLOATS, cost=costs.matmul)
def fused_matmul(
    op: Ops,
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    """`alpha` times the MatMul of `a` and `b`, whose axes may be reordered first.

    Takes:
        a: The left matrices.
        b: The right matrices.
        alpha: The factor for the product.
        transA, transB: If 1, the last two axes of `a`, or of `b`, are swapped.
        transBatchA, transBatchB: If 1, the first axis of `a`, or of `b`, moves to the last place
            but one. That happens before the swap.
    Gives:
        matmul(left, right)
    Where:
        left, right: The shapes of `a` and `b` after reordering.

    >>> op.FusedMatMul([[1.0, 2.0]], [[1.0, 10.0]], alpha=2.0, transB=1)
    float32[1, 1] [[42.0]]
    """
    product = _arranged(op, a, transA, transBatchA) @ _arranged(op, b, transB, transBatchB)
    return product if alpha == 1 else product * alpha


@family.composite("Gelu", (1,), "T -> T", types=_FLOATS)
def gelu(op: Ops, x: Term) -> Any:
    """The standard Gelu, in its form with `erf`.

    Gives:
        x.shape

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1] x) => (y) { y = com.microsoft.Gelu(x) }''', x=[1.0])
    [float32[1] [0.841345]]
    """
    return op.Gelu(x)


@family.composite("BiasGelu", (1,), "T, T -> T", types=_FLOATS)
def bias_gelu(op: Ops, x: Term, bias: Term) -> Any:
    """The Gelu of `x` plus `bias`, in its form with `erf`.

    Takes:
        bias: What is added first.
    Gives:
        broadcast(x.shape, bias.shape)

    >>> op.BiasGelu([0.25], [0.75])
    float32[1] [0.841345]
    """
    return op.Gelu(x + bias)


@family.composite("FastGelu", (1,), "T, T -> T", types=_FLOATS)
def fast_gelu(op: Ops, x: Term, bias: Term | None = None) -> Any:
    """The Gelu of `x` plus `bias`, in its form with `tanh`.

    Takes:
        bias: What is added first. By default it is 0.
    Gives:
        x.shape if bias is None else broadcast(x.shape, bias.shape)

    >>> op.FastGelu([1.0])
    float32[1] [0.841192]
    """
    return op.Gelu(x if bias is None else x + bias, approximate="tanh")


@family.composite("QuickGelu", (1,), "T -> T", types=_FLOATS)
def quick_gelu(op: Ops, x: Term, *, alpha: float = 1.702) -> Any:
    """`x` times the Sigmoid of `alpha` times `x`. With `alpha` = 1 it is also known as SiLU.

    Takes:
        alpha: How steeply the gate rises.
    Gives:
        x.shape

    >>> op.QuickGelu([1.0], alpha=1.0)
    float32[1] [0.731059]
    """
    return x * op.Sigmoid(x * alpha)


@family.composite(
    "FusedConv", (1,), "T, T, T, T -> T", rules=(ACTIVATION,), types=_IEEE, cost=costs.convolution
)
def fused_conv(
    op: Ops,
    x: Term,
    w: Term,
    bias: Term | None = None,
    addend: Term | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Any:
    """The Conv of `x`, `w` and `bias`, plus `addend`, and then an activation.

    Takes:
        bias [M]: The bias of each filter. By default it is zero.
        addend: What is added before the activation, in the result's shape.
        activation: Empty for none, or Clip, HardSwish, or a function that FusedGemm lists.
        activation_params: That function's parameters in order. For Clip they are the two bounds.
        ...: As for Conv.

    >>> op.FusedConv([[[1.0, -2.0]]], [[[3.0]]], activation="Clip", activation_params=[0.0, 2.0])
    float32[1, 1, 2] [[[2.0, 0.0]]]
    """
    function, names = _activation(activation)
    found = f"{activation!r} has the parameters {list(activation_params)}"
    ACTIVATION.require(len(activation_params) == len(names), found)
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = op.Conv(x, w, bias, group=group, kernel_shape=kernel_shape, **window)
    return function(op, y if addend is None else y + addend, *activation_params)


@family.composite(
    "FusedGemm", (1,), "T, T, T -> T", rules=(ACTIVATION,), types=_IEEE, cost=costs.matmul
)
def fused_gemm(
    op: Ops,
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """The Gemm of `a`, `b` and `c`, and then one of these activations:

    | `activation` | Parameters |
    |---|---|
    | Relu, Sigmoid, Softplus, Softsign, Tanh | None |
    | Elu, LeakyRelu, ThresholdedRelu | alpha |
    | HardSigmoid | alpha, beta |
    | ScaledTanh, which is alpha Tanh(beta x) | alpha, beta |
    | ParametricSoftplus, which is alpha Softplus(beta x) | alpha, beta |
    | Selu | alpha, gamma |

    Takes:
        activation: The function's name, or empty for none.
        activation_alpha, activation_beta, activation_gamma: Its parameters. They have no defaults.
        ...: As for Gemm.

    >>> op.FusedGemm([[1.0]], [[2.0, -4.0]], activation="LeakyRelu", activation_alpha=0.5)
    float32[1, 2] [[2.0, -2.0]]
    """
    function, names = _activation(activation)
    offered = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in offered.items() if value is not None}
    ACTIVATION.require(tuple(given) == names, f"{activation!r} has the parameters {given}")
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return function(op, y, *given.values())


def _activation(name: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    ACTIVATION.require(name in _ACTIVATIONS, f"it is {name!r}")
    return _ACTIVATIONS[name]


@family.recipe("Gelu", "QuickGelu")
def _one_tensor(s: Any) -> None:
    s.emit(s.data())


@family.recipe("BiasGelu", "FastGelu")
def _with_bias(s: Any) -> None:
    x = s.data((1, 2, 3), empty=False)
    s.emit(x, (s.optional if s.signature.inputs[1].optional else s.weight)(x, x.shape[-1]))


@family.recipe("FusedMatMul")
def _two_stacks(s: Any) -> None:
    batch, inner, dtype = s.shape((0, 1, 1, 2)), s.size(), s.dtype()
    operands = []
    flags: dict[str, int] = {}
    for name, matrix in (("A", (s.size(), inner)), ("B", (inner, s.size()))):
        swap, inside = s.integer(0, 1), int(bool(batch) and s.chance(0.25))
        first, last = matrix[:: -1 if swap else 1]
        operands.append(
            s.operand(dtype, (first, *batch, last) if inside else (*batch, first, last))
        )
        flags |= {f"trans{name}": swap, f"transBatch{name}": inside}
    s.emit(*operands, **flags)


@family.recipe("FusedConv")
def _image_and_filters(s: Any) -> None:
    group, count = s.integer(1, 2), s.extent(1, 2, 33)
    sizes = tuple(s.integer(2, 5) for _ in range(s.choice([2, 1, 2])))
    x, window = s.shaped(s.integer(1, 2), group * count, *sizes), draw.window(s, sizes)
    filters = group * s.extent(1, 2, 33)
    w = s.weight(x, filters, count, *window["kernel_shape"])
    addend = None
    if s.chance(0.3):  # pads that keep the sizes
        window = {"auto_pad": s.choice(["SAME_UPPER", "SAME_LOWER"])}
        addend = s.weight(x, x.shape[0], filters, *sizes)
    elif window["auto_pad"] == "NOTSET" and s.wants("dilations", 0.3):
        spans = zip(sizes, window["kernel_shape"], strict=True)
        window["dilations"] = [2 if 2 * k - 1 <= size else 1 for size, k in spans]
    name = s.choice(["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", ""])
    parameters = [0.25, 0.75][: len(_ACTIVATIONS[name][1])]
    settings = {"activation": name or None, "activation_params": parameters or None}
    s.emit(x, w, s.optional(x, filters), addend, group=group, **settings, **window)


@family.recipe("FusedGemm")
def _two_matrices(s: Any) -> None:
    a, columns = s.data((2,), empty=False), s.size()
    swaps = {"transA": s.integer(0, 1), "transB": s.integer(0, 1)}
    rows, inner = a.shape[:: -1 if swaps["transA"] else 1]
    b = s.weight(a, *(inner, columns)[:: -1 if swaps["transB"] else 1])
    name = s.choice([name for name in _ACTIVATIONS if name not in ("", "Clip", "HardSwish")])
    given = {f"activation_{x}": s.choice([0.25, 0.75, 1.5]) for x in _ACTIVATIONS[name][1]}
    s.emit(a, b, s.optional(a, *s.narrowed((rows, columns))), activation=name, **given, **swaps)
