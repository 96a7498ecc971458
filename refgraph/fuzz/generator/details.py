"""Making a detail matter: an attribute or an optional input that the result depends on.

A backend that ignores `ceil_mode` is right on every size that the stride divides, and one that
confuses two ways to round is right wherever there is no tie.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from refgraph.fuzz.generator import attributes
from refgraph.fuzz.generator.constraints import is_random, signature_of
from refgraph.fuzz.generator.enumerations import SYNONYMS, values_of
from refgraph.fuzz.generator.options import own_opset
from refgraph.fuzz.generator.scope import GeneratorScope, Invalid, Unfit
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.results import tensors_in
from refgraph.semantics import table
from refgraph.semantics.signature import as_stored

_HINTS = """accuracy_level chunk_size hidden_size kernel_shape locale mask_index_type multi_class
nodes_hitrates nodes_hitrates_as_tensor precision seed softmax_precision sorted stash_type
v_num_heads weights_prepacked MatMulBnb4.training_mode OneHotEncoder.zeros
QLinearSoftmax.x_zero_point"""
"""These change no result of a valid run by more than rounding or a free order may."""
_FIXED = """bias3 cache_indirection fc1_expert_weight_bits fc2_expert_weight_bits
fc3_expert_weight_bits float_code_scales gate_weight input_channel_offset input_channels
is_packed_batching k_norm_epsilon k_norm_weight ndim past_present_share_buffer past_sequence_length
q_norm_epsilon q_norm_weight qk_norm_epsilon router_weights scales3 state_channels_last state_length
state_update_capacity state_window swiglu_limit_after_activation use_sparse_mixer weight_prepacked
weights3 zero_points3 Attention.do_rotary Attention.rotary_embedding_dim MRotaryEmbedding.scale
QAttention.do_rotary QMoE.quant_type RotaryEmbedding.scale"""
"""Of `com.microsoft`, for its GPU kernels. The specification allows them no other value."""
_LEFT_OUT = frozenset((*_HINTS.split(), *_FIXED.split()))
_FLOAT_CODES = (dtypes.TABLE[dtypes.FLOAT32].code, dtypes.TABLE[dtypes.FLOAT16].code)


class Detail(NamedTuple):
    name: str = ""
    value: Any = None
    """For an attribute that has only a few values, the one that is wanted."""


NO_DETAIL = Detail()


@cache
def details_of(op: str, opset: int) -> tuple[Detail, ...]:
    if is_random(op) or op in ("Constant", "Dropout", "Loop", "Optional", "Scan"):
        return ()
    signature, found = signature_of(op, opset), []
    for name, attribute in signature.attributes.items():
        listed = [Detail(name, value) for value in values_of(op, name, opset)]
        found += listed or [Detail(name)] * (not attribute.required)
    found += [Detail(slot.name) for slot in signature.inputs if slot.optional and not slot.variadic]
    known = (x for x in found if signature.has(x.name, own_opset(op, opset)))
    return tuple(
        x for x in known if _LEFT_OUT.isdisjoint([x.name, f"{table.split(op)[1]}.{x.name}"])
    )


def require_to_matter(scope: GeneratorScope, op: str, detail: Detail, *, wholly: bool) -> None:
    """The operator's last node has to give another result than each of its neighbours does, or
    unless `wholly` than one of them."""
    node = next(node for node in reversed(scope.nodes) if (node.domain, node.op) == table.split(op))
    results = [scope.draft.variables[name].example for name in node.outputs]

    def differs(other: Node) -> bool:
        try:
            return not are_alike(results, scope.evaluate(other)[1][: len(results)])
        except Unfit as error:
            return isinstance(error, Invalid)

    others = list(neighbours(node, detail.name, scope.draft.opset))
    if not has(node, detail) or (others and not (all if wholly else any)(map(differs, others))):
        raise Unfit


def has(node: Node, detail: Detail) -> bool:
    signature = table.lookup(node.domain, node.op, node.opset).signature
    if detail.value is not None:
        default = signature.attributes[detail.name].default
        return bool(node.attributes.get(detail.name, default) == detail.value)
    given = (signature.input(i).name for i, name in enumerate(node.inputs) if name)
    return detail.name in (*node.attributes, *given)


def neighbours(node: Node, name: str, opset: int) -> Iterator[Node]:
    """The node with each value that a backend might take this attribute or input for."""
    signature = table.lookup(node.domain, node.op, node.opset).signature
    if name not in signature.attributes:
        inputs = ("" if signature.input(i).name == name else x for i, x in enumerate(node.inputs))
        yield replace(node, inputs=tuple(inputs))
        return
    rest = {key: x for key, x in node.attributes.items() if key != name}
    value = node.attributes.get(name, signature.attributes[name].default)
    if listed := values_of(node.qualified_op, name, opset):
        others = [x for x in listed if SYNONYMS.get(x, x) != SYNONYMS.get(value, value)]
    elif signature.attributes[name].kind == "dtype":
        others = [x for x in _FLOAT_CODES if x != value]
    else:
        yield replace(node, attributes=rest)
        others = _nearby(value, attributes.choices(node.qualified_op, name))
    yield from (replace(node, attributes={**rest, name: x}) for x in others)


def _nearby(value: Any, usual: Sequence[Any]) -> list[Any]:
    if usual:
        return [x for x in map(as_stored, usual) if x != value][:2]
    return [value - 1, value + 1] if isinstance(value, int) else []


def are_alike(results: Sequence[Value], others: Sequence[Value]) -> bool:
    a, b = ([x for value in some for x in tensors_in(value)] for some in (results, others))
    return len(a) == len(b) and all(map(_alike, a, b))


def _alike(a: Tensor, b: Tensor) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if not dtypes.is_float(a.dtype):
        return bool(np.array_equal(a.array, b.array))
    x, y = a.array.astype(np.float64), b.array.astype(np.float64)
    with np.errstate(all="ignore"):
        return not (abs(x - y) > 1e-4 * abs(x)).any() and (np.isnan(x) == np.isnan(y)).all()
