"""Which operands say what a node does, as a shape or an axis does, and are not data."""

from refgraph.ir.graphs import Node
from refgraph.semantics import table

SETTINGS = frozenset(
    """axes axis block_shape depth dft_length ends frame_length frame_step image_shape num_mel_bins
    output_shape pads position repeats roi scales shape size sizes split starts steps training_mode
    trips""".split()  # noqa: SIM905
)
"""By the operand's name in its operator's signature."""

_SETTINGS_OF = {"TopK": {"k"}, "Trilu": {"k"}, "Range": {"start", "limit", "delta"}}


def operand_name(node: Node, position: int) -> str:
    """Empty for a call, an unknown operator and the further operands of a variadic one."""
    versions = table.TABLE.get((node.domain, node.op), {})
    version = max((one for one in versions if one <= (node.opset or one)), default=None)
    inputs = () if version is None else versions[version].signature.inputs
    return inputs[position].name if position < len(inputs) else ""


def is_setting(node: Node, position: int) -> bool:
    name = operand_name(node, position)
    if node.domain:  # MatMulNBits has `scales` too, and they are weights
        return False
    return name in SETTINGS or name in _SETTINGS_OF.get(node.op, ())
