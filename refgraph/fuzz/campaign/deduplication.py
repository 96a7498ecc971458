"""Telling faults apart. Two cases have one cause if the same is left of them once reduced."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from refgraph.check.case import Case
from refgraph.check.counterexample import Counterexample, Symptom
from refgraph.check.reduce import data_operands, reuses_names, tensors_of
from refgraph.fuzz.campaign.traits import Trait, TraitKind
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor


class Remains(Enum):
    """What a reduced case may still need, besides its operators.

    The values, like `Cause.key`, are part of a campaign's format 1. They are not messages.
    """

    EFFECTS = "buffers or devices"
    CALL = "a call"
    REUSED_NAME = "a name that two regions define"
    DEFAULT = "an input with a default"
    NO_NODES = "a graph of no nodes"
    EMPTY = "with an empty tensor"
    NOT_FINITE = "with a NaN or an infinity"


_FEATURES = {
    Remains.EFFECTS: ("buffers", "devices"),
    Remains.CALL: ("calls",),
    Remains.REUSED_NAME: ("reused_names",),
    Remains.DEFAULT: ("defaults",),
    Remains.NO_NODES: (),
}


@dataclass(frozen=True)
class Cause:
    symptom: Symptom
    operators: tuple[str, ...] = ()
    dtypes: str | None = None
    """The family that ordinary float32 could not replace."""
    remains: Remains | None = None
    needs: tuple[Trait, ...] = field(default=(), compare=False)
    """What the generator would have to leave out to avoid it; nothing if that would cost much."""

    @property
    def key(self) -> str:
        """What a campaign stores its finding and its hits under."""
        if self.symptom.tells_its_cause and self.remains is not Remains.REUSED_NAME:
            return self.symptom.key
        nodes = ", ".join(self.operators) + (f" on {self.dtypes}" if self.dtypes else "")
        left = ", ".join(filter(None, [nodes, self.remains and self.remains.value]))
        return f"{self.symptom.key.partition(':')[0]}: {left}"


def cause_of(example: Counterexample) -> Cause:
    """For a counterexample from which all that the fault does not need has been taken."""
    case = example.case
    if remains := _structure(case):
        needs = tuple(Trait(TraitKind.FEATURE, name) for name in _FEATURES[remains])
        return Cause(example.symptom, remains=remains, needs=needs)
    nodes = [node for node in case.computing if node.op != "Identity"] or case.program.main.nodes
    trait, family = Trait(TraitKind.OPERATOR, nodes[0].qualified_op), None
    if not any(node.regions for node in nodes):
        tensors = tensors_of(case)
        first = next((tensors[name] for name in data_operands(case)), None)
        if first is not None and first.dtype != dtypes.FLOAT32:
            family = _family(first.dtype)
            trait = Trait(TraitKind.PAIR, nodes[0].qualified_op, dtypes.name_of(first.dtype))
        if any(isinstance(x, Tensor) and x.size == 0 for x in case.main.types.values()):
            remains = Remains.EMPTY
        elif any(dtypes.is_float(x.dtype) and not np.isfinite(x).all() for x in tensors.values()):
            remains = Remains.NOT_FINITE
    operators = tuple(sorted({_label(node) for node in nodes}))
    return Cause(example.symptom, operators, family, remains, (trait,) if len(nodes) == 1 else ())


def _structure(case: Case) -> Remains | None:
    """Whatever nodes are left beside one of these are only there to show the fault."""
    main = case.program.main
    if not case.is_lowered:
        return Remains.EFFECTS
    if case.program.functions:
        return Remains.CALL
    if reuses_names(main):
        return Remains.REUSED_NAME
    if any(port.name in main.constants for port in main.inputs):
        return Remains.DEFAULT
    return None if main.nodes else Remains.NO_NODES


def _label(node: Node) -> str:
    if node.op != "Loop":
        return node.op
    absent = [name for name, x in zip(("count", "condition"), node.inputs, strict=False) if not x]
    return " without a ".join(["Loop", *absent])


def _family(dtype: dtypes.DType) -> str:
    if dtypes.is_integer(dtype):
        return "integers"
    narrow = dtypes.is_float(dtype) and dtype.itemsize < 4
    return "narrow floats" if narrow else dtypes.name_of(dtype)
