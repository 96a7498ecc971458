"""Writes `spec/operators/` from the definitions: `make spec`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from refgraph.ir import dtypes
from refgraph.semantics import descriptions, listings, table, typesets
from refgraph.semantics.descriptions import Entry
from refgraph.semantics.listings import Listing
from refgraph.semantics.operator import Family, Form, Operator
from refgraph.semantics.signature import Slot

FOLDER = Path(__file__).with_name("operators")
FAMILIES = table.FAMILIES
LABELS = FOLDER / "labels.txt"
"""Every label that a constraint has ever had, with its text."""
NOTICE = "<!-- Generated from the definitions by spec/generate_operators.py. -->"

_INDEX = """\
# Operators

Each operator is defined once, in Python, and its entry is generated from that definition.
`refgraph explain Softmax` prints an entry. [All operators](#all-operators) are listed at the end.

## How to read an entry

An entry starts with the operator's versions and its *form*:

| Form | The operator's meaning is |
|---|---|
| *Primitive* | A NumPy function from arrays to arrays. Floats arrive as float64, unless they are only moved, and the result is rounded afterwards. |
| *Composite* | A function that applies other operators. It reaches them through its parameter `op`, and `+`, `*` or `@` stand for Add, Mul and MatMul. |
| *Structural* | A function from whole values to whole values. It serves control flow, sequences, effects, and operators that read only a shape. |

The rest comes in this order:

- The *signature* gives each input and result a dtype or a *type variable*, such as `T`. A type
  variable stands for one dtype from a set, and for the same one wherever it occurs in a node. `?`
  marks what is optional, and `...` what repeats. The attributes follow, each with its default.
- The *inputs*, the *attributes* and the *results* are described one by one. A *single value* is a
  tensor with one element. A negative axis counts from the end. In the domain `aten`, an operand
  that may be [a tensor or a number](../pytorch.md#nodes) is both an input and an attribute.
- The dtypes that each type variable may stand for are listed after the example.
- *Constraints* are numbered. An error names the one that was broken.
- The *allowance* is the size of a float result's error, in units of its dtype's roundoff.
  [Accuracy](../accuracy.md) says how it is used.
- *Left open* lists the questions that have several legal answers. The *canonical* answer is the
  one that refgraph itself gives.
- The *meaning* is the code that refgraph runs. It may take for granted that the constraints hold.
  `choose` answers the open questions, `results` is the node's number of outputs, and `dtypes` are
  those of the inputs before widening. The *helpers* that the code rests on are at the end of the page.

An older version has its own subheading, which says only what differs from the newest.

## Shapes

A result's shape is a formula in Python. It may use the inputs and the attributes, and the names
that an input gives its sizes. For example, `x` `[N, C, *sizes]` calls the first size of `x` N and
the second C, and `sizes` is the list of the others. Arithmetic on lists works entry by entry, as in
NumPy. An omitted list of strides, dilations or pads stands for its default. A number in place of a
tensor has the shape `[]`.

| Function | What it gives | Example |
|---|---|---|
| `broadcast` | The shape that some shapes broadcast to. They are lined up at their last axes, and a missing size or a 1 takes the size of the others. | `broadcast([2, 1], [3])` is `[2, 3]` |
| `matmul` | The shape of a [MatMul](matrices.md#matmul) of two shapes. | `matmul([5, 2, 3], [3, 4])` is `[5, 2, 4]` |
| `replaced` | A shape with some sizes in place of one axis, or with a size for each of a list of axes. | `replaced([2, 3], 1, 7, 8)` is `[2, 7, 8]` |
| `inserted` | A shape with a size at one or more new axes, which are counted in the result. | `inserted([2, 3], [0, -1], 1)` is `[1, 2, 3, 1]` |
| `removed` | A shape without one or more axes. | `removed([2, 3, 4], 1)` is `[2, 4]` |
| `reduced` | A shape with 1 at some axes if the last argument is true, and otherwise without them. | `reduced([2, 3], [0], 1)` is `[1, 3]` |
| `shapes` | The shape of each of some tensors. | |

`prod`, `ceil`, `floor`, `log2`, `maximum` and `float32` are NumPy's.

## All operators
"""  # noqa: E501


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
    if helpers := listings.helpers(map(listings.meaning, family.operators)):
        yield "## Helpers"
    for helper in helpers:
        yield f"### `{helper.title}`"
        yield from _code(helper)


def _definition(operator: Operator) -> Iterator[str]:
    description = descriptions.describe(operator)
    yield f"```\n{_signature(operator)}\n```"
    yield description.text
    yield from _parameters(operator)
    yield from _results(operator)
    yield f"```pycon\n{description.examples}\n```"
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
    yield "*Meaning.*"
    yield from _code(listings.meaning(operator))


def _parameters(operator: Operator) -> Iterator[str]:
    """Names that share a description share a line. An old version has those that differ."""
    newest = descriptions.newest(operator)
    said = descriptions.describe(newest).takes if operator is not newest else {}
    inputs = {slot.name for slot in operator.signature.inputs}
    lists: dict[str, dict[Entry, list[str]]] = {"Inputs": {}, "Attributes": {}}
    for name, entry in descriptions.describe(operator).takes.items():
        if said.get(name) != entry:
            lists["Inputs" if name in inputs else "Attributes"].setdefault(entry, []).append(name)
    for title, entries in lists.items():
        if entries:
            yield f"*{title}.*"
            yield "\n".join(f"- {_line(names, entry)}" for entry, names in entries.items())


def _results(operator: Operator) -> Iterator[str]:
    newest = descriptions.newest(operator)
    own, said = descriptions.describe(operator), descriptions.describe(newest)
    if operator is not newest and (own.gives, own.where) == (said.gives, said.where):
        return
    yield "*Results.*" if len(own.gives) > 1 else "*Result.*"
    yield "\n".join(f"- {_result(entry)}" for entry in own.gives)
    if own.where:
        yield "*Where.*"
        yield "\n".join(f"- {_defined(entry)}" for entry in dict.fromkeys(own.where.values()))


def _line(names: Iterable[str], entry: Entry) -> str:
    shape = f" `{entry.formula}`" if entry.formula else ""
    return f"{_listed(f'`{name}`' for name in names)}{shape}: {_escaped(entry.text)}"


def _result(entry: Entry) -> str:
    if entry.formula in descriptions.KINDS:
        article = "An" if entry.formula == "optional" else "A"
        return f"{article} {entry.formula}. {_escaped(entry.text)}".strip()
    return f"Shape `{entry.formula}`. {_escaped(entry.text)}".strip()


def _defined(entry: Entry) -> str:
    if entry.formula:
        return f"`{_listed(entry.names)} = {entry.formula}`"
    return _line(entry.names, entry)


def _escaped(text: str) -> str:
    """A shape with a star becomes code, or Markdown would read the star as emphasis."""
    return re.sub(r"(`.*?`)|\[[^]`]*\*[^]`]*\]", lambda x: x[1] or f"`{x[0]}`", text)


def _code(listing: Listing) -> Iterator[str]:
    yield f"```python\n{listing.code}\n```"
    if used := listings.uses(listing):
        yield f"It uses {_listed(f'[`{x.title}`](#{_anchor(x.title)})' for x in used)}."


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
