"""Builds the specification, the manual and the API reference as one site that works offline.

    python docs/site/build.py [FOLDER]

The pages are the checkout's Markdown. Sphinx's warnings, a broken link among them, fail the build.
"""

import ast
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import jupytext
from sphinx.cmd.build import build_main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

LINKED = ("refgraph", "conformance", "examples", "benchmarks", "tests")
"""Pages link to files in these."""

NOT_PUBLIC = ("refgraph.cli", "refgraph.check.reduce", "refgraph.experimental")
SHOWN_ELSEWHERE = {"refgraph.onnx.builder": "OptimizationOptions"}


def gather(source: Path) -> None:
    for folder in ("docs", "spec"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns(HERE.name))
    for folder in LINKED:
        (source / folder).symlink_to(ROOT / folder)
    shutil.copy(ROOT / "CHANGELOG.md", source)
    shutil.copy(ROOT / "README.md", source / "index.md")
    tutorial_as_notebook(source)
    follow_renamed_pages(source)
    (source / "api").mkdir()
    modules = list(public_modules())
    for module in modules:
        page = f"{module}\n{'=' * len(module)}\n\n.. automodule:: {module}\n"
        page += f"   :exclude-members: {SHOWN_ELSEWHERE.get(module, '')}\n"
        (source / "api" / f"{module}.rst").write_text(page, encoding="utf-8")

    # The navigation follows the lists of pages that readers of the Markdown see.
    listed = links(source / "index.md", after="## Documents")
    guides = [page for page in listed if page.startswith("docs/guides/")]
    learning = ["docs/tutorial.ipynb", "spec/README.md", "docs/glossary.md"]
    manual = [page for page in listed if page not in guides + learning]
    sections = {"Learn": learning, "Guides": guides, "Manual": manual}
    sections["API reference"] = [f"api/{module}" for module in modules]
    for caption, pages in sections.items():
        add_contents(source / "index.md", pages, caption)
    for folder in ("spec", "spec/operators"):
        contents = source / folder / "README.md"
        add_contents(contents, (page for page in links(contents) if not page.startswith("..")))


def tutorial_as_notebook(source: Path) -> None:
    notebook = jupytext.read(source / "docs/tutorial.py")
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    jupytext.write(notebook, source / "docs/tutorial.ipynb")


def follow_renamed_pages(source: Path) -> None:
    for page in (source / "index.md", *source.glob("docs/**/*.md"), *source.glob("spec/*.md")):
        text = page.read_text(encoding="utf-8").replace("tutorial.py)", "tutorial.ipynb)")
        page.write_text(text.replace("../README.md", "../index.md"), encoding="utf-8")


def public_modules() -> Iterator[str]:
    """The packages that state their public names."""
    for file in sorted(ROOT.glob("refgraph/**/__init__.py"), key=lambda file: file.parent):
        module = ".".join(file.parent.relative_to(ROOT).parts)
        tree = ast.parse(file.read_text(encoding="utf-8"))
        has_names = any(isinstance(x, ast.Name) and x.id == "__all__" for x in ast.walk(tree))
        if has_names and not module.startswith(NOT_PUBLIC):
            yield module


def links(page: Path, after: str = "") -> list[str]:
    text = page.read_text(encoding="utf-8")
    return list(
        dict.fromkeys(re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))", text[text.index(after) :]))
    )


def add_contents(page: Path, entries: Iterable[str], caption: str = "") -> None:
    options = [":hidden:", *([f":caption: {caption}"] if caption else [])]
    with page.open("a", encoding="utf-8") as file:
        file.write("\n".join(["", "```{toctree}", *options, "", *entries, "```", ""]))


def main(target: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "site")
        gather(source)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", str(HERE)]
        status = build_main(
            [*options, "--doctree-dir", f"{scratch}/trees", str(source), str(built)]
        )
        shutil.copytree(built, target, dirs_exist_ok=True)
    print(f"wrote {target / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build" / "site"))
