"""What the generator may put into a program."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from hypothesis.errors import InvalidArgument

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.graphs import OWN_DOMAIN
from refgraph.semantics import table
from refgraph.semantics.operator import Operator

FEATURES = frozenset(
    {
        "boundary_values",
        "buffers",
        "calls",
        "containers",
        "control_flow",
        "defaults",
        "devices",
        "fed_parameters",
        "motifs",
        "random",
        "reused_names",
        "symbolic_dims",
        "zero_dims",
    }
)
OPERATORS = frozenset(table.STANDARD.operators) - {"ImageDecoder"}  # its input is a file
DOMAINS = ("com.microsoft", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
"""The other domains that an ONNX model may use."""
DTYPES = frozenset(dtypes.BY_NAME)
OPSETS = frozenset(table.STANDARD.opsets)

_WITHDRAWN_BEFORE = {"GroupNormalization": 21}
"""ONNX's checker refuses the earlier version."""


class OptionError(InputError, InvalidArgument):
    """Options that name something unknown, or that leave nothing to generate."""


@dataclass(frozen=True)
class Options:
    """To leave something out, subtract it: `Options(operators=OPERATORS - {"Det"})`.

    With one operator, `max_steps=1` and `features=()`, the graph is one node of that operator.
    """

    max_steps: int = 10
    """A step adds one operator, motif, effect, call, branch or loop, with what feeds it."""
    features: Collection[str] = FEATURES
    operators: Collection[str] = OPERATORS
    """The only ones that appear. Another domain's are qualified; its name stands for them all."""
    dtypes: Collection[str] = DTYPES
    """For data. Indices, conditions and whatever else has one fixed dtype keep theirs."""
    opsets: Collection[int] = OPSETS
    excluded: Collection[tuple[str, str | int]] = frozenset()
    """Operators paired with a dtype or with one of their versions, as in `Uses.pairs`."""
    max_size: int = 2**15
    """The most elements in one tensor. Only a graph with long axes comes near it."""

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_size"):
            if not isinstance(number := getattr(self, name), int) or number < 1:
                raise OptionError(f"{name} is {number!r}, and must be at least 1")
        self._keep("features", self.features, FEATURES)
        others = {
            name: {f"{name}.{op}" for op in domain.operators}
            for name, domain in table.DOMAINS.items()
            if domain is not table.STANDARD and name != OWN_DOMAIN  # features bring our own
        }
        self._keep("operators", self.operators, OPERATORS.union(others, *others.values()))
        named = frozenset(op for name in self.operators for op in others.get(name, [name]))
        object.__setattr__(self, "operators", named)
        self._keep("dtypes", self.dtypes, DTYPES)
        self._keep("opsets", self.opsets, OPSETS)
        if not all(isinstance(x, tuple | list) and len(x) == 2 for x in self.excluded):
            raise OptionError('excluded must hold pairs, such as ("Add", "int8") or ("Pad", 11)')
        object.__setattr__(self, "excluded", frozenset(map(tuple, self.excluded)))

    def _keep(self, name: str, given: Any, known: frozenset[Any]) -> None:
        """Stores a checked copy that can be hashed."""
        if isinstance(given, str) or not isinstance(given, Collection):
            raise OptionError(f"{name} must be a collection, not {given!r}")
        if unknown := sorted(set(given) - known, key=str):
            choices = "refgraph.fuzz.OPERATORS" if name == "operators" else sorted(known)
            raise OptionError(f"unknown {name} {unknown}; choose from {choices}")
        if not given and known is not FEATURES:
            raise OptionError(f"{name} is empty, so there is nothing to generate")
        object.__setattr__(self, name, frozenset(given))


def versions(operator: str) -> list[int]:
    """One standard opset for each version of an operator: the first at which it is generated."""
    domain, name = table.split(operator)
    defined, firsts = table.DOMAINS[domain].operators[name], table.DOMAINS[domain].opsets
    live = (since for since, one in defined.items() if not one.removed or since < one.removed)
    oldest = _WITHDRAWN_BEFORE.get(operator, min(firsts.values()))
    return sorted({max(firsts.get(since, 0), oldest) for since in live})


@cache
def version_at(operator: str, opset: int) -> int | None:
    """The entry of `versions` that is in force at an opset, if the operator exists there."""
    removed = any_definition(operator).removed
    if removed and own_opset(operator, opset) >= removed:
        return None
    return max((since for since in versions(operator) if since <= opset), default=None)


@cache
def own_opset(operator: str, opset: int) -> int:
    """The opset of the operator's domain that goes with a standard one."""
    firsts = table.DOMAINS[table.split(operator)[0]].opsets
    return max((own for own, first in firsts.items() if first <= opset), default=0)


@cache
def any_definition(operator: str) -> Operator:
    """For a trait that all its versions share."""
    return next(iter(table.definitions(*table.split(operator)).values()))
