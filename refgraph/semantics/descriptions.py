"""What an operator's docstring says of its inputs, its attributes and the shapes of its results.

Between its text and its examples, a docstring may have three lists:

    Takes:
        x [N, C, *sizes]: An input, with names for its sizes.
        low, high: Two parameters with one description.
        ...: As for Conv.
    Gives:
        [N, count]: A result, with its shape as a Python expression.
    Where:
        count = prod(sizes) + extra
        extra: A name that words define.

What a docstring leaves out comes from the operator that `...` names, then from the operator's
newest definition, then from the docstring of its module, and last from that of its package.
"""

import ast
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from refgraph.semantics import table
from refgraph.semantics.operator import Operator

KINDS = ("chain", "optional", "sequence")
"""These stand in place of the shape of a result that has none."""

_LIST = re.compile(r"^(Takes|Gives|Where):\n((?:    .*\n?)+)", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    """One line of a list. A result has no names, and `formula` or `text` may be empty."""

    names: tuple[str, ...]
    formula: str
    text: str


@dataclass(frozen=True)
class Description:
    text: str
    takes: dict[str, Entry]
    gives: list[Entry]
    where: dict[str, Entry]
    examples: str


@cache
def parse(docstring: str | None) -> Description:
    """What one docstring says by itself."""
    before, prompt, examples = inspect.cleandoc(docstring or "").partition(">>>")
    lines = {
        title: [" ".join(line.split()) for line in re.split(r"\n(?=    \S)", body.rstrip())]
        for title, body in _LIST.findall(before)
    }
    return Description(
        _LIST.sub("", before).strip(),
        _by_name(_entry(line, " [", "[") for line in lines.get("Takes", ())),
        [Entry((), *line.partition(": ")[::2]) for line in lines.get("Gives", ())],
        _by_name(_entry(line, " = ", "") for line in lines.get("Where", ())),
        prompt + examples,
    )


def _entry(line: str, separator: str, opening: str) -> Entry:
    head, _, text = line.partition(": ")
    names, found, formula = head.partition(separator)
    return Entry(tuple(names.split(", ")), opening + formula if found else "", text)


def _by_name(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {name: entry for entry in entries for name in entry.names}


def parameters(operator: Operator) -> list[str]:
    """The names of its inputs, and of the attributes that it has at its last version."""
    signature = operator.signature
    attributes = (x for x in signature.attributes if signature.has(x, operator.versions[-1]))
    return list(dict.fromkeys([*(slot.name for slot in signature.inputs), *attributes]))


def names_in(formula: str) -> list[str]:
    """The names that a formula reads, in order, apart from those of its own loops."""
    names = [x for x in ast.walk(ast.parse(formula)) if isinstance(x, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return [x.id for x in sorted(names, key=lambda x: x.col_offset) if x.id not in own]


def docstrings(operator: Operator) -> list[Description]:
    """Its own, and those that fill its gaps, in the order in which they count."""
    own = parse(operator.meaning.__doc__)
    found = [own]
    if like := own.takes.get("..."):
        found.append(describe(_named(like.text.removeprefix("As for ").rstrip("."), operator)))
    if (first := newest(operator)) is not operator:
        found.append(describe(first))
    module = operator.meaning.__module__
    return found + [parse(sys.modules[x].__doc__) for x in (module, module.rpartition(".")[0])]


def newest(operator: Operator) -> Operator:
    """The first definition of its name in its family, which the others are described against."""
    return _firsts().get(operator, operator)


@cache
def _firsts() -> dict[Operator, Operator]:
    firsts: dict[Operator, Operator] = {}
    for family in table.FAMILIES:
        by_name: dict[str, Operator] = {}
        firsts |= {one: by_name.setdefault(one.name, one) for one in family.operators}
    return firsts


def _named(name: str, citing: Operator) -> Operator:
    """The standard operator of that name, or else that of the domain that cites it."""
    own = name.removeprefix(f"{citing.domain}.")
    versions = table.definitions("", name) or table.definitions(citing.domain, own)
    if not versions:
        raise ValueError(f"{citing.name} is described as for {name}, which is no operator")
    return newest(versions[max(versions)])


@cache
def describe(operator: Operator) -> Description:
    """With the gaps filled, and with just the entries that concern this definition."""
    own, *others = layers = docstrings(operator)
    known = ChainMap(*(one.takes for one in layers))
    takes = {name: known[name] for name in parameters(operator) if name in known}
    gives = own.gives or next((one.gives for one in others if one.gives), [])
    if not own.gives and not operator.signature.outputs[-1].variadic:
        gives = gives[: len(operator.signature.outputs)]

    # A size that a required input names needs no other definition.
    required = {slot.name for slot in operator.signature.inputs if not slot.optional}
    named = {x for name in required & takes.keys() for x in _sizes_named(takes[name])}
    defined = ChainMap(*(one.where for one in layers))
    where: dict[str, Entry] = {}
    formulas = [one.formula for one in (*gives, *takes.values()) if one.formula not in KINDS]
    for formula in formulas:  # it grows
        for name in names_in(formula):
            if name in defined and name not in (*where, *named, *takes):
                where[name] = defined[name]
                formulas.append(defined[name].formula)
    return Description(own.text, takes, gives, where, own.examples)


def _sizes_named(entry: Entry) -> list[str]:
    return re.findall(r"(?:\[|, )\*?(\w+)(?=,|\])", entry.formula)
