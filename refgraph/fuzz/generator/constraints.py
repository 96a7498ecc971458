"""Options, worked out into what each opset, operator and operand may be."""

from collections.abc import Iterable
from functools import cache, lru_cache

from refgraph.fuzz.generator.options import Options, version_at
from refgraph.fuzz.generator.usage import is_data
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.semantics import table, typesets
from refgraph.semantics.signature import Signature, Slot

CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)

_FOR_BODIES = frozenset({"Identity", "Add", "Sub", "Less"})
_FOR_CONTAINERS = frozenset(
    {"SequenceConstruct", "SequenceInsert", "SequenceAt", "SequenceLength"}
    | {"Optional", "OptionalHasElement", "OptionalGetElement"}
)


class Constraints:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.features, self.operators = set(options.features), set(options.operators)
        if len(self.operators) == 1:  # asking for one operator is asking for what it needs
            (only,) = self.operators
            if only in CONTROL_FLOW:
                self.operators |= _FOR_BODIES
            if "Sequence" in only or "Optional" in only:
                self.operators |= _FOR_CONTAINERS
            self.features |= {"random"} if only in RANDOM else set()
        elif "control_flow" not in self.features:
            self.operators -= set(CONTROL_FLOW)
        if "random" not in self.features:
            self.operators -= set(RANDOM)
        self.allows, self.dtypes = cache(self._allows), cache(self._dtypes)

    def _allows(self, op: str, opset: int) -> bool:
        if op not in self.operators or (version := version_at(op, opset)) is None:
            return False
        slots = (*signature_of(op, opset).inputs, *signature_of(op, opset).outputs)
        typed = all(self.dtypes(op, opset, slot) for slot in slots if not slot.optional)
        return typed and (op, version) not in self.options.excluded

    def _dtypes(self, op: str, opset: int, slot: Slot) -> tuple[DType, ...]:
        signature = signature_of(op, opset)
        if slot.type in signature.types:
            legal = typesets.in_force(signature.types[slot.type], opset)
        else:
            legal = typesets.of(slot.type) if slot.type else typesets.CLASSIC
        listed = [dtype for dtype in dtypes.TABLE if dtype in legal]
        if not is_data(signature, slot):
            return tuple(listed)
        return tuple(one for one in listed if self.allows_data(op, [dtypes.name_of(one)]))

    def allows_data(self, op: str, names: Iterable[str]) -> bool:
        options = self.options
        return all(name in options.dtypes and (op, name) not in options.excluded for name in names)


@lru_cache(maxsize=8)
def constraints_for(options: Options) -> Constraints:
    return Constraints(options)


def signature_of(op: str, opset: int) -> Signature:
    return table.lookup(ONNX_DOMAIN, op, opset).signature
