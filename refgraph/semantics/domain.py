"""A domain: a set of operators that share a name space and a series of opsets."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from refgraph.semantics.operator import Family, Operator
from refgraph.semantics.rules import KNOWN_OPERATOR


@dataclass(frozen=True, eq=False)
class Domain:
    name: str
    opsets: Mapping[int, int]
    """Each of its opsets, with the first standard opset that it is generated beside."""
    families: Sequence[Family]

    @cached_property
    def oldest(self) -> int:
        return min(self.opsets)

    @cached_property
    def newest(self) -> int:
        return max(self.opsets)

    @cached_property
    def operators(self) -> dict[str, dict[int, Operator]]:
        """For each name, the definition of each version."""
        table: dict[str, dict[int, Operator]] = {}
        for operator in (one for family in self.families for one in family.operators):
            assert operator.domain == self.name, f"{operator.name} is of another domain"
            versions = table.setdefault(operator.name, {})
            versions.update(dict.fromkeys(operator.versions, operator))
        return table

    @cached_property
    def recipes(self) -> dict[str, Callable[[Any], object]]:
        return {name: one for family in self.families for name, one in family.recipes.items()}

    def lookup(self, name: str, opset: int) -> Operator:
        """The definition in force at an opset. A newer one never stands in for an older one."""
        title = self.name or "ai.onnx"
        if name not in self.operators:
            where = f" of the domain {self.name!r}" if self.name else ""
            close = difflib.get_close_matches(name, self.operators, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            KNOWN_OPERATOR.fail(f"unknown operator {name!r}{where}{hint}")
        if not opset:
            KNOWN_OPERATOR.fail(f"the model imports no opset of {title}")
        if opset > self.newest:
            KNOWN_OPERATOR.fail(
                f"{name} may have changed in opset {opset} of {title}; the newest that this"
                f" refgraph knows is {self.newest}"
            )
        versions = self.operators[name]
        if opset < min(versions):
            KNOWN_OPERATOR.fail(f"{name} is defined from opset {min(versions)} on, not at {opset}")
        operator = versions[max(version for version in versions if version <= opset)]
        if operator.removed and opset >= operator.removed:
            KNOWN_OPERATOR.fail(f"{name} was withdrawn in opset {operator.removed}")
        return operator
