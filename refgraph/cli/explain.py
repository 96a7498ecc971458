"""`refgraph explain`: a piece of the specification, with the code that it describes."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from refgraph._shipped import SPEC
from refgraph.cli.options import Command, note_unused

_RULE = re.compile(r"^\*\*([A-Z]\d+)\.\*\* .*?(?=^\*\*[A-Z]\d+\.|^##|\Z)", re.MULTILINE | re.DOTALL)
_CODE = re.compile(r"^> `([\w.]+)`", re.MULTILINE)
_DOCSTRING = re.compile(r'^    r?""".*?"""\n', re.MULTILINE | re.DOTALL)


@click.command(cls=Command)
@click.argument("name", metavar="NAME")
@click.option(
    "--opset", type=click.IntRange(1), metavar="N", help="Only the version in force at this opset."
)
def explain(name: str, opset: int | None) -> int:
    """Show a part of the specification, with the code that implements it.

    NAME is an operator (Softmax), a chapter (chains), the label of a rule that an error or a report
    cites (G2, Gather.C1), or a function of the Graph API (ops.matmul).
    """
    from rich.console import Console
    from rich.markdown import Markdown

    if parts := _without_versions(name):
        note_unused("--opset", "is only for an operator")
        text = "\n\n".join(parts)
    else:
        text = "\n\n".join(_operator(*_find(name), opset))
        if (asked := re.search(r"\.c(\d+)$", name.lower())) and f".C{asked[1]}.**" not in text:
            raise click.UsageError(f"there is no constraint {name}")
    if (console := Console()).is_terminal:
        console.print(Markdown(text, code_theme="ansi_dark", hyperlinks=False))
    else:
        # The formulas have symbols that a pipe's encoding may lack.
        click.echo(text.encode(console.encoding, "replace").decode(console.encoding))
    return 0


def _without_versions(name: str) -> list[str]:
    """The paragraphs on a rule, a function or a chapter. An operator has none here."""
    if re.fullmatch(r"[A-Za-z]\d+", name):
        return list(_rule(name.upper()))
    if name.startswith("ops."):
        return list(_function(name))
    if chapter := _chapters().get(_plain(name.removesuffix(".md"))):
        return [chapter.read_text(encoding="utf-8").strip(), f"From `{chapter}`."]
    return []


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.lower())


def _chapters() -> dict[str, Path]:
    """By the file's name, and by the title."""
    files = sorted({*SPEC.glob("*.md")} - {SPEC / "README.md"})
    titles = (file.read_text(encoding="utf-8").partition("\n")[0][2:] for file in files)
    return {
        _plain(x): file
        for file, title in zip(files, titles, strict=True)
        for x in (file.stem, title)
    }


def _function(name: str) -> Iterator[str]:
    import inspect
    from difflib import get_close_matches

    from refgraph.graph import ops

    public = {f"ops.{key}": getattr(ops, key) for key in vars(ops)["__all__"]}
    for prefix, module in [pair for pair in public.items() if inspect.ismodule(pair[1])]:
        for key, member in inspect.getmembers(module, inspect.isfunction):
            if member.__module__ == module.__name__ and not key.startswith("_"):
                public[f"{prefix}.{key}"] = member
    if name not in public:
        close = get_close_matches(name, public, 3, cutoff=0.8)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise click.UsageError(f"the Graph API has no {name}{hint}")
    found = public[name]
    yield f"## {name}"
    yield inspect.getdoc(found) or ""
    if inspect.ismodule(found):
        yield ", ".join(f"`{other}`" for other in public if other.startswith(f"{name}."))
        return
    if operator := re.fullmatch(r"The operator (\w+)\.", found.__doc__ or ""):
        yield from _operator("", operator[1], None)  # its own code only hands the operands on
    else:
        yield _source(found)


