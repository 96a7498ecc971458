"""The manual's tables of patterns say what the code does."""

import re
from pathlib import Path

import pytest

from refgraph.errors import InputError
from refgraph.passes import patterns, select_patterns
from refgraph.passes.patterns import SETS
from refgraph.passes.patterns.xbuilder import COVERED, LEFT_OUT

DOCS = Path(__file__).parents[2] / "docs"
ROWS = re.findall(r"^\| (\w+) \| (\w+) \|(.*)\|$", (DOCS / "patterns.md").read_text("utf-8"), re.M)[
    1:
]


def test_the_table_has_each_of_xbuilders_patterns():
    names = {name for name, _, _ in ROWS}
    assert len(names) == len(ROWS) == 92
    assert names >= COVERED.keys() | LEFT_OUT.keys()


def test_each_name_selects_its_rule():
    for name, rule, note in ROWS:
        if rule != "None":
            (found,) = select_patterns(name)
            assert found.name == rule and getattr(patterns, f"{name}Pattern") is found
            assert found in SETS["default"] or note.startswith(" In `experimental`")


def test_a_name_without_a_rule_gives_its_reason():
    for name, rule, note in ROWS:
        if rule == "None":
            with pytest.raises(InputError) as error:
                select_patterns(name)
            assert note.strip(" .").lower() in str(error.value).lower()
            assert select_patterns(f"default-{name}Pattern") == select_patterns("default")


def test_the_manual_lists_each_pattern_under_its_set():
    text = (DOCS / "optimising.md").read_text("utf-8")
    for title, members in SETS.items():
        table = text.split(f"| `{title}` |")[1].split("\n\n")[0]
        listed = ", ".join(re.findall(r"^\| (\w[^|]*) \|", table, re.M)).split(", ")
        assert sorted(listed) == sorted(one.name for one in members)


def test_only_patterns_are_attributes():
    for name in ("defaultPattern", "NoSuchPattern", "Gelu"):
        assert not hasattr(patterns, name)


def test_a_verbosity_is_a_number():
    with pytest.raises(InputError, match="whole number"):
        patterns.GeluPattern(verbose="high")
