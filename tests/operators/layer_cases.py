"""Valid one-node models for the sums and layers, with their attributes chosen at random.

A maker takes a `Draw` and gives the arguments of `support.one_node`.
"""

from functools import partial

import numpy as np


class Draw:
    """Structure comes from a `random.Random`, which Hypothesis can shrink; values from NumPy."""

    def __init__(self, random, dtype=np.float32, scale=1.0, shift=0.0, most=4):
        self.random, self.dtype, self.scale, self.shift, self.most = (
            random,
            dtype,
            scale,
            shift,
            most,
        )
        self.values = np.random.default_rng(random.randrange(2**16))

    def pick(self, *options):
        return self.random.choice(options)

    def size(self):
        return self.random.randint(1, self.most)

    def shape(self, least_rank=1):
        sizes = [self.random.randint(1, 3) for _ in range(self.random.randint(least_rank, 4) - 1)]
        sizes.insert(self.random.randint(0, len(sizes)), self.size())
        return sizes

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.random.randint(0, rank))
        return tuple(axis - self.pick(0, rank) for axis in chosen)

    def weights(self, *shape, scale=1.0):
        return np.asarray(scale * self.values.standard_normal(shape), self.dtype)

    def data(self, *shape):
        return np.asarray(self.shift + self.scale * self.values.standard_normal(shape), self.dtype)

    def maybe(self, value):
        return self.pick(None, value)

    def flags(self, *names):
        return {name: self.pick(0, 1) for name in names}


def reduction(name, draw):
    x = draw.data(*draw.shape())
    x = np.abs(x) if name == "ReduceLogSum" else x
    axes, flags = draw.axes(x.ndim), draw.flags("keepdims")
    if draw.pick(False, True):
        return [x], {"opset": 11, "axes": axes or None, **flags}
    flags |= draw.flags("noop_with_empty_axes")
    return [x, draw.maybe(np.array(axes, np.int64))], {"opset": 18, **flags}


def position(draw):
    x = np.round(draw.data(*draw.shape()))  # for ties
    flags = draw.flags("keepdims", "select_last_index")
    return [x], {"opset": draw.pick(12, 13), "axis": draw.axis(x.ndim), **flags}


def row(draw):
    x = draw.data(*draw.shape())
    return [x], {"opset": draw.pick(11, 13), "axis": draw.axis(x.ndim)}


def running(draw):
    x = draw.data(*draw.shape())
    return [x, draw.axis(x.ndim)], {"opset": 26, **draw.flags("exclusive", "reverse")}


def gemm(draw):
    m, k, n, opset = draw.size(), draw.size(), draw.size(), draw.pick(7, 11, 13)
    flags = draw.flags("transA", "transB")
    a, b = draw.data(m, k), draw.weights(k, n)
    c = draw.weights(*draw.pick((), (n,), (m, 1), (1, n), (m, n)))
    inputs = [a.T if flags["transA"] else a, b.T if flags["transB"] else b]
    factors = {"alpha": draw.pick(1.0, -0.3), "beta": draw.pick(1.0, 0.0, 2.5)}
    return [*inputs, c if opset == 7 else draw.maybe(c)], {"opset": opset, **flags, **factors}


def einsum(draw):
    sizes = {"i": draw.size(), "j": draw.size(), "K": 2, ".": 3}
    equation = draw.pick(
        *("ij,jK", "ij, jK -> Ki", "ii", "ii->i", "ji", "Ki", "i,j", "i,i", "ij->", ",i->i"),
        *("...ij,...j", "i...j,j...->...i", "...ii->...", "ij,jK,Ki->", "ijK,j,K->i"),
    )
    terms = equation.replace("...", ".").replace(" ", "").split("->")[0].split(",")
    operands = [draw.data(*(sizes[name] for name in term)) for term in terms]
    return operands, {"opset": 12, "equation": equation}


def determinant(draw):
    order = min(draw.size(), 8)
    return [draw.data(*draw.pick((), (2,), (2, 1)), order, order)], {"opset": draw.pick(11, 22)}


