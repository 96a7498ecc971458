"""Telling faults apart. Two cases have one cause if the same is left of them once reduced."""

from typing import NamedTuple

import numpy as np

from refgraph.check.case import Case
from refgraph.check.counterexample import Counterexample
from refgraph.check.reduce.structure import reuses_names
from refgraph.check.reduce.values import data_operands, tensors_of
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor
from refgraph.onnx.portable import is_portable


class Cause(NamedTuple):
    text: str
    traits: tuple[str, ...] = ()
    """What the generator would have to leave out to avoid it; nothing if that would cost much."""


_REUSED = Cause("a name that two regions define", ("feature reused_names",))


def cause_of(evidence: Counterexample) -> Cause:
    """For evidence from which all that the fault does not need has been taken."""
    needs = _needs(evidence.case)
    if evidence.symptom.tells_its_cause and needs is not _REUSED:
        return Cause(evidence.symptom.key, needs.traits)
    symptom = evidence.symptom.key.split(":")[0]
    return Cause(f"{symptom}: {needs.text}", needs.traits)


def _needs(case: Case) -> Cause:
    main = case.program.main
    # Whatever nodes are left beside one of these are only there to show the fault.
    if not is_portable(case.program):
        return Cause("buffers or devices", ("feature buffers", "feature devices"))
    if case.program.functions:
        return Cause("a call", ("feature calls",))
    if reuses_names(main):
        return _REUSED
    if any(port.name in main.constants for port in main.inputs):
        return Cause("an input with a default", ("feature defaults",))
    nodes = [node for node in case.computing if node.op != "Identity"] or main.nodes
    if not nodes:
        return Cause("a graph of no nodes")
    text = ", ".join(sorted({_label(node) for node in nodes}))
    traits = (f"operator {nodes[0].op}",) if len(nodes) == 1 else ()
    if any(node.regions for node in nodes):
        return Cause(text, traits)
    tensors = tensors_of(case)
    first = next((tensors[name] for name in data_operands(case)), None)
    if first is not None and first.dtype != dtypes.FLOAT32:
        text += f" on {_family(first.dtype)}"
        traits = traits and (f"pair {nodes[0].op} {dtypes.name_of(first.dtype)}",)
    if any(isinstance(x, Tensor) and x.size == 0 for x in case.main.types.values()):
        text += ", with an empty tensor"
    elif any(dtypes.is_float(x.dtype) and not np.isfinite(x).all() for x in tensors.values()):
        text += ", with a NaN or an infinity"
    return Cause(text, traits)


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
