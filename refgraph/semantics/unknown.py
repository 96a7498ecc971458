"""Operators that have no definition here: a custom one, or one that is a runtime's own."""

from collections import Counter
from collections.abc import Iterable, Sequence

from refgraph.errors import GraphError, RunError
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, Node
from refgraph.ir.values import Value
from refgraph.semantics import table
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import KNOWN_OPERATOR


def is_foreign(node: Node) -> bool:
    """For a node that is no call. In a domain that we define whole, an unknown name is a mistake,
    and so is a domain that the model does not import."""
    is_whole = node.domain in table.DOMAINS and node.domain.startswith(("ai.onnx", OWN_DOMAIN))
    if node.domain == ONNX_DOMAIN or is_whole:
        return False
    return bool(node.opset) and not table.definitions(node.domain, node.op)


def listed(nodes: Iterable[Node]) -> str:
    counts = Counter((node.domain, node.op) for node in nodes)
    names = (
        f"{name!r} of the domain {domain!r}" + f" ({count} nodes)" * (count > 1)
        for (domain, name), count in counts.items()
    )
    return f"unknown operator{'s' * (len(counts) > 1)} {', '.join(names)}"


class UnknownOperators(GraphError):
    """A graph that may well be valid, and that the reference cannot run."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        rule = KNOWN_OPERATOR
        super().__init__(f"{listed(nodes)} [{rule.label}: {rule.text}]", rule.label)
        self.operators = list(dict.fromkeys(node.qualified_op for node in nodes))


_family = Family("Opaque", OWN_DOMAIN)


@_family.structural("Opaque", (1,), "any? -> any...")
def opaque(*operands: Value | None) -> list[Value]:
    """Stands for an unknown operator, so that the rest of a graph can be linked."""
    raise RunError("its operator is unknown")


(OPAQUE,) = _family.operators
"""Not in the table: no node names it."""
