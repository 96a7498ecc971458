"""The patterns of xbuilder's default set that have no namesake here. See `docs/patterns.md`."""

_COVERS = {
    "Attention": "FunctionAttention",
    "AttentionCausal": "FunctionCausalMask",
    "AttentionGQA": "FunctionAttentionGQA",
    "ConcatReshape": "StaticConcatReshape",
    "ExpandSwap": "ShapeBasedExpandSwap ShapeBasedExpandCastWhereSwap",
    "Reshape": "ShapedBasedReshape",
    "ReshapeBinaryReshape": "Reshape2Of3 SqueezeBinaryUnsqueeze",
    "ReshapeMatMulReshape": "MatMulReshape2Of3",
    "ReshapeReshape": "UnsqueezeReshape UnsqueezeOrSqueezeReshape",
    "ReshapeReshapeBinary": "SqueezeAdd",
    "RotaryEmbedding": "FunctionHalfRotaryEmbedding",
    "SameChildren": "SameChildrenFromInput",
    "ShapeBasedExpandBroadcast": "ExpandBroadcast",
    "ShapeBasedSameChildren": "ShapeBasedShapeShapeAdd",
    "ShapeBasedStaticExpand": "ShapeBasedConcatExpand",
    "SwapUnary": "SwitchReshapeActivation",
}
COVERED = {theirs: ours for ours, names in _COVERS.items() for theirs in names.split()}
"""Their name, and the more general rule that does its work."""

_NO_GAIN = "it only moves nodes, and removes none"
_WRAPS = "it only wraps nodes in a local function, which no runtime has a kernel for"
LEFT_OUT = {
    "BatchNormalizationTraining": "it makes more nodes, for runtimes that cannot train",
    "CastCastBinary": "the sum or product would round, or overflow, in another dtype",
    "ConstantToInitializer": "the options constant_size and constant_folding do that",
    "FunctionCausalMaskMulAdd": _WRAPS,
    "FunctionCosSinCache": _WRAPS,
    "GemmTranspose": "it removes no node, and a runtime lays out constant weights by itself",
    "ReduceArgTopK": "TopK fails on an empty axis, and has another rule for NaN",
    "ReduceSumNormalize": "a sum in the narrower dtype can overflow",
    "RotaryConcatPart": "adding the zeros changes -0.0, which a Concat would keep",
    "SoftmaxCrossEntropyLossCast": "it fits one export of a loss in training, and drops a rounding",
    "Sub1Mul": "y - x y is NaN for an infinite y, and cancels where x is near 1",
    "SwapExpandReshape": _NO_GAIN,
    "SwapUnsqueezeTranspose": _NO_GAIN,
    "SwitchOrderBinary": "regrouping removes no node, and changes where a result overflows",
    "TransposeReshapeMatMul": _NO_GAIN,
    "TransposeReshapeTranspose": _NO_GAIN,
    "UnsqueezeEqual": _NO_GAIN,
    "WhereAdd": "it hides a NaN or an inf that the sum shows, and Attention wants the sum",
}
"""Their name, and why there is no such rule."""
