"""Options, worked out into what each opset, operator and operand may be."""

from collections.abc import Iterable
from functools import cache, lru_cache

from refgraph.fuzz.generator.options import (
    OPERATORS,
    Options,
    any_definition,
    own_opset,
    version_at,
)
from refgraph.fuzz.generator.usage import is_data
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.semantics import table, typesets
from refgraph.semantics.signature import Signature, Slot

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
            if is_control_flow(only):
                self.operators |= _FOR_BODIES
            if "Sequence" in only or "Optional" in only:
                self.operators |= _FOR_CONTAINERS
            self.features |= {"random"} if is_random(only) else set()
        elif "control_flow" not in self.features:
            self.operators -= {op for op in self.operators if is_control_flow(op)}
        if "random" not in self.features:
            self.operators -= {op for op in self.operators if is_random(op)}
        self.others = tuple(sorted(set(options.operators) - OPERATORS))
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
            legal = typesets.in_force(signature.types[slot.type], own_opset(op, opset))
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
    """`opset` is the standard one, as everywhere in the generator."""
    return table.lookup(*table.split(op), own_opset(op, opset)).signature


def is_control_flow(op: str) -> bool:
    return any_definition(op).has_regions


def is_random(op: str) -> bool:
    """Dropout is not: it only moves elements, unless it is told to train."""
    return any_definition(op).is_random and not any_definition(op).moves
