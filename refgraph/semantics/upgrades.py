"""How a node of an old definition is written for a later one. A definition names its `upgrade`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refgraph.errors import GraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.ir.names import Names
from refgraph.ir.values import Tensor, Value


@dataclass
class Conversion:
    """One node on its way to `opset`. An upgrade edits `op`, `inputs` and `attributes`, and may add
    nodes. Afterwards, each attribute that has the name of an input becomes that input."""

    old: Node
    opset: int
    settings: Mapping[str, Any]
    """The old attributes, with their defaults."""
    constants: dict[str, Array]
    names: Names
    types: Mapping[str, Value | None]
    data: Callable[[str], Array | None]

    def __post_init__(self) -> None:
        self.op, self.attributes = self.old.op, dict(self.old.attributes)
        self.inputs, self.outputs = list(self.old.inputs), list(self.old.outputs)
        self.before, self.after = list[Node](), list[Node]()

    def need(self, holds: object, reason: str) -> None:
        if not holds:
            raise GraphError(f"cannot bring {self.old} to opset {self.opset}: {reason}")

    def crosses(self, version: int) -> bool:
        return self.old.opset < version <= self.opset

    def operand(self) -> Tensor:
        found = self.types.get(self.old.inputs[0])
        self.need(isinstance(found, Tensor), "the type of its input is not known")
        assert isinstance(found, Tensor)
        return found

    def fresh(self, hint: str) -> str:
        return self.names.fresh(f"{self.old.outputs[0]}/{hint}")

    def constant(self, data: Array) -> str:
        name = self.fresh("constant")
        self.constants[name] = data
        return name

    def set_input(self, position: int, data: Array) -> None:
        self.inputs += [""] * (position + 1 - len(self.inputs))
        self.inputs[position] = self.constant(data)

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.before.append(Node(op, inputs, (self.fresh(op),), attributes, opset=self.opset))
        return self.before[-1].outputs[0]


def same_meaning(c: Conversion) -> None:
    """For an operator that only gained something, or whose attributes became inputs."""


def scatter(c: Conversion) -> None:
    c.op = "ScatterElements"


def rows(c: Conversion) -> None:
    """Before opset 13, a row of Softmax and its kin spans all the axes from `axis` on."""
    shape, axis = c.operand().shape, c.settings["axis"]
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        c.attributes["axis"] = axis
        return
    filled = shape is not None and all(dims.at_least(size, 1) for size in shape)
    c.need(filled or c.opset >= 14, "it takes Reshape's `allowzero`, of opset 14")
    target, flat = c.emit("Shape", c.inputs[0]), c.fresh("rows")
    keep = {} if filled else {"allowzero": 1}
    c.after.append(Node("Reshape", (flat, target), c.old.outputs, keep, opset=c.opset))
    c.inputs, c.outputs = [c.emit("Flatten", c.inputs[0], axis=axis)], [flat]
    c.attributes["axis"] = -1


def clip(c: Conversion) -> None:
    for position, name in ((1, "min"), (2, "max")):
        c.attributes.pop(name, None)
        with np.errstate(over="ignore"):
            c.set_input(position, np.array(c.settings[name]).astype(c.operand().dtype))


def pad(c: Conversion) -> None:
    if "value" in c.attributes:
        c.set_input(2, np.array(c.attributes.pop("value")).astype(c.operand().dtype))


def dropout(c: Conversion) -> None:
    """It could not train, so its ratio never mattered."""
    if c.crosses(12):
        c.attributes.pop("ratio", None)
    if c.crosses(10) and any(c.outputs[1:]):
        c.outputs[1], to = c.fresh("mask"), dtypes.TABLE[c.operand().dtype].code
        c.after.append(Node("Cast", (c.outputs[1],), c.old.outputs[1:], {"to": to}, opset=c.opset))


def split(c: Conversion) -> None:
    if c.attributes.get("split") == ():
        del c.attributes["split"]
    if c.crosses(18) and "split" not in c.attributes and not any(c.inputs[1:]):
        c.attributes["num_outputs"] = len(c.outputs)


def one_hot(c: Conversion) -> None:
    """A negative index was out of range, and now counts from the back."""
    index = c.emit("Cast", c.inputs[0], to=dtypes.TABLE[dtypes.INT64].code)
    negative = c.emit("Less", index, c.constant(np.array(0, np.int64)))
    c.inputs[0] = c.emit("Where", negative, c.constant(np.array(2**62, np.int64)), index)


def batch_normalization(c: Conversion) -> None:
    c.need(c.attributes.pop("spatial", 1), "it is not spatial")
    if c.crosses(14):
        c.need(not any(c.outputs[1:]), "it is training")
        del c.outputs[1:]


def group_normalization(c: Conversion) -> None:
    """The scale and the bias had an entry for each group, and now have one for each channel."""
    shape, groups = c.operand().shape, c.settings["num_groups"]
    channels = shape[1] if shape else None
    c.need(isinstance(channels, int), "the number of channels is not known")
    assert isinstance(channels, int)
    owners = c.constant(np.repeat(np.arange(groups, dtype=np.int64), channels // groups))
    c.inputs[1:] = [c.emit("Gather", name, owners) for name in c.inputs[1:]]


def resize(c: Conversion) -> None:
    if c.opset >= 10:
        c.op = "Resize"
    if c.old.opset < 11:
        if "scales" in c.attributes:
            c.set_input(1, np.array(c.attributes.pop("scales"), np.float32))
        if c.opset >= 11:
            if c.old.op == "Resize" and c.settings["mode"] == "nearest":
                scales = c.data(c.inputs[1])
                c.need(scales is not None and scales.min() >= 1, "it may shrink an axis")
            c.inputs.insert(1, c.constant(np.zeros(0, np.float32)) if c.opset < 13 else "")
            c.attributes |= {
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            }
    elif c.crosses(13) and any(c.inputs[3:]):
        c.inputs[2] = ""  # beside `sizes` it had to be empty, and now has to be omitted


def cast(c: Conversion) -> None:
    to = c.types.get(c.old.outputs[0])
    unsigned_zero = (dtypes.FLOAT8_E4M3FNUZ, dtypes.FLOAT8_E5M2FNUZ)
    changed = isinstance(to, Tensor) and to.dtype in unsigned_zero and c.settings.get("saturate")
    c.need(not changed, "an infinity would saturate, where it gives NaN")


def grid_sample(c: Conversion) -> None:
    c.attributes["mode"] = c.settings["mode"].removeprefix("bi")


def roi_align(c: Conversion) -> None:
    c.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def dft(c: Conversion) -> None:
    c.attributes["axis"] = c.settings["axis"]


def hamming_window(c: Conversion) -> None:
    c.attributes |= {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


def attention(c: Conversion) -> None:
    """A mask with one column used to broadcast, and now counts as short."""
    if any(c.inputs[3:4]):
        mask = c.types.get(c.inputs[3])
        columns = mask.shape[-1] if isinstance(mask, Tensor) and mask.shape else 1
        if not dims.differ(columns, 1):
            keys = [
                c.emit("Shape", x, start=-2, end=-1) for x in (c.inputs[1], *c.inputs[4:5]) if x
            ]
            count = c.emit("Add", *keys) if len(keys) > 1 else keys[0]
            c.inputs[3] = c.emit("Expand", c.inputs[3], count)
