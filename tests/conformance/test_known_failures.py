"""The shipped examples are fair to the tools that they accuse, and can be read."""

import base64
import re
import tomllib
from dataclasses import replace

import onnx
import pytest

import refgraph
from refgraph import fuzz
from refgraph._shipped import KNOWN_FAILURES
from refgraph.check.case import Case
from refgraph.fuzz.conformance import known
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.onnx.files import parse_text, text_of
from tests.documents.pages import ROOT, read

FILES = sorted(KNOWN_FAILURES.glob("*.toml"))
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


def tables(file):
    return {name: x for name, x in tomllib.loads(read(file)).items() if name != "format"}


@each_file
def test_each_example_is_a_valid_model_with_valid_inputs(file):
    for entry, table in zip(known.read(file), tables(file).values(), strict=True):
        program = entry.example.program
        assert refgraph.compile(program).run(entry.example.feeds), entry.name
        if "model" in table and ATEN_DOMAIN not in program.opsets:
            onnx.checker.check_model(parse_text(table["model"]), full_check=True)


@each_file
def test_an_example_is_text_wherever_the_syntax_can_hold_it(file):
    for name, table in tables(file).items():
        if "model_base64" in table:
            model = onnx.load_from_string(base64.b64decode(table["model_base64"]))
            onnx.checker.check_model(model)
            ports = [*model.graph.input, *model.graph.output]
            assert not any(x.metadata_props for x in (model, *ports)), name
            assert text_of(model) is None, name


def test_each_listed_fault_has_its_entry_and_the_counts_are_true():
    text = read(ROOT / "docs/faults.md")
    entries = {file.stem: tables(file) for file in FILES}
    for section in re.split(r"^## ", text, flags=re.M)[1:]:
        rows = re.findall(r"^\| ([\w-]+) \|.*\| `([\w-]+)` \|$", section, re.M)
        assert [row for row in rows if row[1] not in entries[row[0]]] == []
        title = section.partition("\n")[0]
        if stated := re.search(rf"^\| \[{title}\]\(.*?\) \|.*\| (\d+) \|$", text, re.M):
            assert int(stated[1]) == len(rows), title


def test_a_drafted_example_is_text_although_the_generator_left_notes():
    program, feeds = fuzz.case(0, fuzz.Options(operators=["Add"]))
    noted = replace(program, metadata={"motifs": "bias"})
    table = tomllib.loads(known.entry_text("add", "Wrong.", ["1"], Case(noted, feeds)))["add"]
    assert "Add" in table["model"]
