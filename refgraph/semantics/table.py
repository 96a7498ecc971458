"""The operator table: which definition a name means at an opset."""

import difflib
from functools import cache
from itertools import chain

from refgraph.ir.graphs import MICROSOFT_DOMAIN, ONNX_DOMAIN, OWN_DOMAIN, OWN_VERSION, Program
from refgraph.semantics.domains.onnx import FAMILIES
from refgraph.semantics.operator import Operator
from refgraph.semantics.rules import KNOWN_OPERATOR

OLDEST_OPSET = 7
NEWEST_OPSET = {ONNX_DOMAIN: 29, OWN_DOMAIN: OWN_VERSION, MICROSOFT_DOMAIN: 1}


def _by_version() -> dict[tuple[str, str], dict[int, Operator]]:
    table: dict[tuple[str, str], dict[int, Operator]] = {}
    for family in FAMILIES:
        for operator in family.operators:
            versions = table.setdefault((family.domain, operator.name), {})
            versions.update(dict.fromkeys(operator.versions, operator))
    return table


TABLE = _by_version()
"""For each domain and name, the definition of each version."""


@cache
def lookup(domain: str, name: str, opset: int) -> Operator:
    """The definition in force at an opset. A newer one never stands in for an older one."""
    if (domain, name) not in TABLE:
        KNOWN_OPERATOR.fail(_unknown(domain, name))
    if not opset:
        KNOWN_OPERATOR.fail(f"the model imports no opset of {domain or 'ai.onnx'}")
    if opset > NEWEST_OPSET[domain]:
        KNOWN_OPERATOR.fail(
            f"{name} may have changed in opset {opset} of {domain or 'ai.onnx'}; the newest that"
            f" this refgraph knows is {NEWEST_OPSET[domain]}"
        )
    versions = TABLE[domain, name]
    if opset < min(versions):
        KNOWN_OPERATOR.fail(f"{name} is defined from opset {min(versions)} on, not at {opset}")
    operator = versions[max(version for version in versions if version <= opset)]
    if operator.removed and opset >= operator.removed:
        KNOWN_OPERATOR.fail(f"{name} was withdrawn in opset {operator.removed}")
    return operator


def newest(name: str) -> tuple[Operator, int]:
    """What a name means inside an expansion, with its opset."""
    domain = OWN_DOMAIN if (OWN_DOMAIN, name) in TABLE else ONNX_DOMAIN
    return lookup(domain, name, NEWEST_OPSET[domain]), NEWEST_OPSET[domain]


def standard_opset(program: Program) -> int | None:
    """The opset for a standard node that a rewrite adds: the program's, or else a function's."""
    used = (node.opset for node in program.walk() if node.domain == ONNX_DOMAIN)
    opsets = chain([program.opsets.get(ONNX_DOMAIN, 0)], used)
    return next((opset for opset in opsets if 0 < opset <= NEWEST_OPSET[ONNX_DOMAIN]), None)


def _unknown(domain: str, name: str) -> str:
    if domain not in (ONNX_DOMAIN, OWN_DOMAIN):
        return f"unknown operator {name!r} of the domain {domain!r}"
    close = difflib.get_close_matches(name, [known for where, known in TABLE if where == domain], 1)
    return f"unknown operator {name!r}" + (f"; did you mean {close[0]}?" if close else "")
