"""Moving a program to a later opset of the standard domain.

Most operators keep one definition through many versions. For one that changed, either its
attributes became inputs, or it only gained something, or it has a converter here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refgraph.errors import GraphError, InputError, RefgraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import map_regions, with_distinct_names
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Tensor
from refgraph.passes.inliner import inline_calls
from refgraph.passes.type_analysis import TypeAnalysis
from refgraph.semantics import table
from refgraph.semantics.operator import Operator
from refgraph.semantics.verify import fed_type, verify

_RENAMED = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"
_EXTENDED = """Mod Sum Mean Pow Max Min BitShift Squeeze Unsqueeze Slice ScatterND ScatterElements
    TopK Gemm ConvTranspose QuantizeLinear DequantizeLinear MeanVarianceNormalization
    OptionalHasElement OptionalGetElement MaxPool AveragePool"""
_COMPATIBLE = {*_EXTENDED.split(), *(f"Reduce{kind}" for kind in _REDUCTIONS.split())}
"""A node of an older version means the same in the newer, once its attributes have moved."""


def upgrade_opset(program: Program, opset: int) -> Program:
    """The same program at a later opset. Refuses a node that it cannot say there."""
    current, newest = program.opsets.get(ONNX_DOMAIN, opset), table.NEWEST_OPSET[ONNX_DOMAIN]
    if not current <= opset <= newest:
        raise InputError(f"cannot go from opset {current} to {opset}; choose {current} to {newest}")
    if opset == current:
        return program
    # A function is generic, but converting a node can take its types and its attributes' values.
    inner = (node for function in program.functions.values() for node in function.body.walk())
    if any(_changes(node, program, opset) for node in inner):
        program = inline_calls(program)
    main = with_distinct_names(program.main)
    upgrader = _Upgrader(program, opset, TypeAnalysis(program), Names.beside(main))
    for port in main.inputs:
        upgrader.analysis.note(port.name, port.type and fed_type(port.type))
    generic = replace(upgrader, analysis=TypeAnalysis(program))
    result = replace(
        program,
        main=upgrader.region(main),
        functions={
            k: replace(f, body=generic.region(f.body)) for k, f in program.functions.items()
        },
        opsets={**program.opsets, ONNX_DOMAIN: opset},
        # Without one, a file gets the IR version that its opset needs.
        header={key: value for key, value in program.header.items() if key != "ir_version"},
    )
    try:
        verify(result)
    except RefgraphError as error:
        raise error.at(f"at opset {opset}") from None
    return result


def _definition(op: str, opset: int) -> Operator | None:
    versions = table.TABLE.get((ONNX_DOMAIN, op), {})
    found = versions.get(max((version for version in versions if version <= opset), default=0))
    return None if found and found.removed and opset >= found.removed else found


def _changes(node: Node, program: Program, opset: int) -> bool:
    standard = node.domain == ONNX_DOMAIN and node.callee not in program.functions
    return standard and _definition(node.op, node.opset) is not _definition(node.op, opset)


@dataclass(frozen=True)
class _Upgrader:
    program: Program
    opset: int
    analysis: TypeAnalysis
    names: Names

    def region(self, region: Region) -> Region:
        defaults = {port.name for port in region.inputs}
        for name in region.constants.keys() - defaults:
            self.analysis.note(name, Tensor.of(region.constants[name]))
        constants, nodes = dict(region.constants), list[Node]()
        for node in region.nodes:
            self.analysis.learn(node)
            step = self.analysis.step(node)
            if step and _changes(node, self.program, self.opset):
                nodes += _Conversion(self, node, step.attributes, constants).run()
            else:
                opset = node.opset if node.domain else self.opset
                nodes.append(replace(map_regions(node, self.region), opset=opset))
        return replace(region, nodes=tuple(nodes), constants=constants)


@dataclass
class _Conversion:
    """One node on its way. A converter edits `inputs` and `attributes`, and may add nodes."""

    upgrader: _Upgrader
    old: Node
    settings: Mapping[str, Any]
    """The old attributes, with their defaults."""
    constants: dict[str, Array]
    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.opset, self.op = self.upgrader.opset, self.old.op
        self.inputs, self.outputs = list(self.old.inputs), list(self.old.outputs)
        self.attributes = dict(self.old.attributes)

    def run(self) -> list[Node]:
        if _definition(self.op, self.opset) is None:
            self.op = _RENAMED[self.op]
        if self.op in _CONVERTERS:
            _CONVERTERS[self.op](self)
        else:
            self.need(self.op in _COMPATIBLE, "its meaning has changed")
        signature = table.lookup(ONNX_DOMAIN, self.op, self.opset).signature
        for position, slot in enumerate(signature.inputs):
            if (value := self.attributes.pop(slot.name, None)) is not None:
                contents = [value] if slot.name == "k" else value
                self.set_input(position, np.array(contents, np.int64))
        ports = {"inputs": tuple(self.inputs), "outputs": tuple(self.outputs)}
        node = replace(self.old, op=self.op, attributes=self.attributes, opset=self.opset, **ports)  # type: ignore[arg-type]
        return [*self.before, node, *self.after]

    def need(self, holds: object, reason: str) -> None:
        if not holds:
            raise GraphError(f"cannot bring {self.old} to opset {self.opset}: {reason}")

    def crosses(self, version: int) -> bool:
        return self.old.opset < version <= self.opset

    def operand(self) -> Tensor:
        found = self.upgrader.analysis.types.get(self.old.inputs[0])
        self.need(isinstance(found, Tensor), "the type of its input is not known")
        assert isinstance(found, Tensor)
        return found

    def fresh(self, hint: str) -> str:
        return self.upgrader.names.fresh(f"{self.old.outputs[0]}/{hint}")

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


def _rows(c: _Conversion) -> None:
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


def _clip(c: _Conversion) -> None:
    for position, name in ((1, "min"), (2, "max")):
        c.attributes.pop(name, None)
        with np.errstate(over="ignore"):
            c.set_input(position, np.array(c.settings[name]).astype(c.operand().dtype))


def _pad(c: _Conversion) -> None:
    if "value" in c.attributes:
        c.set_input(2, np.array(c.attributes.pop("value")).astype(c.operand().dtype))


def _dropout(c: _Conversion) -> None:
    """It could not train, so its ratio never mattered."""
    if c.crosses(12):
        c.attributes.pop("ratio", None)
    if c.crosses(10) and any(c.outputs[1:]):
        c.outputs[1], to = c.fresh("mask"), dtypes.TABLE[c.operand().dtype].code
        c.after.append(Node("Cast", (c.outputs[1],), c.old.outputs[1:], {"to": to}, opset=c.opset))


def _split(c: _Conversion) -> None:
    if c.attributes.get("split") == ():
        del c.attributes["split"]
    if c.crosses(18) and "split" not in c.attributes and not any(c.inputs[1:]):
        c.attributes["num_outputs"] = len(c.outputs)


def _one_hot(c: _Conversion) -> None:
    """A negative index was out of range, and now counts from the back."""
    index = c.emit("Cast", c.inputs[0], to=dtypes.TABLE[dtypes.INT64].code)
    negative = c.emit("Less", index, c.constant(np.array(0, np.int64)))
    c.inputs[0] = c.emit("Where", negative, c.constant(np.array(2**62, np.int64)), index)


def _batch_normalization(c: _Conversion) -> None:
    c.need(c.attributes.pop("spatial", 1), "it is not spatial")
    if c.crosses(14):
        c.need(not any(c.outputs[1:]), "it is training")
        del c.outputs[1:]


def _group_normalization(c: _Conversion) -> None:
    """The scale and the bias had an entry for each group, and now have one for each channel."""
    shape, groups = c.operand().shape, c.settings["num_groups"]
    channels = shape[1] if shape else None
    c.need(isinstance(channels, int), "the number of channels is not known")
    assert isinstance(channels, int)
    owners = c.constant(np.repeat(np.arange(groups, dtype=np.int64), channels // groups))
    c.inputs[1:] = [c.emit("Gather", name, owners) for name in c.inputs[1:]]


def _resize(c: _Conversion) -> None:
    if c.old.opset < 11:
        if "scales" in c.attributes:
            c.set_input(1, np.array(c.attributes.pop("scales"), np.float32))
        if c.opset >= 11:
            if c.old.op == "Resize" and c.settings["mode"] == "nearest":
                scales = c.upgrader.analysis.data(c.inputs[1])
                c.need(scales is not None and scales.min() >= 1, "it may shrink an axis")
            c.inputs.insert(1, c.constant(np.zeros(0, np.float32)) if c.opset < 13 else "")
            c.attributes |= {
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            }
    elif c.crosses(13) and any(c.inputs[3:]):
        c.inputs[2] = ""  # beside `sizes` it had to be empty, and now has to be omitted


def _cast(c: _Conversion) -> None:
    to = c.upgrader.analysis.types.get(c.old.outputs[0])
    unsigned_zero = (dtypes.FLOAT8_E4M3FNUZ, dtypes.FLOAT8_E5M2FNUZ)
    changed = isinstance(to, Tensor) and to.dtype in unsigned_zero and c.settings.get("saturate")
    c.need(not changed, "an infinity would saturate, where it gives NaN")


def _grid_sample(c: _Conversion) -> None:
    c.attributes["mode"] = c.settings["mode"].removeprefix("bi")


def _roi_align(c: _Conversion) -> None:
    c.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _dft(c: _Conversion) -> None:
    c.attributes["axis"] = c.settings["axis"]


def _hamming_window(c: _Conversion) -> None:
    c.attributes |= {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


def _attention(c: _Conversion) -> None:
    """A mask with one column used to broadcast, and now counts as short."""
    if any(c.inputs[3:4]):
        mask = c.upgrader.analysis.types.get(c.inputs[3])
        columns = mask.shape[-1] if isinstance(mask, Tensor) and mask.shape else 1
        if not dims.differ(columns, 1):
            keys = [
                c.emit("Shape", x, start=-2, end=-1) for x in (c.inputs[1], *c.inputs[4:5]) if x
            ]
            count = c.emit("Add", *keys) if len(keys) > 1 else keys[0]
            c.inputs[3] = c.emit("Expand", c.inputs[3], count)


_CONVERTERS: dict[str, Callable[[_Conversion], None]] = {
    "Attention": _attention,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "DFT": _dft,
    "Dropout": _dropout,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_normalization,
    "HammingWindow": _hamming_window,
    "Hardmax": _rows,
    "LogSoftmax": _rows,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Softmax": _rows,
    "Split": _split,
    "Upsample": _resize,
}
