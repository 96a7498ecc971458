"""Constraints, and the rules that every program keeps whatever its operators."""

from dataclasses import dataclass
from typing import NoReturn, TypeVar

from refgraph.errors import RefgraphError

E = TypeVar("E", bound=RefgraphError)


@dataclass(frozen=True, eq=False)
class Rule:
    """A constraint. An operator numbers it by listing it: the second of Gather's is `Gather.C2`."""

    text: str
    label: str = ""
    """Set only for the general rules below."""

    def require(self, holds: object, found: str) -> None:
        if not holds:
            self.fail(found)

    def fail(self, found: str) -> NoReturn:
        raise RuleViolation(self, found)


class RuleViolation(Exception):
    """A rule does not hold. The verifier reports it as a GraphError, a run as a RunError."""

    def __init__(self, rule: Rule, found: str) -> None:
        super().__init__(rule.text, found)
        self.rule, self.found, self.label = rule, found, rule.label

    def as_error(self, kind: type[E]) -> E:
        assert self.label, f"no operator lists the rule {self.rule.text!r}"
        return kind(f"{self.found} [{self.label}: {self.rule.text}]", self.label)


# spec/graphs.md
DEFINED_ONCE = Rule("A region defines each name once.", "G1")
DEFINED_BEFORE_USE = Rule("A name is defined before it is read, here or further out.", "G2")
KNOWN_OPERATOR = Rule("A node names an operator of its opset, or a function.", "G3")
ARITY = Rule("A node has the inputs and outputs that its operator takes.", "G4")
ATTRIBUTES = Rule("A node has its operator's required attributes, and no others.", "G5")
OPERAND_TYPES = Rule("Inputs and outputs have types that the operator's signature allows.", "G6")
REGION_ARITY = Rule("A region has the inputs and outputs that its node needs.", "G7")
DECLARED_TYPES = Rule("An output has the kind and dtype that is declared for it.", "G8")
TYPED_INPUTS = Rule("Each input of the main graph declares a type that its default has.", "G9")

# spec/calls.md
CALL_FITS = Rule("A call has at most its function's inputs, outputs and attributes.", "F1")
NO_RECURSION = Rule("No function calls itself, directly or through others.", "F2")
CLOSED_REGIONS = Rule("A region that a call gives as an attribute reads no outer name.", "F4")

# spec/chains.md
ORDERED_EFFECTS = Rule("Chains order two effects on one buffer if either writes.", "E1")
NO_ALIASING = Rule("A buffer that is written goes by one name.", "E2")
THREADED_CHAINS = Rule("A node that touches an outer buffer takes a chain and gives one.", "E3")
BUFFERS_STAY = Rule("A buffer is never an output, and a main graph passes no chain.", "E4")
