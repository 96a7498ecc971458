"""The table of domains: which definition a name means at an opset."""

from collections.abc import Mapping
from functools import cache
from itertools import chain

from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains import aten, microsoft, onnx, onnx_ml, onnx_preview, refgraph
from refgraph.semantics.domains.microsoft import unofficial_norms
from refgraph.semantics.operator import Operator
from refgraph.semantics.rules import KNOWN_OPERATOR
from refgraph.semantics.signature import Slot

STANDARD = onnx.DOMAIN
DOMAINS = {
    domain.name: domain
    for domain in (
        STANDARD,
        refgraph.DOMAIN,
        onnx_ml.DOMAIN,
        onnx_preview.DOMAIN,
        onnx_preview.TRAINING,
        microsoft.DOMAIN,
        aten.DOMAIN,
    )
}

UNOFFICIAL = Domain(ONNX_DOMAIN, STANDARD.opsets, (unofficial_norms.family,))
"""What a runtime writes into the standard domain. These are read, but never generated or fused."""

FAMILIES = [family for domain in (*DOMAINS.values(), UNOFFICIAL) for family in domain.families]


def definitions(domain: str, name: str) -> Mapping[int, Operator]:
    """The definition of each version of an operator. An unknown one has none."""
    return DOMAINS[domain].operators.get(name, {}) if domain in DOMAINS else {}


def readings(domain: str, name: str) -> Mapping[int, Operator]:
    """As `definitions`, followed by the unofficial ones that an existing node may mean."""
    unofficial = UNOFFICIAL.operators.get(name, {}) if domain == ONNX_DOMAIN else {}
    return {**definitions(domain, name), **unofficial}


@cache
def lookup(domain: str, name: str, opset: int) -> Operator:
    if domain not in DOMAINS:
        KNOWN_OPERATOR.fail(f"unknown operator {name!r} of the domain {domain!r}")
    return DOMAINS[domain].lookup(name, opset)


def resolve(domain: str, name: str, opset: int) -> Operator:
    """What an existing node means. That may be an operator which ONNX lacks at this opset."""
    if domain == ONNX_DOMAIN and name in UNOFFICIAL.operators:
        official = definitions(domain, name)
        if not official or opset < min(official):
            return UNOFFICIAL.lookup(name, opset)
    return lookup(domain, name, opset)


def input_slot(node: Node, position: int) -> Slot | None:
    """None for a call, an unknown operator and the further operands of a variadic one."""
    versions = readings(node.domain, node.op)
    version = max((one for one in versions if one <= (node.opset or one)), default=None)
    inputs = () if version is None else versions[version].signature.inputs
    return inputs[position] if position < len(inputs) else None


def is_setting(node: Node, position: int) -> bool:
    slot = input_slot(node, position)
    return slot is not None and slot.setting


def is_learnt(node: Node, attribute: str) -> bool:
    return any(attribute in one.learnt for one in definitions(node.domain, node.op).values())


def split(qualified: str) -> tuple[str, str]:
    """The domain and the name in `com.microsoft.Gelu`. A bare name is a standard operator's."""
    domain = qualified
    while domain := domain.rpartition(".")[0]:
        if domain in DOMAINS:
            return domain, qualified[len(domain) + 1 :]
    return ONNX_DOMAIN, qualified


@cache
def newest(qualified: str) -> tuple[Operator, int]:
    """What a qualified name means inside an expansion, with its opset."""
    domain, name = split(qualified)
    return lookup(domain, name, DOMAINS[domain].newest), DOMAINS[domain].newest


def standard_opset(program: Program) -> int | None:
    """The opset for a standard node that a rewrite adds: the program's, or else a function's."""
    used = (node.opset for node in program.walk() if node.domain == ONNX_DOMAIN)
    opsets = chain([program.opsets.get(ONNX_DOMAIN, 0)], used)
    return next((opset for opset in opsets if 0 < opset <= STANDARD.newest), None)
