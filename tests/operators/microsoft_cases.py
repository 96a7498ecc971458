"""Nodes of onnxruntime's own operators, in each form that its CPU kernels take."""

import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx.numpy_helper import from_array

from tests import support

random = np.random.default_rng(0)


class Case(NamedTuple):
    op: str
    inputs: tuple
    options: dict

    def model(self, constant=False):
        """With `constant`, all inputs but the first are weights, which kernels may repack."""
        options = {"domain": "com.microsoft", "opset": 21, **self.options}
        softmax = options.pop("opset_attribute", None)
        model, feeds = support.one_node(self.op, *self.inputs, **options)
        if softmax:
            model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", softmax))
        if self.op == "MultiHeadAttention" and len(model.graph.output) == 4:
            model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        # onnxruntime takes types that NumPy lacks only as constants.
        ports = list(model.graph.input)
        narrow = [port for port in ports if feeds[port.name].dtype.isbuiltin == 2]
        for port in ports[1:] if constant and not narrow else narrow:
            model.graph.initializer.append(from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
        return model, feeds

    def changed(self, inputs=(), **options):
        """The same node with some inputs, by position, and some attributes replaced."""
        given = dict(enumerate(self.inputs)) | dict(inputs)
        operands = tuple(given.get(position) for position in range(max(given) + 1))
        return Case(self.op, operands, self.options | options)


def case(op, *inputs, **options):
    return Case(op, inputs, options)


def reals(*shape, dtype=np.float32):
    return random.normal(size=shape).astype(dtype)


def scales(*shape):
    return random.uniform(0.02, 0.05, shape).astype(np.float32)


def codes(*shape, dtype=np.uint8):
    limits = ml_dtypes.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def weights(*shape, dtype=np.int8):
    """Seven bits: with eight, some x86 kernels saturate a sum of two products."""
    return np.asarray(codes(*shape, dtype=dtype) // 2)


def ints(values):
    return np.array(values, np.int32)


def quantised(*shape, dtype=np.uint8):
    return codes(*shape, dtype=dtype), scales(), codes(dtype=dtype)


def fusions():
    x = reals(2, 3, 8)
    yield from (case(op, x) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (case(op, x, reals(8)) for op in ("BiasGelu", "FastGelu"))
    yield case("QuickGelu", x, alpha=1.0)
    yield case("FusedMatMul", x, reals(2, 4, 8), transB=1, alpha=0.5)
    yield case("FusedMatMul", x, reals(3, 2, 4), transA=1, transBatchA=1)
    conv = case("FusedConv", reals(1, 4, 5, 5), reals(2, 2, 3, 3), reals(2), group=2)
    yield conv.changed({3: reals(1, 2, 3, 3)}, activation="Relu", pads=[1] * 4, strides=[2, 2])
    yield from (conv.changed(activation=name) for name in ("Tanh", "Sigmoid"))
    for name, values in {"LeakyRelu": [0.1], "Clip": [0.0, 2.0], "HardSigmoid": [0.2, 0.4]}.items():
        yield conv.changed(activation=name, activation_params=values)
    gemm = case("FusedGemm", reals(3, 4), reals(5, 4), reals(5), transB=1, alpha=0.5, beta=2.0)
    for names, parameters in {
        "Relu Sigmoid Softplus Softsign Tanh": (),
        "Elu LeakyRelu ThresholdedRelu": ("alpha",),
        "HardSigmoid ScaledTanh ParametricSoftplus": ("alpha", "beta"),
        "Selu": ("alpha", "gamma"),
    }.items():
        given = {f"activation_{name}": 0.3 + i for i, name in enumerate(parameters)}
        yield from (gemm.changed(activation=name, **given) for name in names.split())


EMBED = case(
    "EmbedLayerNormalization",
    *(ints([[1, 4, 0], [2, 2, 3]]), ints([[0, 1, 1], [0, 0, 1]])),
    *(reals(5, 8), reals(4, 8), reals(2, 8), reals(8), reals(8)),
    outputs=2,
)
QUANTISED_EMBED = case(
    "QEmbedLayerNormalization",
    *(*EMBED.inputs[:2], *(codes(*x.shape) for x in EMBED.inputs[2:]), ints([[1, 1, 0]] * 2)),
    *(*(scales() for _ in range(5)), *(codes() for _ in range(5))),
    outputs=2,
)
SIMPLIFIED = case("SimplifiedLayerNormalization", reals(2, 3, 8), reals(8), domain="")


def norms():
    for dtype, skip in itertools.product((np.float32, np.float16), [(2, 3, 8), (1, 3, 8), (3, 8)]):
        x = [reals(*shape, dtype=dtype) for shape in ((2, 3, 8), skip, (8,), (8,), (8,))]
        yield case("SkipLayerNormalization", *x, epsilon=1e-3, outputs=4)
        yield case("SkipSimplifiedLayerNormalization", *x[:4], epsilon=1e-3, outputs=4)
    yield case("SkipLayerNormalization", reals(2, 3, 64) + 300, reals(2, 3, 64), reals(64))
    for dtype in (np.float32, np.float16, np.float64):
        x = [reals(*shape, dtype=dtype) for shape in ((2, 3, 8), (3, 8), (3, 8))]
        yield case("LayerNormalization", *x, axis=1, domain="", opset=11)
        yield case("SimplifiedLayerNormalization", *x[:2], axis=1, domain="")
    yield SIMPLIFIED.changed(outputs=2)
    yield case("LayerNormalization", *SIMPLIFIED.inputs, domain="", opset=16, outputs=3)
    yield from (EMBED, EMBED.changed({1: None, 4: None}), QUANTISED_EMBED)
    yield EMBED.changed({7: ints([[1, 1, 0], [1, 0, 1]]), 8: ints([[3, 0, 1]])}, outputs=3)
    yield QUANTISED_EMBED.changed(dict.fromkeys((1, 4, 7, 10, 15)))


ATTENTION = case("Attention", reals(2, 3, 6), reals(6, 24), reals(24), num_heads=2)
QUANTISED_ATTENTION = case(
    "QAttention", codes(2, 3, 6), weights(6, 24), reals(24), scales(), scales() / 9, num_heads=2
)
MULTI_HEAD = case("MultiHeadAttention", reals(2, 3, 8), reals(2, 5, 8), reals(2, 5, 8), num_heads=2)


def masks(keys):
    yield from (ints([2, keys]), ints([keys, 2, 1, 0]), ints([2, 1, 0, 3, 6, 0, 2, 3]))
    yield from (ints(random.random(shape) < 0.7) for shape in ((2, keys), (2, 3, keys)))


def attentions():
    yield from (ATTENTION.changed({3: mask}) for mask in (*masks(3), ints([[1]]), ints([0, 9])))
    yield ATTENTION.changed({3: ints([1, 2])}, mask_filter_value=-1.5, unidirectional=1)
    yield ATTENTION.changed({5: reals(1, 2, 3, 3)}, scale=0.3, qkv_hidden_sizes=[6, 6, 12])
    past = reals(2, 2, 2, 2, 4)
    yield ATTENTION.changed({3: ints([5, 4]), 4: past}, unidirectional=1, outputs=2)
    yield QUANTISED_ATTENTION.changed({5: ints([2, 3]), 6: codes(), 7: weights()})
    per_column = {4: scales(24) / 9, 6: codes(), 7: weights(24), 8: past}
    yield QUANTISED_ATTENTION.changed(per_column, unidirectional=1, outputs=2)
    yield MULTI_HEAD.changed({2: reals(2, 5, 6), 3: reals(22)})
    yield from (MULTI_HEAD.changed({4: mask}) for mask in masks(5) if mask.shape != (4,))
    yield MULTI_HEAD.changed({1: reals(2, 2, 5, 4), 2: reals(2, 2, 5, 4), 3: reals(24)})
    yield MULTI_HEAD.changed({5: reals(2, 1, 3, 5)}, scale=0.7, outputs=4)
    cached = {1: reals(2, 3, 8), 2: reals(2, 3, 8), 6: past[0], 7: past[1]}
    yield MULTI_HEAD.changed(cached, unidirectional=1, outputs=3)
    yield MULTI_HEAD.changed(cached, unidirectional=1, outputs=4)
    yield MULTI_HEAD.changed(unidirectional=1)
    yield MULTI_HEAD.changed({0: reals(2, 1, 8)}, unidirectional=1)


def grouped(steps, tokens, rows=None, dtype=np.float32):
    batch = len(tokens)
    new = [reals(batch, steps, width, dtype=dtype) for width in (64, 32, 32)]
    past = [None if rows is None else reals(batch, 2, rows, 16, dtype=dtype) for _ in range(2)]
    lengths = ints(tokens) - 1, ints(max(tokens))
    return case(
        "GroupQueryAttention", *new, *past, *lengths, num_heads=4, kv_num_heads=2, outputs=3
    )


TABLES = {7: reals(9, 8), 8: reals(9, 8)}
ROTARY = case("RotaryEmbedding", reals(2, 3, 16), [[0, 1, 2], [5, 3, 1]], reals(6, 4), reals(6, 4))


STREAMS = case(
    *("MRotaryEmbedding", reals(2, 2, 3, 16), random.integers(6, size=(3, 2, 3))),
    *(reals(6, 8), reals(6, 8)),
    mrope_section=[3, 3, 2],
)
SLIDING = {"sliding_window_cache": 1, "local_window_size": 3}


def quantised_cache(one, bits, mode):
    batch, count, rows, size = one.inputs[3].shape
    dtype, each = np.int8 if bits == 8 else np.uint8, (1, count, 1, size)
    past = {i: codes(batch, count, rows, size * bits // 8, dtype=dtype) for i in (3, 4)}
    factors = {
        i: scales(*(each if mode == "PER_CHANNEL" else (1,))) * 64 / 2**bits for i in (12, 13)
    }
    modes = {"k_quant_type": mode, "v_quant_type": mode}
    return one.changed(past | factors, kv_cache_bit_width=bits, **modes)


def caches():
    for steps, tokens, rows in (
        (1, [9, 4], 3),
        (4, [7], 3),
        (5, [5, 5], 3),
        (2, [8], 5),
        (8, [8], 5),
    ):
        one = grouped(steps, tokens, rows).changed(**SLIDING)
        yield one.changed(TABLES | {10: reals(1, 1, steps, max(tokens))}, do_rotary=1)
    for bits, mode in itertools.product((8, 4), ("PER_TENSOR", "PER_CHANNEL")):
        for one in grouped(4, [4, 4], 0), grouped(1, [5, 3], 8), grouped(3, [5], 2):
            yield quantised_cache(one, bits, mode).changed(TABLES, do_rotary=1)
    yield quantised_cache(grouped(1, [9], 3), 8, "PER_TENSOR").changed(**SLIDING)
    yield quantised_cache(grouped(1, [5], 4, np.float16), 8, "PER_TENSOR")


def multimodal():
    for layout, sections in itertools.product((0, 1), ([3, 3, 2], [1, 5, 2], [6, 0, 2])):
        yield STREAMS.changed(mrope_layout=layout, mrope_section=sections, interleaved=layout)
    yield STREAMS.changed({0: reals(2, 3, 40)}, num_heads=2, rotary_embedding_dim=16, scale=1.5)


def decoders():
    prompt, step, chunk = grouped(4, [4, 4]), grouped(1, [5, 3], 4), grouped(3, [5], 2)
    padded, in_place = grouped(4, [4, 2], 0), grouped(1, [5, 3], 8)
    for one in (prompt, step, chunk, padded, in_place):
        yield from (one, one.changed(TABLES, do_rotary=1), one.changed(local_window_size=2))
        batch, steps, _ = one.inputs[0].shape
        yield one.changed({10: reals(batch, 1, steps, one.inputs[6])}, softcap=1.5, scale=0.4)
        yield one.changed(TABLES | {9: random.integers(5, size=(batch, steps))}, do_rotary=1)
        yield from (one.changed(qk_output=mode, outputs=4) for mode in (1, 2))
        yield one.changed(causal=0)
    yield prompt.changed({0: reals(2, 4, 128), 1: None, 2: None} | TABLES, do_rotary=1)
    yield step.changed(TABLES, do_rotary=1, rotary_interleaved=1)
    yield from (chunk.changed({11: reals(4)}), chunk.changed(smooth_softmax=1))
    yield grouped(3, [5, 3], 8).changed(TABLES | {16: ints([3, 3])}, do_rotary=1)
    yield grouped(3, [5], 2, np.float16)
    yield from (ROTARY, ROTARY.changed({1: [2]}, interleaved=1))
    yield ROTARY.changed(num_heads=1, rotary_embedding_dim=8)
    yield ROTARY.changed({0: reals(2, 2, 3, 8)})


def nbits(bits=4, inner=40, size=16):
    blocks = -(-inner // size)
    inputs = reals(2, 3, inner), codes(5, blocks, size * bits // 8), scales(5, blocks)
    return case("MatMulNBits", *inputs, K=inner, N=5, bits=bits, block_size=size)


BNB4 = case(
    "MatMulBnb4", reals(3, 24), codes(60), scales(8), K=24, N=5, block_size=16, quant_type=1
)
GATHER = case("GatherBlockQuantized", codes(5, 24), [[4, -1], [0, 7]], scales(5, 3), block_size=16)


def blocks():
    for bits, level in itertools.product((2, 4, 8), (0, 4)):
        yield nbits(bits).changed(accuracy_level=level)
        zero_points = codes(5, -(-3 * bits // 8))
        yield nbits(bits, 96, 32).changed({3: zero_points, 5: reals(5)}, accuracy_level=level)
    yield from (nbits().changed(accuracy_level=level) for level in (1, 2, 3))
    yield nbits().changed({2: scales(15), 3: reals(5, 3) + 8})
    yield nbits(inner=48).changed({4: ints(random.integers(3, size=48))})
    yield nbits().changed({0: reals(3, 40, dtype=np.float16), 2: scales(5, 3).astype(np.float16)})
    yield from (BNB4, BNB4.changed(quant_type=0))
    for bits in (2, 4, 8):
        table = GATHER.changed({0: codes(5, 6 * bits)}, bits=bits)
        yield from (table, table.changed({3: codes(5, -(-3 * bits // 8))}))
    for dtype, axis in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), (0, 1)):
        table = GATHER.changed({0: codes(5, 40, dtype=dtype), 1: [3, -2]}, gather_axis=axis)
        yield from (table, table.changed({3: codes(5, 3, dtype=dtype)}))
    table = reals(5, 40, dtype=ml_dtypes.float8_e4m3fn)
    yield GATHER.changed({0: table, 2: scales(1, 1)}, block_size=0)


QUANTISED_GEMM = case("QGemm", *quantised(3, 8), weights(8, 4), scales(), weights())


def integer_products():
    for dtype, each in itertools.product((np.uint8, np.int8), ((), (4,))):
        b, scale, zero = weights(8, 4, dtype=dtype), scales(*each), weights(*each, dtype=dtype)
        yield case("DynamicQuantizeMatMul", reals(2, 3, 8), b, scale, zero, reals(4))
        yield case("MatMulIntegerToFloat", codes(2, 3, 8), b, scales(), scale, codes(), zero)
        gemm = QUANTISED_GEMM.changed({3: b.T, 4: scale, 5: zero, 6: ints([900, -40, 7, 0])})
        yield gemm.changed(transB=1, alpha=0.5)
        yield gemm.changed({0: codes(8, 3), 7: scales() * 9, 8: codes()}, transA=1, transB=1)
    yield case("DynamicQuantizeMatMul", reals(3, 8), weights(8, 4), scales())


def qlinear():
    for dtype in (np.uint8, np.int8):
        x, other = quantised(2, 3, 4, 4, dtype=dtype), quantised(4, dtype=dtype)
        y, low = (scales() * 2, x[2]), np.array(np.iinfo(dtype).min, dtype)
        yield from (case(op, *x, *other, *y) for op in ("QLinearAdd", "QLinearMul"))
        yield case("QLinearSigmoid", *x, 1 / 256, low)
        yield case("QLinearLeakyRelu", *x, *y, alpha=0.2)
        for opset, scale in itertools.product((11, 13), (1 / 256, 0.0043)):
            yield case("QLinearSoftmax", *x, scale, low, axis=2, opset_attribute=opset)
        yield case("QLinearWhere", reals(4, 1) > 0, *x, *other, *y)
        yield case("QLinearConcat", *y, *x, *quantised(2, 1, 4, 4, dtype=dtype), axis=1)
        for last in (0, 1):
            yield case("QLinearGlobalAveragePool", *x, *y, channels_last=last)
            pool = case("QLinearAveragePool", *x, *y, kernel_shape=[2, 3], channels_last=last)
            yield pool.changed(pads=[1, 1, 0, 1], count_include_pad=last)
            yield pool.changed(strides=[2, 2], ceil_mode=1)
    for dtype, each in itertools.product((np.uint8, np.int16, np.uint16), ((), (3,))):
        parameters = scales(*each), codes(*each, dtype=dtype)
        yield case("QuantizeLinear", reals(2, 3), *parameters)
        yield case("DequantizeLinear", codes(3, 2, dtype=dtype), *parameters, axis=0)


def lstm(ways, each=()):
    w, r = weights(ways, 5, 12), weights(ways, 3, 12)
    parameters = scales(ways, *each) / 4, np.zeros((ways, *each), np.int8)
    return case(
        *("DynamicQuantizeLSTM", reals(4, 2, 5), w, r, *[None] * 5, *parameters, *parameters),
        hidden_size=3,
        direction=("forward", "bidirectional")[ways - 1],
        outputs=3,
    )


LINEAR = case(
    *("LinearAttention", reals(2, 3, 8), reals(2, 3, 4), reals(2, 3, 6), reals(2, 2, 2, 3)),
    *(-scales(2, 3, 2), scales(2, 3, 2)),
    q_num_heads=4,
    kv_num_heads=2,
    outputs=2,
)
CAUSAL = case("CausalConvWithState", reals(2, 3, 4), reals(3, 1, 3), reals(3), outputs=2)


def stateful():
    yield from (lstm(1), lstm(2, (12,)), lstm(1).changed(direction="reverse", clip=0.5))
    yield lstm(1).changed({3: reals(1, 24), 5: reals(1, 2, 3), 6: reals(1, 2, 3), 7: reals(1, 9)})
    yield from (LINEAR, LINEAR.changed({3: None, 5: None}, update_rule="gated", scale=0.3))
    yield from (CAUSAL, CAUSAL.changed({3: reals(2, 3, 4)}, dilation=2, activation="silu"))
    yield CAUSAL.changed({0: reals(2, 4, 3), 3: reals(2, 2, 3)}, channels_last=1)
    x, y = reals(2, 2, 3, 8)
    yield case("GatedAdd", x, y, reals(2, 3, 1))
    yield from (case("GatedRMSNorm", x, reals(4), y, activation=f) for f in ("silu", "sigmoid"))
    yield case("GatedRMSNorm", x / 300, reals(4), y)
    yield case("LinearAttentionGate", x, reals(8), reals(8), y, outputs=2)


MIXTURE = case("MoE", reals(2, 3, 8), reals(6, 4), reals(4, 6, 8), reals(4, 6), reals(4, 8, 6), k=2)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7}


def quantised_mixture(bits=4, blocks=()):
    first = codes(4, 64, 4 * bits), scales(4, 64, *blocks) / bits, reals(4, 64)
    second = codes(4, 32, 4 * bits), scales(4, 32, *blocks) / bits
    sizes = {"block_size": 32 // blocks[0]} if blocks else {}
    inputs = reals(3, 32), reals(3, 4), *first, *second
    return case(
        "QMoE",
        *inputs,
        k=2,
        expert_weight_bits=bits,
        normalize_routing_weights=int(bits == 8),
        **SWIGLU,
        **sizes,
    )


def experts():
    yield from (MIXTURE.changed(activation_type=f) for f in ("identity", "relu", "gelu", "silu"))
    gated = MIXTURE.changed({4: reals(4, 8, 3), 5: reals(4, 8)}, **SWIGLU)
    yield from (gated, gated.changed(swiglu_limit=1.5, activation_beta=1.0))
    yield MIXTURE.changed(normalize_routing_weights=1)
    yield from (quantised_mixture(bits, blocks) for bits in (2, 4, 8) for blocks in ((), (2,)))
    yield quantised_mixture(4, (1,)).changed(accuracy_level=4, normalize_routing_weights=1)
    yield quantised_mixture().changed(normalize_routing_weights=1, swiglu_limit=0.5)
    yield quantised_mixture(4, (2,)).changed({11: codes(4, 64, 1), 12: codes(4, 32, 1)})


GROUPS = stateful, experts, fusions, norms, attentions, decoders, blocks, integer_products, qlinear
GROUPS += caches, multimodal
CASES = [one for group in GROUPS for one in group()]
