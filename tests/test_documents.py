"""The specification and the manual say what the code does."""

import inspect
import re
from pathlib import Path

import pytest

from refgraph.fuzz import properties
from refgraph.semantics import rules
from refgraph.semantics.operators import FAMILIES
from spec import generate_operators
from tests import doctests

ROOT = Path(__file__).parents[1]
CHAPTERS = sorted(ROOT.glob("spec/*.md"))
PAGES = [ROOT / "README.md", *CHAPTERS, *sorted(ROOT.glob("docs/*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def name(path):
    return str(path.relative_to(ROOT))


RULE = re.compile(r"^\*\*([A-Z]\d+)\.\*\* (.*?)(?:\n\n|\Z)", re.M | re.S)
STATED = {
    label: " ".join(text.split())
    for chapter in CHAPTERS
    for label, text in RULE.findall(read(chapter))
}


@pytest.mark.parametrize("page", [page for page in PAGES if ">>> " in read(page)], ids=name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctests.check(read(page), name(page))


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("spec/operators/README.md")], ids=name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", read(page), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_chapters_state_each_general_rule_and_law_and_no_other():
    checked = {r.label: r.text for r in vars(rules).values() if isinstance(r, rules.Rule)}
    laws = {
        match[1]: function_name
        for function_name, function in inspect.getmembers(properties, inspect.isfunction)
        if (match := re.match(r"Rule (\w+)", function.__doc__ or ""))
    }
    assert {label: STATED.get(label) for label in checked} == checked
    # The rules on accuracy and conformance are cited by the tests of the oracle and of the suite.
    assert {label for label in STATED if label[0] not in "AB"} == {*checked, *laws} - {"A1"}
    assert all(f"`{law}`" in STATED[label] for label, law in laws.items() if label != "A1")


def test_the_operator_pages_are_up_to_date():
    found = {file.name: read(file) for file in generate_operators.FOLDER.glob("*.md")}
    pages = generate_operators.pages()
    stale = [file for file in found.keys() | pages.keys() if found.get(file) != pages.get(file)]
    assert not stale, "run: make spec"


def test_the_operator_pages_state_each_constraint_and_no_other():
    text = "".join(map(read, generate_operators.FOLDER.glob("*.md")))
    operators = [operator for family in FAMILIES for operator in family.operators]
    labels = {operator.label(rule) for operator in operators for rule in operator.rules}
    assert set(re.findall(r"\*\*(\w+\.C\d+)\.\*\*", text)) == labels
