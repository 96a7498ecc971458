"""The sets of patterns. Within a set, the first pattern that applies at a node wins."""

import difflib
import re
from collections.abc import Sequence
from types import ModuleType

from refgraph.errors import InputError
from refgraph.passes.patterns import (
    attention,
    experimental,
    layers,
    layout,
    matrices,
    no_ops,
    onnxruntime,
)
from refgraph.passes.rewrite import Pattern


def patterns_in(*modules: ModuleType) -> tuple[Pattern, ...]:
    """In the order in which they are defined."""
    return tuple(x for module in modules for x in vars(module).values() if isinstance(x, Pattern))


SETS = {
    "default": patterns_in(no_ops, layout, layers, attention, matrices),
    "onnxruntime": patterns_in(onnxruntime),
    "experimental": patterns_in(experimental),
}
_BY_NAME = {one.name: (one,) for members in SETS.values() for one in members} | SETS
_BY_NAME["FunctionAttention"] = _BY_NAME["Attention"]  # xbuilder's name for it


def select_patterns(choice: str | Pattern | Sequence[str | Pattern] | None) -> list[Pattern]:
    """The patterns that a choice such as `default+onnxruntime-Gelu` stands for."""
    if isinstance(choice, Pattern):
        return [choice]
    if isinstance(choice, list | tuple):
        return list(dict.fromkeys(one for part in choice for one in select_patterns(part)))
    if choice is not None and not isinstance(choice, str):
        raise InputError(f"patterns are chosen by name or as Pattern objects, not as {choice!r}")
    chosen: list[Pattern] = []
    for sign, name in re.findall(r"([-+,]?)\s*([^-+,\s]+)", choice or ""):
        named = _named(name)
        chosen = [x for x in chosen if x not in named] if sign == "-" else [*chosen, *named]
    return list(dict.fromkeys(chosen))


def _named(name: str) -> tuple[Pattern, ...]:
    if name.lower() == "none":
        return ()
    if found := _BY_NAME.get(name.removesuffix("Pattern")):
        return found
    close = difflib.get_close_matches(name, _BY_NAME, 1)
    hint = f"did you mean {close[0]}?" if close else f"the sets are {', '.join(SETS)}"
    raise InputError(f"there is no pattern or set {name!r}; {hint}")
