"""What a program starts with. Its opset and its dtype are chosen to suit that.

Consecutive seeds take the targets in turn, so a campaign soon meets every one.
"""

from functools import cache
from typing import NamedTuple

from refgraph.fuzz.generator import selection
from refgraph.fuzz.generator.constraints import Constraints, is_control_flow, signature_of
from refgraph.fuzz.generator.details import NO_DETAIL, Detail, details_of
from refgraph.fuzz.generator.motifs import MOTIFS
from refgraph.fuzz.generator.options import OPSETS, version_at, versions
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType

_OPSETS = (*(21, 18, 17, 13, 20, 19, 22, 14) * 4, *(11, 12, 15, 16, 23, 24) * 2, *sorted(OPSETS))
"""By how often models have them."""

_TILED = """Conv Conv Conv Conv MatMul MatMul MatMul Gemm Gemm ConvTranspose MaxPool AveragePool
GlobalAveragePool Softmax Softmax LogSoftmax LayerNormalization RMSNormalization BatchNormalization
InstanceNormalization GroupNormalization ReduceSum ReduceSum ReduceMean ReduceMax ReduceMin ReduceL2
ArgMax ArgMin TopK CumSum Transpose Transpose Concat Split Slice Gather Pad Resize Add Mul Div Where
Cast Clip Relu Sigmoid Tanh Erf Gelu Exp Attention RotaryEmbedding LSTM GRU Einsum QuantizeLinear
DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearMatMul QLinearConv ConvInteger
com.microsoft.MatMulNBits com.microsoft.GroupQueryAttention com.microsoft.MultiHeadAttention
com.microsoft.SkipLayerNormalization com.microsoft.FusedConv com.microsoft.FusedMatMul"""
"""The operators that real models spend their time in, and whose kernels have a path for each range
of sizes."""

_DATA_FOR = {
    **dict.fromkeys(["fmod", "imputed_value_int64s", "replaced_value_int64"], "int64"),
    **dict.fromkeys(["cats_strings", "default_int64", "keys_strings"], "string"),
    **dict.fromkeys(["base_values_as_tensor", "nodes_values_as_tensor", "keys_tensor"], "float64"),
    **dict.fromkeys(["class_weights_as_tensor", "target_weights_as_tensor"], "float64"),
    **dict.fromkeys(["gather_axis", "quantize_axis"], "int4"),
    **dict.fromkeys(["cats_int64s", "keys_int64s"], "int64"),
    "bits": "uint8",
    "TO_STRING": "string",
}
"""The dtype without which an attribute, or one of its values, cannot matter."""


class CoverageTarget(NamedTuple):
    needs: tuple[str, ...]
    """The operator, or those of the motif."""
    motif: str = ""
    detail: Detail = NO_DETAIL
    version: int = 0
    wide: bool = False


@cache
def _targets(others: tuple[str, ...]) -> list[CoverageTarget]:
    weighted = selection.weighted_operators(others)
    targets = [CoverageTarget((op,)) for op in weighted if is_control_flow(op)]
    targets += [CoverageTarget(MOTIFS[name].needs, name) for name in selection.WEIGHTED_MOTIFS]
    targets += [CoverageTarget(motif.needs, name, wide=True) for name, motif in MOTIFS.items()]
    targets += [CoverageTarget((op,), wide=True) for op in _TILED.split() * 2 if op in weighted]
    for op in dict.fromkeys(weighted):
        targets.append(CoverageTarget((op,)))
        details = dict.fromkeys(x for n in versions(op) for x in details_of(op, n))
        targets += [CoverageTarget((op,), detail=detail) for detail in details]
        old = {signature_of(op, n): n for n in versions(op) if selection.is_outdated(op, n)}
        targets += [CoverageTarget((op,), version=n) for n in old.values() if n < 13] * 2
    return targets


def draw_target(source: Source, constraints: Constraints) -> tuple[CoverageTarget | None, int]:
    """With an opset for it. There is none if the options bar the one whose turn it is."""
    opsets = [opset for opset in _OPSETS if opset in constraints.options.opsets]
    if len(constraints.options.operators) == 1:
        (op,) = constraints.options.operators
        opset = source.choice([n for n in opsets if constraints.allows(op, n)] or opsets)
        if not constraints.allows(op, opset):
            return None, opset
        return CoverageTarget(
            (op,), detail=source.choice([NO_DETAIL, *details_of(op, opset)])
        ), opset
    target = source.turn(_targets(constraints.others))
    if target and (not target.motif or "motifs" in constraints.features):
        fitting = {
            opset for opset in constraints.options.opsets if _suits(constraints, target, opset)
        }
        if fitting:
            return target, source.choice([opset for opset in opsets if opset in fitting])
    return None, source.choice(opsets)


def _suits(constraints: Constraints, target: CoverageTarget, opset: int) -> bool:
    op = target.needs[0]
    return (
        all(constraints.allows(needed, opset) for needed in target.needs)
        and (not target.version or version_at(op, opset) == target.version)
        and (not target.detail.name or target.detail in details_of(op, opset))
    )


def dtypes_for(constraints: Constraints, opset: int, target: CoverageTarget | None) -> list[DType]:
    allowed = [
        dtype for name, dtype in dtypes.BY_NAME.items() if name in constraints.options.dtypes
    ]
    if target is None:
        return allowed
    signature = signature_of(target.needs[0], opset)
    slots = [x for x in (*signature.inputs, *signature.outputs) if x.type in signature.types]
    own = constraints.dtypes(target.needs[0], opset, slots[0]) if slots else allowed
    fitting = [dtype for dtype in own if dtype in allowed] or allowed
    needed = _DATA_FOR.get(target.detail.name) or _DATA_FOR.get(target.detail.value)
    return [dtype for dtype in fitting if dtypes.name_of(dtype) == needed] or fitting
