"""Runs the examples in MAX's docstrings on refgraph, and lists by cause those that fail.

    pip install --no-deps --target max-source 'max==26.7.*'
    python benchmarks/max_examples.py max-source

MAX's source is read and never imported. An example is all the Python blocks of one docstring, in
order and with the hidden ones that check the results, with `refgraph` for `max` in its imports.
"""

import argparse
import ast
import contextlib
import io
import re
import tempfile
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("graph", "nn", "experimental", "engine", "driver", "dtype")
BLOCK = re.compile(
    r"^( *)\.\. (?:code-block::|invisible-code-block:) python\n"
    r"(?:\1 +:[\w-]+:.*\n)*"  # its options
    r"((?:\1 +.*\n| *\n)+)",
    re.MULTILINE,
)
IMPORT = re.compile(r"^(\s*(?:from|import) )max\b", re.MULTILINE)


def docstrings(path: Path) -> Iterator[tuple[str, str]]:
    """Each with its owner's name. Those that are assigned to `__doc__` count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Module() | ast.ClassDef() | ast.FunctionDef():
                yield getattr(node, "name", ""), ast.get_docstring(node) or ""
            case ast.Assign([ast.Attribute(owner, "__doc__")], ast.Constant(str(text))):
                yield ast.unparse(owner), text


def examples(package: Path) -> Iterator[tuple[str, str]]:
    """The place and the code of each."""
    for path in sorted(package.rglob("*.py")):
        for name, text in docstrings(path):
            if blocks := BLOCK.findall(f"{text}\n"):
                place = f"{path.relative_to(package.parent)} {name}"
                yield place.strip(), "".join(textwrap.dedent(code) for _, code in blocks)


def failure(code: str) -> str | None:
    """Why the example does not run, or None if it does."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            exec(IMPORT.sub(r"\1refgraph", code), {"__name__": "__main__"})
        except Exception as error:
            return f"{type(error).__name__}: {re.sub(r' [(]/.*', '', str(error))}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs MAX's docstring examples on refgraph.")
    parser.add_argument("folder", type=Path, help="the folder that holds the package `max`")
    root = parser.parse_args().folder.resolve() / "max"
    if not (root / "graph").is_dir():
        parser.error(f"{root} is not MAX's package")

    found, ran, causes = Counter[str](), Counter[str](), defaultdict(list)
    for package in PACKAGES:
        for place, code in examples(root / package):
            found[package] += 1
            if cause := failure(code):
                causes[cause].append(place)
            else:
                ran[package] += 1
    for cause, places in sorted(causes.items()):
        print(cause, *places, sep="\n    ")
    for package in found:
        print(f"max.{package}: {ran[package]} of {found[package]}")
    print(f"in all: {ran.total()} of {found.total()}")


if __name__ == "__main__":
    main()
