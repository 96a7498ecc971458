"""The values that attributes take, and how a node is written at each version of its operator."""

from typing import Any

import numpy as np

from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.options import own_opset
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit, Variable
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.semantics.signature import Signature, Slot, as_stored

_FLAGS = """align_corners allowzero antialias ceil_mode center_point_box count_include_pad
detect_negative detect_positive exclude_outside exclusive fmod input_forget interleaved inverse
is_case_sensitive is_causal keepdims largest linear_before_reset noop_with_empty_axes onesided
periodic reverse saturate select_last_index sorted storage_order transA transB upper"""

CHOICES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    "alpha": (0.5, 2.0, 0.1, 1.0, 1.5, -0.75),
    "approximate": ("none", "tanh", "tanh"),
    "beta": (0.5, 2.0, 0.25, 1.0, 0.0, -1.5),
    "bias": (0.5, 2.0, 1.5),
    "case_change_action": ("NONE", "LOWER", "UPPER"),
    "chunk_size": (1, 2, 64),
    "clip": (0.5, 1.5),
    "cubic_coeff_a": (-0.5, -0.75, -1.0),
    "epsilon": (1e-3, 0.1, 0.5, 1e-5, 1e-2, 1e-12),
    "extrapolation_value": (10.0, -1.5),
    "gamma": (0.5, 2.0, 1.25),
    "lambd": (1.0, 1.5, 0.25, 0.0),
    "momentum": (0.5, 0.25),
    "nearest_mode": ("floor", "ceil", "round_prefer_ceil", "round_prefer_floor"),
    "p": (1, 2, 3),
    "padding_mode": ("zeros", "border", "reflection"),
    "ratio": (0.5, 0.25, 0.0),
    "round_mode": ("up", "down", "nearest"),
    "sampling_ratio": (1, 2, 0, 3),
    "softcap": (0.0, 1.5, 4.0),
    "spatial_scale": (0.5, 1.0, 2.0),
    "Attention.left_window_size": (-1, 0, 1, 2),
    "Attention.qk_matmul_output_mode": (0, 1, 2, 3),
    "Attention.right_window_size": (-1, 0, 1),
    "Attention.scale": (0.5, 1.0, 0.2),
    "BitShift.direction": ("LEFT", "RIGHT"),
    "CausalConvWithState.activation": ("none", "silu", "swish"),
    "DepthToSpace.mode": ("DCR", "CRD", "CRD"),
    "HammingWindow.alpha": (0.5, 0.6),
    "HammingWindow.beta": (0.5, 0.4),
    "LRN.alpha": (0.5, 2.0, 0.01),
    "LRN.beta": (0.5, 1.0, 0.25),
    "LinearAttention.scale": (0.0, 0.5),
    "LpNormalization.p": (1, 2),
    "NegativeLogLikelihoodLoss.reduction": ("none", "sum", "mean"),
    "Pad.mode": ("constant", "reflect", "edge", "wrap"),
    "RoiAlign.coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    "RoiAlign.mode": ("avg", "max"),
    "ScatterElements.reduction": ("none", "add", "mul", "max", "min", "mean"),
    "ScatterND.reduction": ("none", "add", "mul", "max", "min", "mean"),
    "SoftmaxCrossEntropyLoss.reduction": ("none", "sum", "mean"),
    "SpaceToDepth.mode": ("DCR", "CRD"),
    "StringNormalizer.locale": ("C",),
    "TfIdfVectorizer.mode": ("TF", "IDF", "TFIDF"),
}
"""By the attribute's name, or by the operator's and the attribute's."""

_FORMER_NAMES = {"constant_value": "value"}


def choices(op: str, name: str) -> tuple[Any, ...]:
    return CHOICES.get(f"{op}.{name}") or CHOICES.get(name, ())


def varied(source: Source, op: str, name: str, value: Any) -> Any:
    """Another value for an attribute or a parameter. It may well be invalid."""
    if others := [one for one in choices(op, name) if as_stored(one) != as_stored(value)]:
        return source.choice(others)
    match value:
        case np.dtype():
            common = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)
            return source.choice([x for x in (*common, dtypes.BOOL, dtypes.UINT8) if x != value])
        case int():
            nearby = (value - 1, value + 1, 0, 1, -1)
            return source.choice([x for x in nearby if x != value and abs(x) < 2**63])
        case float():
            return source.choice([value + 1, -value - 0.5, value / 2 + 0.25])
        case (int() | float(), *_):
            entries = list(value)
            if len(set(entries)) > 1 and (name == "perm" or source.chance(0.3)):
                orders = [
                    sorted(entries),
                    entries[::-1],
                    source.shuffled(entries),
                    entries[1:] + entries[:1],
                ]
                return tuple(source.choice([order for order in orders if order != entries]))
            at = source.integer(0, len(entries) - 1)
            other = varied(source, op, "", entries[at])
            changes = [[other], [other], [other], [entries[at], other], []]
            entries[at : at + 1] = source.choice(changes if name == "axes" else changes[:1])
            return tuple(entries)
    raise Unfit


def apply(
    scope: GeneratorScope, op: str, *inputs: Variable | None, results: int = 1, **parameters: Any
) -> list[Variable]:
    """Adds a node. Each parameter becomes an attribute or an input, as the opset has it, and is
    left out if the opset has neither. An attribute at its default is written only now and then."""
    draft = scope.draft
    if not draft.allows(op):
        raise Unfit
    signature = signature_of(op, draft.opset)
    positions = {slot.name: position for position, slot in enumerate(signature.inputs)}
    given = [*inputs, *[None] * (len(signature.inputs) - len(inputs))]
    attributes = {}
    for name, value in parameters.items():
        name = name if name in positions else _FORMER_NAMES.get(name, name)
        if value is None or not signature.has(name, own_opset(op, draft.opset)):
            continue
        if name in positions:
            if not isinstance(value, Variable):
                dtype = _dtype_of(scope, op, signature, signature.inputs[positions[name]], given)
                value = operands.parameter(scope, value, dtype)
            given[positions[name]] = value
        elif attribute := signature.attributes.get(name):
            value = _as_attribute(value, attribute.kind)
            usual = attribute.kind != "tensor" and attribute.default is not None
            if not (usual and value == attribute.default and scope.source.chance(0.6)):
                attributes[name] = dtypes.TABLE[value].code if attribute.kind == "dtype" else value
    return scope.add(op, *given, results=results, **attributes)


def _as_attribute(value: Any, kind: str) -> Any:
    if isinstance(value, Variable):  # what is an input in later versions
        value = value.array.tolist()
        if not np.all(np.isfinite(value)):
            raise Unfit
    if kind == "floats":
        return as_stored(tuple(map(float, value)))
    return as_stored(float(value) if kind == "float" else value)


def _dtype_of(
    scope: GeneratorScope, op: str, signature: Signature, slot: Slot, given: list[Variable | None]
) -> DType:
    if fixed := signature.dtype_for(slot, [x.type if x else None for x in given]):
        return fixed
    allowed = scope.draft.constraints.dtypes(op, scope.draft.opset, slot)
    return index_dtype(scope, allowed)


def index_dtype(scope: GeneratorScope, allowed: tuple[DType, ...]) -> DType:
    if dtypes.INT64 not in allowed:
        return operands.draw_dtype(scope, allowed)
    return dtypes.INT32 if dtypes.INT32 in allowed and scope.source.chance(0.2) else dtypes.INT64
