"""The sets of patterns. Within a set, the first pattern that applies at a node wins."""

import difflib
import re
from collections.abc import Sequence
from types import ModuleType

from refgraph.errors import InputError
from refgraph.passes.patterns import (
    attention,
    elementwise,
    experimental,
    layers,
    layout,
    matrices,
    no_ops,
    onnxruntime,
    rotary,
    sizes,
    slices,
    xbuilder,
)
from refgraph.passes.rewrite import Pattern


def patterns_in(*modules: ModuleType) -> tuple[Pattern, ...]:
    """In the order in which they are defined."""
    return tuple(x for module in modules for x in vars(module).values() if isinstance(x, Pattern))


SETS = {
    "default": patterns_in(
        no_ops, layout, sizes, slices, layers, rotary, attention, matrices, elementwise
    ),
    "onnxruntime": patterns_in(onnxruntime),
    "experimental": patterns_in(experimental),
}
_BY_NAME = {one.name: (one,) for members in SETS.values() for one in members} | SETS
_BY_NAME |= {theirs: _BY_NAME[ours] for theirs, ours in xbuilder.COVERED.items()}


def __getattr__(name: str) -> Pattern:
    """Each pattern under xbuilder's name for its class, such as `RotaryEmbeddingPattern`."""
    title = name.removesuffix("Pattern")
    if title == name or title in SETS or title not in _BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _BY_NAME[title][0]


def select_patterns(choice: str | Pattern | Sequence[str | Pattern] | None) -> list[Pattern]:
    """The patterns that a choice such as `default+onnxruntime-Gelu` stands for."""
    if isinstance(choice, Pattern):
        return [choice]
    if isinstance(choice, list | tuple):
        return _distinct([one for part in choice for one in select_patterns(part)])
    if choice is not None and not isinstance(choice, str):
        raise InputError(f"patterns are chosen by name or as Pattern objects, not as {choice!r}")
    chosen: list[Pattern] = []
    for sign, name in re.findall(r"([-+,]?)\s*([^-+,\s]+)", choice or ""):
        if reason := xbuilder.LEFT_OUT.get(name.removesuffix("Pattern")):
            if sign == "-":
                continue
            raise InputError(f"there is no rule for xbuilder's {name}: {reason}")
        named = _named(name)
        chosen = [x for x in chosen if x not in named] if sign == "-" else [*chosen, *named]
    return _distinct(chosen)


def _distinct(patterns: list[Pattern]) -> list[Pattern]:
    """A pattern that is chosen twice has its first place, and its highest verbosity."""
    found: dict[object, Pattern] = {}
    for one in patterns:
        key = one.form, one.replace
        found[key] = max(found.get(key, one), one, key=lambda x: x.verbose)
    return list(found.values())


def _named(name: str) -> tuple[Pattern, ...]:
    if name.lower() == "none":
        return ()
    if found := _BY_NAME.get(name.removesuffix("Pattern")):
        return found
    close = difflib.get_close_matches(name, _BY_NAME, 1)
    hint = f"did you mean {close[0]}?" if close else f"the sets are {', '.join(SETS)}"
    raise InputError(f"there is no pattern or set {name!r}; {hint}")
