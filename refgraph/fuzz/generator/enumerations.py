"""The attributes that have only a few values, with all of those that are generated."""

from functools import cache
from typing import Any

from refgraph.fuzz.generator import attributes
from refgraph.fuzz.generator.constraints import signature_of

_FLAGS = """causal channels_last do_rotary layout mrope_layout normalize_routing_weights
rotary_interleaved sliding_window_cache spatial training_mode transBatchA transBatchB
unidirectional"""
_ACTIVATIONS = "Relu Tanh Sigmoid LeakyRelu HardSigmoid"

_VALUES: dict[str, str | tuple[Any, ...]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    "activation_type": "relu gelu silu identity swiglu",
    "aggregate_function": "SUM AVERAGE MIN MAX",
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "cast_to": "TO_FLOAT TO_STRING TO_INT64",
    "direction": "forward reverse bidirectional",
    "k_quant_type": "NONE PER_TENSOR PER_CHANNEL",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "kernel_type": "LINEAR POLY RBF SIGMOID",
    "map_form": "DENSE SPARSE",
    "norm": "MAX L1 L2",
    "post_transform": "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT",
    "update_rule": "linear gated delta gated_delta",
    "v_quant_type": "NONE PER_TENSOR PER_CHANNEL",
    "DequantizePacked.format": "gguf:q8_0 gguf:q4_0",
    "GridSample.mode": "nearest linear cubic bilinear bicubic",
    "Resize.coordinate_transformation_mode": """half_pixel asymmetric align_corners
        pytorch_half_pixel tf_crop_and_resize half_pixel_symmetric tf_half_pixel_for_nn""",
    "Resize.mode": "nearest linear cubic",
    "TensorScatter.mode": "circular linear",
    "Upsample.mode": "nearest linear",
    "ai.onnx.ml.TreeEnsemble.aggregate_function": (0, 1, 2, 3),
    "ai.onnx.ml.TreeEnsemble.post_transform": (0, 1, 2, 3, 4),
    "ai.onnx.preview.training.Momentum.mode": "standard nesterov",
    "com.microsoft.CausalConvWithState.activation": "none silu swish",
    "com.microsoft.FusedConv.activation": f"{_ACTIVATIONS} Clip",
    "com.microsoft.FusedGemm.activation": f"""{_ACTIVATIONS} Elu Selu Softplus Softsign
        ThresholdedRelu ScaledTanh ParametricSoftplus""",
    "com.microsoft.GatedRMSNorm.activation": "silu swish sigmoid",
    "com.microsoft.GatherBlockQuantized.bits": (2, 4, 8),
    "com.microsoft.GroupQueryAttention.qk_output": (0, 1, 2),
    "com.microsoft.MatMulBnb4.quant_type": (0, 1),
    "com.microsoft.MatMulNBits.bits": (2, 4, 8),
    "com.microsoft.QMoE.expert_weight_bits": (2, 4, 8),
}
"""Those that recipes choose along with the operands. `attributes.CHOICES` has the others."""

_OPSETS = {
    "GridSample.bicubic": range(20),
    "GridSample.bilinear": range(20),
    "GridSample.cubic": range(20, 100),
    "GridSample.linear": range(20, 100),
    "Pad.wrap": range(19, 100),
    "Resize.cubic": range(11, 100),
    "Resize.half_pixel_symmetric": range(19, 100),
    "Resize.tf_half_pixel_for_nn": range(13),
    **{
        f"{op}.{reduction}": range(since, 100)
        for op in ("ScatterElements", "ScatterND")
        for reduction, since in {"max": 18, "min": 18, "mean": 29}.items()
    },
}
"""For the values that only some versions of an operator have."""

SYNONYMS = {"swish": "silu", "VALID": "NOTSET"}
"""No operands tell these from one another."""


@cache
def values_of(op: str, name: str, opset: int) -> tuple[Any, ...]:
    """Empty for an attribute such as an axis or a factor."""
    kind = signature_of(op, opset).attributes[name].kind
    listed = _VALUES.get(f"{op}.{name}") or attributes.choices(op, name) or _VALUES.get(name, ())
    values = listed.split() if isinstance(listed, str) else listed
    known = (x for x in values if opset in _OPSETS.get(f"{op}.{x}", (opset,)))
    return tuple(dict.fromkeys(known)) if kind in ("int", "string") else ()