def _rule(label: str) -> Iterator[str]:
    from pkgutil import resolve_name

    rules = {
        match[1]: (match[0].strip(), chapter)
        for chapter in sorted({*SPEC.glob("*.md")} - {SPEC / "README.md", SPEC / "notation.md"})
        for match in _RULE.finditer(chapter.read_text(encoding="utf-8"))
    }
    if label not in rules:
        alike = sorted((other for other in rules if other[0] == label[0]), key=lambda x: int(x[1:]))
        hint = f"; those of its chapter are {alike[0]} to {alike[-1]}" if alike else ""
        raise click.UsageError(f"there is no rule {label}{hint}")
    text, chapter = rules[label]
    yield text
    if named := _CODE.search(text):
        yield _source(resolve_name(f"refgraph.{named[1]}"))
    yield f"From `{chapter}`."


def _find(given: str) -> tuple[str, str]:
    """A domain and a name. Case is free, and so is the domain where the name decides it."""
    from difflib import get_close_matches

    from refgraph.semantics.table import FAMILIES

    spellings: dict[str, tuple[str, str]] = {}  # the standard domain sorts first, and wins
    for domain, name in sorted({(x.domain, x.name) for one in FAMILIES for x in one.operators}):
        spellings.setdefault(name.lower(), (domain, name))
        spellings[f"{domain or 'ai.onnx'}.{name}".lower()] = domain, name
    wanted = re.sub(r"\.c\d+$", "", given.lower())
    if wanted in spellings:
        return spellings[wanted]
    longer = [known for known in spellings if len(wanted) > 2 and known.startswith(wanted)]
    close = [*longer, *get_close_matches(wanted, spellings, cutoff=0.7)]
    names = [_chapters()[x].stem for x in get_close_matches(wanted, _chapters(), 1, cutoff=0.8)]
    names = list(dict.fromkeys([*names, *(spellings[known][1] for known in close)]))[:3]
    hint = f"did you mean {' or '.join(names)}?"
    if not names:
        chapters = ", ".join(dict.fromkeys(file.stem for file in _chapters().values()))
        index = SPEC / "operators" / "README.md"
        hint = f"the chapters are {chapters}, and the operators are listed in {index}"
    raise click.UsageError(f"there is no operator or chapter {given!r}; {hint}")


def _operator(domain: str, name: str, opset: int | None) -> Iterator[str]:
    from refgraph.errors import InputError
    from refgraph.semantics import listings, table
    from refgraph.semantics.rules import RuleViolation

    official = list(dict.fromkeys(table.definitions(domain, name).values()))
    unofficial = [one for one in table.readings(domain, name).values() if one not in official]
    try:
        shown = [table.resolve(domain, name, opset)] if opset else official + unofficial
    except RuleViolation as broken:
        raise broken.as_error(InputError) from None
    yield f"## {domain}.{name}" if domain else f"## {name}"
    seen: set[listings.Listing] = set()
    for definitions in filter(set(shown).intersection, (official, unofficial)):
        page = SPEC / "operators" / definitions[0].page
        section = page.read_text(encoding="utf-8").split(f"\n## {name}\n")[1].split("\n## ")[0]
        parts = re.split(r"^(?=### )", section, flags=re.MULTILINE)
        for operator, part in zip(definitions, parts, strict=True):
            # The text of an old version says only what differs from the first.
            if operator in shown or operator is definitions[0]:
                yield part.partition("*Meaning.*")[0].strip()
            if operator in shown:
                meaning = listings.meaning(operator)
                new = [meaning, *(x for x in listings.helpers([meaning]) if x not in seen)]
                seen.update(new)
                code = "\n\n\n".join(f"# {one.place}\n{one.code}" for one in new)
                yield f"```python\n{code}\n```"
        yield f"From `{page}`."


def _source(function: Callable[..., object]) -> str:
    import inspect
    from textwrap import dedent

    lines, start = inspect.getsourcelines(function)
    code = _DOCSTRING.sub("", dedent("".join(lines)), count=1)  # the text has just said it
    return f"```python\n# {inspect.getfile(inspect.unwrap(function))}:{start}\n{code.rstrip()}\n```"
