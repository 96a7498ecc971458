"""Every example in the specification and the manual runs, and gives what it shows.

A page's blocks run in order, in one folder and one namespace. A block whose first line is
`# name.ext` is saved as that file, and one with `# At the end of name.ext` is added to it.
"""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import refgraph
from refgraph import notation
from tests import doctests
from tests.documents import shell
from tests.documents.pages import CHAPTERS, PAGES, ROOT, blocks, name, read

NOT_CODE = {"json", "text", "toml"}
SHELL = {"console", "sh"}

RUN_BY_CI = {"make demo", "make test"}
"""These install the project, so `.ci/run` runs them instead."""
DOWNLOADS = (" hf:", " examples/gpt2.py ", " examples/llama.py ")
"""A command with one of these runs under the `models` marker."""
IN_A_CLONE = {"docs/guides/add-an-operator.md"}
"""These change the source."""
NEED_TORCH = {"docs/pytorch.md", "docs/guides/the-compiled-model-differs.md"}
"""tests/pytorch runs these."""

FIRST_GUIDE = ROOT / "docs/guides/check-your-backend.md"
"""Its `mine.py` and its model are those of the other pages too."""


def downloads(command):
    return any(part in command.line for part in DOWNLOADS)


def every_command():
    for page in PAGES:
        for block in blocks(read(page), name(page)):
            for command in shell.commands(block) if block.kind in SHELL else ():
                yield command, block.place


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    for block in blocks(read(FIRST_GUIDE)):
        if block.file and not block.file.exists():
            block.save()
    refgraph.save(refgraph.load("model.onnxtxt"), "model.onnx")
    np.savez("in.npz", x=np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4))
    for shown in ("conformance", "examples"):
        Path(shown).symlink_to(ROOT / shown)


def clone():
    # With their times and their bytecode, so that nothing is compiled again.
    for part in ("refgraph", "spec", "tests"):
        shutil.copytree(ROOT / part, part)
    for part in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / part, part)


def follow(text, page="", names=None):
    names = {"__name__": "__main__", **(names or {})}
    for block in blocks(text, page):
        if block.file:
            block.save()
            if block.file.name.startswith("test_"):
                assert "\n$ pytest " in text, f"{block.place}: nothing runs it"
            elif block.kind == "python" and block.text.startswith(f"# {block.file}"):
                runpy.run_path(str(block.file))
        elif block.kind == "pycon":
            assert doctests.check(block.text, block.place, names=names), f"{block.place} is empty"
        elif block.kind == "python":
            exec(compile(block.text, block.place, "exec"), names)
        elif block.kind in SHELL:
            for command in shell.commands(block):
                if command.line not in RUN_BY_CI and not downloads(command):
                    command.check(block.place)
        else:
            assert block.kind in NOT_CODE, f"{block.place}: a {block.kind!r} block cannot be run"
            is_code = block.text.startswith(("$ ", ">>> ", "refgraph ", "import "))
            assert not is_code, f"{block.place} is marked as {block.kind}, and so is not run"


@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```" in read(x) and name(x) not in NEED_TORCH], ids=name
)
def test_a_page(page, folder):
    if name(page) in IN_A_CLONE:
        clone()
    # Only the specification takes names for granted. The manual's examples can be pasted.
    follow(read(page), name(page), notation.names() if page in CHAPTERS else None)


@pytest.mark.models
@pytest.mark.parametrize(
    ("command", "place"),
    [pytest.param(*one, id=one[1]) for one in every_command() if downloads(one[0])],
)
def test_a_command_that_downloads(command, place, folder):
    command.check(place)


def test_ci_runs_the_commands_that_install():
    assert {command.line for command, _ in every_command()} >= RUN_BY_CI
    assert all(f"\n{line} " in read(ROOT / ".ci/run") for line in RUN_BY_CI)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("", "1 + 1"),
        ("bash", "true"),
        ("text", "$ refgraph --help"),
        ("pycon", ">>> 1 + 1\n3"),
        ("pycon", "1 + 1"),
        ("python", "assert 1 + 1 == 3"),
        ("python", "# broken.py\nassert 1 + 1 == 3"),
        ("python", "# At the end of missing.py"),
        ("python", "# test_unused.py"),
        ("sh", "true\nfalse | cat"),
        ("sh", "refgraph explain Sofmax"),
        ("console", "true"),
        ("console", "$ echo one two\none\n...\nthree"),
        ("console", "$ refgraph --frob\n..."),
    ],
)
def test_a_wrong_example_fails(kind, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        follow(f"```{kind}\n{text}\n```\n")
