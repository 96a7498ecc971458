"""What the documents point to exists: pages, headings, and each rule's code and tests."""

import inspect
import pkgutil
import re
from collections import Counter
from itertools import pairwise

import pytest

from refgraph.fuzz import properties
from refgraph.semantics import rules
from spec import draw_pictures, generate_operators
from tests.documents.pages import CHAPTERS, FENCE, PAGES, ROOT, RULES, STATED, name, read
from tests.support import FAMILIES

LINKS = re.compile(r"> `([\w.]+)`, tested by (`[\w.]+`(?: and `[\w.]+`)*)")

CHECKED = {rule.label: key for key, rule in vars(rules).items() if isinstance(rule, rules.Rule)}
"""The rules that errors cite, with their names in the code."""
LAWS = {
    f"fuzz.properties.{key}": match[1]
    for key, function in inspect.getmembers(properties, inspect.isfunction)
    if (match := re.match(r"Rule (\w+)", function.__doc__ or ""))
}


@pytest.fixture(scope="module")
def tests():
    """How many tests have each name."""
    return Counter(
        found
        for file in ROOT.glob("tests/**/test_*.py")
        for found in re.findall(r"^def (test_\w+)\(", read(file), re.M)
    )


def check_links(label, links, tests):
    match = LINKS.fullmatch(links)
    assert match, f"{label} needs a line of the form: > `module.function`, tested by `test_name`"
    code = pkgutil.resolve_name(f"refgraph.{match[1]}")
    assert callable(code), f"{match[1]} is no function or class"
    if label in CHECKED:
        assert CHECKED[label] in inspect.getsource(code), f"{match[1]} lacks {label}"
    for test in re.findall(r"`(.*?)`", match[2]):
        assert LAWS.get(test) == label or tests[test] == 1, f"{tests[test]} tests are named {test}"


@pytest.mark.parametrize("label", STATED)
def test_a_rule_names_its_code_and_its_tests(label, tests):
    check_links(label, STATED[label][1], tests)


@pytest.mark.parametrize(
    "links",
    [
        "",
        "> `semantics.link.Linker.block`",
        "> `semantics.link.Linker.gone`, tested by `test_an_invalid_program_is_refused`",
        "> `semantics.link.Linker.step`, tested by `test_an_invalid_program_is_refused`",
        "> `semantics.link.Linker.block`, tested by `test_that_is_gone`",
        "> `semantics.link.Linker.block`, tested by `fuzz.properties.saving_changes_nothing`",
    ],
)
def test_a_missing_dead_or_wrong_link_fails(links, tests):
    with pytest.raises((AssertionError, AttributeError)):
        check_links("G1", links, tests)


def test_each_label_is_used_once_and_none_is_skipped():
    counts = Counter(label[0] for label, _, _ in RULES)
    assert {*STATED} == {f"{letter}{i + 1}" for letter, n in counts.items() for i in range(n)}


def test_an_error_quotes_its_rule_as_the_chapter_states_it():
    for label, key in CHECKED.items():
        assert STATED[label][0] == getattr(rules, key).text


def test_each_law_is_cited_by_its_rule():
    assert [law for law, label in LAWS.items() if law not in STATED[label][1]] == []


def test_each_chapter_leads_to_the_next():
    listed = re.findall(r"^\| \d+ \| \[.*?\]\((.*?)\)", read(ROOT / "spec/README.md"), re.M)
    assert {"README.md", *listed} == {chapter.name for chapter in CHAPTERS}
    for chapter, following in pairwise(["README.md", *listed]):
        assert f"]({following})" in read(ROOT / "spec" / chapter).split("\n\n")[-1], chapter


def anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.M)
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "spec/operators/README.md"], ids=name)
def test_a_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", read(page)))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert target.suffix != ".md" or anchor in anchors(target), f"{path}#{anchor}"


def test_the_operator_pages_are_up_to_date():
    found = {file.name: read(file) for file in generate_operators.FOLDER.glob("*.md")}
    pages = generate_operators.pages()
    stale = [file for file in found.keys() | pages.keys() if found.get(file) != pages.get(file)]
    assert not stale, "run: make spec"


def test_the_pictures_are_up_to_date():
    found = {file.stem: read(file) for file in draw_pictures.FOLDER.glob("*.svg")}
    assert found == draw_pictures.pictures(), "run: make spec"


def test_a_label_keeps_its_rule():
    recorded = read(generate_operators.LABELS)
    assert generate_operators.labels(recorded) == recorded, "run: make spec"
    with pytest.raises(ValueError, match=r"Gather\.C1 is 'Another rule\.'"):
        generate_operators.labels("Gather.C1 Another rule.")


def test_the_operator_pages_state_each_constraint_and_no_other():
    text = "".join(map(read, generate_operators.FOLDER.glob("*.md")))
    operators = [operator for family in FAMILIES for operator in family.operators]
    labels = {operator.label(rule) for operator in operators for rule in operator.rules}
    assert set(re.findall(r"\*\*([\w.]+\.C\d+)\.\*\*", text)) == labels