def layer_norm(draw):
    x = draw.data(*draw.shape())
    axis, epsilon = draw.axis(x.ndim), draw.pick(1e-5, 1e-12, 0.1)
    inputs = [x, draw.weights(*x.shape[axis:]), draw.maybe(draw.weights(*x.shape[axis:]))]
    return inputs, {"opset": 17, "axis": axis, "epsilon": epsilon, "outputs": draw.pick(1, 3)}


def rms_norm(draw):
    inputs, options = layer_norm(draw)
    return inputs[:2], options | {"opset": 23, "outputs": 1}


def batch_norm(draw):
    x = draw.data(*draw.shape(2))
    training = {"opset": draw.pick(14, 15), "training_mode": 1, "momentum": 0.7, "outputs": 3}
    options = draw.pick({"opset": 7, "spatial": 0}, {"opset": 9}, {"opset": 15}, training)
    shape = x.shape[1:] if "spatial" in options else x.shape[1:2]
    parameters = [draw.weights(*shape), draw.weights(*shape), draw.data(*shape)]
    return [x, *parameters, np.abs(draw.weights(*shape))], {"epsilon": 1e-3, **options}


def instance_norm(draw):
    x = draw.data(*draw.shape(3))
    return [x, draw.weights(x.shape[1]), draw.weights(x.shape[1])], {"opset": draw.pick(7, 22)}


def group_norm(draw):
    groups, each = draw.pick(1, 2, 3), draw.pick(1, 2)
    parameters = [draw.weights(groups * each) for _ in range(2)]
    x = draw.data(2, groups * each, draw.size())
    return [x, *parameters], {"opset": 21, "num_groups": groups, "epsilon": 0.01}


def lp_norm(draw):
    x = draw.data(*draw.shape())
    return [x], {"opset": 7, "axis": draw.axis(x.ndim), "p": draw.pick(1, 2)}


def mean_variance_norm(draw):
    axes = draw.pick(None, (3,), (1, -1))
    return [draw.data(2, 3, 2, 4 + draw.size())], {"opset": draw.pick(9, 13), "axes": axes}


def response_norm(draw):
    options = {"size": draw.pick(1, 3, 9), "alpha": draw.pick(1e-4, 0.5), "beta": 0.6, "bias": 2.0}
    return [draw.data(2, draw.size(), 2, 1)], {"opset": draw.pick(7, 13), **options}


def loss(outputs, draw):
    x = draw.data(*draw.shape(2))
    target = draw.values.integers(x.shape[1], size=x.shape[:1] + x.shape[2:])
    ignored = draw.pick(None, -100, x.shape[1])
    if ignored is not None:
        target.flat[1::2] = ignored
    options = {"ignore_index": ignored, "reduction": draw.pick("none", "sum", "mean")}
    weight = draw.maybe(np.abs(draw.weights(x.shape[1])))
    return [x, target, weight], {"opset": 13, "outputs": outputs, **options}


# How many of alpha and beta each takes.
ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


def recurrent(gates, functions, flags, draw):
    steps, batch, width, size = draw.size(), draw.pick(1, 3), draw.size(), draw.size()
    direction = draw.pick("forward", "reverse", "bidirectional")
    ways, states = 1 + (direction == "bidirectional"), 1 + (gates == 4)
    inputs = [
        draw.data(steps, batch, width),
        draw.weights(ways, gates * size, width, scale=0.5 / width**0.5),
        draw.weights(ways, gates * size, size, scale=0.5 / size**0.5),
        draw.maybe(draw.weights(ways, 2 * gates * size, scale=0.3)),
        draw.maybe(draw.values.integers(1, steps + 1, batch, np.int32)),
        *(draw.maybe(draw.weights(ways, batch, size)) for _ in range(states)),
        draw.maybe(draw.weights(ways, 3 * size, scale=0.3)) if gates == 4 else None,
    ]
    options = {"direction": direction, "hidden_size": size, "clip": draw.maybe(0.75)}
    if steps <= 4 and draw.pick(False, True):  # unbounded gates blow up over many steps
        names = tuple(draw.pick(*ACTIVATIONS) for _ in range(functions * ways))
        alphas = tuple(draw.pick(0.3, 0.6) for name in names if ACTIVATIONS[name] >= 1)
        betas = tuple(draw.pick(0.4, 0.7) for name in names if ACTIVATIONS[name] == 2)
        options |= {"activations": names}
        options |= {"activation_alpha": alphas or None, "activation_beta": betas or None}
    options |= {"opset": draw.pick(7, 14, 22), "outputs": 1 + states, **draw.flags(*flags)}
    return inputs[: 8 if gates == 4 else 6], options


