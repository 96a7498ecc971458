"""The generator has a motif for each pattern, so a campaign tries it and its near misses."""

import pytest

from refgraph.fuzz import Options, case
from refgraph.fuzz.generator import coverage_targets, motifs, programs
from refgraph.passes import OptimizationOptions, optimize, select_patterns
from refgraph.passes.patterns import SETS
from tests.passes.support import applied

PATTERNS = {
    "absorbing_element": "MulZero",
    "after_copies": "ExpandSwap ConcatTwiceUnary",
    "arithmetic_on_sizes": "GatherUnsqueeze",
    "around_layer_norm": "SkipLayerNormalization",
    "attention": "MultiHeadAttention",
    "between_reshapes": "ReshapeReshapeBinary ReshapeBinaryReshape",
    "by_way_of_float32": "CastOpCast CastLayerNormalizationCast",
    "cast_chain": "Cast CastCast CastRoundTrip",
    "clamps": "ClipClip",
    "computed_shape": "ShapeBasedSameChildren ShapeBasedEditDistanceReshape",
    "conv_activation": "FusedConv",
    "conv_affine": "ConvAdd ConvBiasNull",
    "conv_batch_norm": "ConvBatchNormalization",
    "cut_and_joined": "SlicesSplit SplitConcat",
    "decoder_attention": """Attention AttentionGQA AttentionCache AttentionCausal AttentionHeads
        AttentionWithoutGuard MaskedFill ReshapeTransposeReshape""",
    "expanded_operand": "ShapeBasedExpandBroadcast",
    "flattened_product": "ReshapeMatMulReshape",
    "gated_by_itself": "QuickGelu",
    "gelu": "GeluErf GeluOrt BiasGelu",
    "layer_norm": "LayerNormalization LayerNormalizationScale",
    "leaky": "LeakyRelu",
    "measured": """ConcatReshape ShapeOfInput ShapeBasedStaticExpand ShapeBasedReshapeIsSqueeze
        SwapRangeAddScalar""",
    "needless_work": "ShapeBasedMatMulToMul ShapeBasedExpandBroadcastMatMul",
    "neutral_batch_norm": "BatchNormalization",
    "neutral_element": "Identity AddZero",
    "no_op": "ShapeBasedIdentity Dropout Reshape Expand ConcatEmpty",
    "picked": "ConcatGather GathersSplit TransposeGather",
    "product_with_bias": "MatMulAdd",
    "reduced_and_squeezed": "ReduceReshape",
    "reshapes": "ReshapeReshape SwapUnary",
    "rms_norm": "RMSNormalization RMSNormalizationMul SkipSimplifiedLayerNormalization",
    "rotation": """RotaryEmbedding RotaryEmbeddingPartial RotaryEmbeddingHeads SameChildren
        ContribRotaryEmbedding TransposeEqualReshape""",
    "scaled_factors": "MulMulMulScalar",
    "scaled_product": "MulMulMatMul MulMulMatMulBatched ScaleIntoWeights FusedMatMulDiv",
    "selection": "NotNot NotWhere",
    "slices": "SliceSlice",
    "tanh_gelu": "Gelu FastGelu",
    "through_a_sequence": "SequenceConstructAt",
    "transposed_factor": "TransposeMatMul FusedMatMul",
    "transposes": "TransposeTranspose",
    "unit_axes": "SqueezeUnsqueeze UnsqueezeUnsqueeze",
}
OPTIONS = Options(
    dtypes={"float32", "float16", "int64", "bool"},
    features={"motifs", "boundary_values", "symbolic_dims", "zero_dims", "containers"},
)


def test_every_pattern_is_listed():
    listed = " ".join(PATTERNS.values()).split()
    assert sorted(listed) == sorted(one.name for members in SETS.values() for one in members)


@pytest.mark.parametrize("motif", PATTERNS)
def test_the_whole_motif_is_rewritten(motif, monkeypatch):
    target = coverage_targets.CoverageTarget(motifs.MOTIFS[motif].needs, motif)
    monkeypatch.setattr(motifs, "mutated", lambda sketch: (sketch, "whole"))
    monkeypatch.setattr(programs, "_grow", lambda *_, **__: None)
    monkeypatch.setattr(
        coverage_targets, "draw_target", lambda source, _: (target, source.choice([23, 23, 18]))
    )
    left = set(PATTERNS[motif].split())
    for seed in range(400):
        program, _ = case(seed, OPTIONS)
        chosen = select_patterns([*sorted(left), "default"])
        report = optimize(
            program, OptimizationOptions(constant_folding=True, patterns=chosen)
        ).report
        left -= applied(report).keys()
        if not left:
            break
    assert not left
