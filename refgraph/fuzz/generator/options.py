"""What the generator may put into a program."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from hypothesis.errors import InvalidArgument

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.semantics import table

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
OPERATORS = frozenset(name for domain, name in table.TABLE if domain == ONNX_DOMAIN) - {
    "ImageDecoder"  # its input is a file
}
DTYPES = frozenset(dtypes.BY_NAME)
OPSETS = frozenset(range(table.OLDEST_OPSET, table.NEWEST_OPSET[ONNX_DOMAIN] + 1))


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
    """The only standard operators that appear."""
    dtypes: Collection[str] = DTYPES
    """For data. Indices, conditions and whatever else has one fixed dtype keep theirs."""
    opsets: Collection[int] = OPSETS
    excluded: Collection[tuple[str, str | int]] = frozenset()
    """Operators paired with a dtype or with one of their versions, as in `Uses.pairs`."""
    max_size: int = 2048
    """The most elements in one tensor."""

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_size"):
            if not isinstance(number := getattr(self, name), int) or number < 1:
                raise OptionError(f"{name} is {number!r}, and must be at least 1")
        self._keep("features", self.features, FEATURES)
        self._keep("operators", self.operators, OPERATORS)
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
            choices = "refgraph.fuzz.OPERATORS" if known is OPERATORS else sorted(known)
            raise OptionError(f"unknown {name} {unknown}; choose from {choices}")
        if not given and known is not FEATURES:
            raise OptionError(f"{name} is empty, so there is nothing to generate")
        object.__setattr__(self, name, frozenset(given))


def versions(operator: str) -> list[int]:
    """One opset for each version of a standard operator: the first that is generated."""
    defined = table.TABLE[ONNX_DOMAIN, operator]
    live = (since for since, one in defined.items() if not one.removed or since < one.removed)
    oldest = _WITHDRAWN_BEFORE.get(operator, table.OLDEST_OPSET)
    return sorted({max(since, oldest) for since in live})


@cache
def version_at(operator: str, opset: int) -> int | None:
    """The entry of `versions` that is in force at an opset, if the operator exists there."""
    removed = next(iter(table.TABLE[ONNX_DOMAIN, operator].values())).removed
    if removed and opset >= removed:
        return None
    return max((since for since in versions(operator) if since <= opset), default=None)