def packed(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def attention(draw):
    batch, kv_heads, queries, keys, size = 2, draw.pick(1, 2), draw.size(), draw.size(), draw.size()
    q_heads, past = kv_heads * draw.pick(1, 2), draw.pick(0, 2)
    q, k = draw.data(batch, q_heads, queries, size), draw.weights(batch, kv_heads, keys, size)
    inputs = [q, k, draw.data(batch, kv_heads, keys, 3)]
    options = {"opset": draw.pick(23, 24), "outputs": 4, **draw.flags("is_causal")}
    options |= {"scale": draw.maybe(0.3), "softcap": draw.pick(0.0, 2.0)}
    options |= {"qk_matmul_output_mode": draw.pick(0, 1, 3)}
    if draw.pick(False, True):
        inputs = [packed(x) for x in inputs]
        options |= {"q_num_heads": q_heads, "kv_num_heads": kv_heads}
    mask = draw.weights(*draw.pick((), (1, 1), (batch, q_heads)), queries, past + keys)
    inputs.append(draw.pick(None, mask, mask > -0.5))
    if past:
        inputs += [draw.weights(batch, kv_heads, past, size), draw.data(batch, kv_heads, past, 3)]
    elif options["opset"] == 24 and draw.pick(False, True):
        inputs += [None, None, draw.values.integers(1, keys + 1, batch)]
    return inputs, options if past else options | {"outputs": 1}


def rotary(draw):
    steps, pairs, spare = draw.size(), draw.size(), draw.pick(0, 2)
    x = draw.data(2, 3, steps, 2 * pairs + spare)
    options = {"opset": 23, "rotary_embedding_dim": 2 * pairs if spare else 0}
    if draw.pick(False, True):
        x, options = packed(x), options | {"num_heads": 3}
    positions = draw.maybe(draw.values.integers(steps + 2, size=(2, steps)))
    angles = draw.weights(*((2, steps) if positions is None else (steps + 2,)), pairs)
    return [x, np.cos(angles), np.sin(angles), positions], options | draw.flags("interleaved")


REDUCTIONS = [
    f"Reduce{kind}"
    for kind in (
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Prod",
        "L1",
        "L2",
        "SumSquare",
        "LogSum",
        "LogSumExp",
    )
]
MAKERS = {
    **{name: partial(reduction, name) for name in REDUCTIONS},
    **dict.fromkeys(["ArgMax", "ArgMin"], position),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], row),
    **dict.fromkeys(["CumSum", "CumProd"], running),
    "Gemm": gemm,
    "Einsum": einsum,
    "Det": determinant,
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "BatchNormalization": batch_norm,
    "InstanceNormalization": instance_norm,
    "GroupNormalization": group_norm,
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "LRN": response_norm,
    "NegativeLogLikelihoodLoss": partial(loss, 1),
    "SoftmaxCrossEntropyLoss": partial(loss, 2),
    "RNN": partial(recurrent, 1, 1, []),
    "GRU": partial(recurrent, 3, 2, ["linear_before_reset"]),
    "LSTM": partial(recurrent, 4, 3, ["input_forget"]),
    "Attention": attention,
    "RotaryEmbedding": rotary,
}


def case(name, draw):
    inputs, options = MAKERS[name](draw)
    while inputs[-1] is None:  # onnxruntime crashes on a LayerNormalization that ends in ""
        inputs.pop()
    return inputs, {key: value for key, value in options.items() if value is not None}
