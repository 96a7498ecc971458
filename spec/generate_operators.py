"""Writes `spec/operators/` from the definitions: `make spec`."""

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path

from refgraph.ir import dtypes
from refgraph.semantics import table, typesets
from refgraph.semantics.operator import Family, Form, Operator
from refgraph.semantics.signature import Slot

FOLDER = Path(__file__).with_name("operators")
FAMILIES = table.FAMILIES
LABELS = FOLDER / "labels.txt"
"""Every label that a constraint has ever had, with its text."""
NOTICE = "<!-- Generated from the definitions by spec/generate_operators.py. -->"

_INDEX = """\
# Operators

Each entry is generated from the operator's one definition.

- A *signature* gives each input and output a dtype or a type variable. `?` marks an optional one,
  and `...` one that repeats.
- *Constraints* are numbered. An error names the one that was broken.
- The *allowance* is the size of a float result's error, in units of its dtype's roundoff;
  [Accuracy](../accuracy.md) says how it is used.
- *Left open* lists the questions that have several legal answers.
- Versions that differ from the newest have their own subheading, which says only what differs.
"""


def pages() -> dict[str, str]:
    """The text of each file, by name."""
    rows = [
        f"| [{family.title}]({_file(family)}) | "
        + ", ".join(f"[{name}]({_file(family)}#{_anchor(name)})" for name in _names(family))
        + " |"
        for family in FAMILIES
    ]
    index = "\n".join([NOTICE, _INDEX, "| Family | Operators |", "|---|---|", *rows, ""])
    return {"README.md": index} | {_file(f): "\n\n".join(_family(f)) + "\n" for f in FAMILIES}


def labels(recorded: str) -> str:
    """The record with the new constraints added. Raises if a label has gone to another rule."""
    known = dict(line.split(" ", 1) for line in recorded.splitlines())
    for operator in (one for family in FAMILIES for one in family.operators):
        for rule in operator.rules:
            label = operator.label(rule)
            if known.setdefault(label, rule.text) != rule.text:
                raise ValueError(
                    f"{label} is {known[label]!r}, not {rule.text!r}. A label never changes: give"
                    " a new rule the next free number, as in `rules=(A, B, (7, NEW))`. If the rule"
                    f" was only reworded, reword it in {LABELS.name} too."
                )
    return "".join(f"{label} {text}\n" for label, text in sorted(known.items()))


def _module(family: Family) -> str:
    return family.operators[0].meaning.__module__


def _file(family: Family) -> str:
    return family.operators[0].page


def _anchor(name: str) -> str:
    return name.lower().replace(".", "")


def _names(family: Family) -> list[str]:
    return list(dict.fromkeys(operator.name for operator in family.operators))


def _family(family: Family) -> Iterator[str]:
    source = _module(family).replace(".", "/") + ".py"
    yield f"{NOTICE}\n# {family.title}"
    yield f"Domain `{family.domain or 'ai.onnx'}`. Defined in [`{source}`](../../{source})."
    for name in _names(family):
        yield f"## {name}"
        definitions = [operator for operator in family.operators if operator.name == name]
        for position, operator in enumerate(definitions):
            plural = "s" if len(operator.versions) > 1 else ""
            versions = f"Version{plural} {_listed(operator.versions)}"
            withdrawn = f"; withdrawn in opset {operator.removed}" if operator.removed else ""
            if position:
                yield f"### {name}, {versions.lower()}"
            yield f"{versions}{withdrawn}. {operator.form.name.capitalize()}."
            yield from _definition(operator)


def _definition(operator: Operator) -> Iterator[str]:
    text, prompt, example = inspect.cleandoc(operator.meaning.__doc__ or "").partition(">>>")
    yield f"```\n{_signature(operator)}\n```"
    yield text.strip()
    yield f"```pycon\n{prompt}{example}\n```"
    facts = [f"- `{name}`: {_history(operator, name)}." for name in _variables(operator)]
    added = operator.signature.added
    for version in sorted(set(added.values()) & set(operator.versions[1:])):
        names = _listed(f"`{name}`" for name in added if added[name] == version)
        facts.append(f"- From version {version}: {names}.")
    facts += [f"- **{operator.label(rule)}.** {rule.text}" for rule in operator.rules]
    if operator.form is not Form.STRUCTURAL:
        facts.append(f"- *Allowance.* {operator.allowance.text}")
    for question in operator.open:
        pinned = " The strict profile allows only the canonical answer." if question.strict else ""
        facts.append(f"- *Left open.* {question.text}{pinned}")
    if facts:
        yield "\n".join(facts)


def _signature(operator: Operator) -> str:
    signature = operator.signature
    inputs = _listed(f"{slot.name}: {_slot(slot)}" for slot in signature.inputs)
    lines = [f"{operator.name}({inputs}) -> {_listed(map(_slot, signature.outputs))}"]
    for name, attribute in signature.attributes.items():
        if not signature.has(name, operator.versions[-1]):
            continue
        value = attribute.default
        shown = f"{value:g}" if isinstance(value, float) else repr(value)
        shown = dtypes.name_of(value) if attribute.kind == "dtype" and value is not None else shown
        default = "" if attribute.required else "?" if value is None else f" = {shown}"
        lines.append(f"    {name}: {attribute.kind}{default}")
    return "\n".join(lines)


def _slot(slot: Slot) -> str:
    text = f"{slot.kind}({slot.type})" if slot.kind and slot.type else slot.kind or slot.type
    return text + ("..." if slot.variadic else "?" if slot.optional else "")


def _variables(operator: Operator) -> list[str]:
    slots = (*operator.signature.inputs, *operator.signature.outputs)
    used = dict.fromkeys(slot.type for slot in slots)
    return [name for name in used if name in operator.signature.types]


def _history(operator: Operator, variable: str) -> str:
    """The dtypes at the first version, then what each later one changed."""
    parts: list[str] = []
    before: typesets.TypeSet = frozenset()
    for version in operator.versions:
        now = typesets.in_force(operator.signature.types[variable], version)
        since = f"from {version} " if parts else ""
        parts += [since + "also " * bool(parts) + _dtypes(now - before)] if now - before else []
        parts += [f"{since}not {_dtypes(before - now)}"] if before - now else []
        before = now
    return "; ".join(parts)


def _dtypes(allowed: typesets.TypeSet) -> str:
    if allowed == typesets.EVERY:
        return "any dtype"
    return _listed(row.name for dtype, row in dtypes.TABLE.items() if dtype in allowed)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


if __name__ == "__main__":
    LABELS.write_text(labels(LABELS.read_text(encoding="utf-8")), encoding="utf-8")
    for old in FOLDER.glob("*.md"):
        old.unlink()
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page, encoding="utf-8")
