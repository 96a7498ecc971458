"""`refgraph conform` and `pytest conformance`: known failures, reports and exit codes."""

import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from refgraph import fuzz
from refgraph._shipped import KNOWN_FAILURES
from refgraph.backends.adapters import BUILT_IN
from refgraph.cli import main
from refgraph.errors import InputError, RefgraphWarning
from refgraph.fuzz.conformance import known, render, suite
from refgraph.fuzz.conformance.covers import Cover, describes
from tests.conformance import backends

FILE = Path(__file__).with_name("format_1.toml")
TEXT = FILE.read_text()
COVER = '{ operators = ["Div"], dtypes = ["int8", "int16", "int32", "int64"] }'
FLOORING = f"{backends.__file__}:div_floors"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sit(monkeypatch):
    """As if the whole suite were the vectors of Div and Abs."""
    groups = suite.groups(suite.Sample(), ["vectors/Div", "vectors/Abs"])

    def summary(backend, text, run=True):
        monkeypatch.setattr(suite, "groups", lambda *_: groups)
        Path("known.toml").write_text(text)
        setup = suite.Setup(backend, known_failures=Path("known.toml"))
        with closing(suite.SuiteRun(setup)) as suite_run:
            for group in groups if run else ():
                assert list(suite_run.run(group))
            return suite_run.summary()

    return summary


def outcome(summary):
    states = [entry.state for entry in summary.entries]
    return summary.exit_code(False), summary.exit_code(True), states


def test_b12_an_entry_covers_its_failures(sit):
    summary = sit(backends.div_floors, TEXT)
    assert outcome(summary) == (0, 0, ["confirmed"])
    assert {one.entry for one in summary.results if one.status == "known"} == {"div-floors"}


def test_b12_a_fixed_fault_makes_its_entry_stale(sit):
    summary = sit(backends.honest, TEXT)
    assert outcome(summary) == (0, 1, ["stale"])
    assert any(line.startswith("stale") and "0.3.1" in line for line in render.lines(summary))


def test_a_fault_of_other_machines_is_not_stale_and_covers_nothing_here(sit):
    text = TEXT.replace("versions =", 'only_on = "some processors"\nversions =')
    assert outcome(summary := sit(backends.honest, text)) == (0, 0, ["absent"])
    assert b"<failure" not in render.junit(summary, strict_entries=True)
    assert outcome(sit(backends.div_floors, text)) == (0, 0, ["confirmed"])
    assert outcome(sit(backends.div_floors, text.replace("-7", "8"))) == (1, 1, ["absent"])


def test_b12_a_stale_entry_covers_nothing(sit):
    assert outcome(sit(backends.div_floors, TEXT.replace("-7", "8"))) == (1, 1, ["stale"])


def test_b12_a_cover_that_fits_nothing_is_unmatched_after_a_whole_run(sit):
    text = TEXT.replace(COVER, COVER + ', { operators = ["Dvi"] }')
    assert outcome(sit(backends.div_floors, text)) == (0, 1, ["unmatched"])
    assert outcome(sit(backends.div_floors, text, run=False))[2] == ["confirmed"]


def test_a_cover_that_fits_its_own_example_is_matched(sit):
    text = TEXT.replace(COVER, COVER + ', { operators = ["Mod"], symptoms = ["element"] }').replace(
        "Div(", "Mod("
    )
    assert outcome(sit(backends.always_off_by_one, text))[2] == ["confirmed"]


def test_an_entry_of_the_strict_profile_covers_nothing_outside_it(sit):
    text = TEXT.replace("versions", 'profile = "strict"\nversions')
    assert outcome(sit(backends.div_floors, text)) == (1, 1, ["confirmed"])


def test_each_key_of_a_cover_narrows_it(sit):
    failure = next(
        one for one in sit(backends.div_floors, "format = 1").failed if "int64" in one.usage.dtypes
    )
    pairs = {
        "cases": (["x", "vectors/Div/*"], ["operators/*"]),
        "operators": (["Mod", "Div"], ["Mod"]),
        "beside": (["Div"], ["Add"]),
        "attributes": ({"fmod": False}, {"fmod": True}),
        "dtypes": (["int64"], ["float32"]),
        "opsets": ([7, 21], [7, 20]),
        "verdict": ("violation", "crash"),
        "symptoms": (["died", "element"], ["whole", "raised"]),
        "message": (r"not -\d", "hung"),
    }
    fitting = {key: right for key, (right, _) in pairs.items()}
    assert describes(Cover(**fitting), failure)
    for key, (_, wrong) in {**pairs, "features": (None, ["calls"])}.items():
        assert not describes(Cover(**fitting | {key: wrong}), failure), key


def test_reports_reproducers_and_a_draft_that_passes(capsys, sit):
    options = "--json r.json --junit r.xml --draft d.toml --out found"
    only = ["--only", "vectors/Div", "--only", "vectors/abs"]
    assert main(["conform", "--backend", FLOORING, *only, *options.split()]) == 1
    printed = capsys.readouterr().out
    assert "FAILED vectors/Div/" in printed and "= Div(" in printed
    assert printed.splitlines()[-1].startswith("violation")

    report = json.loads(Path("r.json").read_text())
    failed = [one for one in report["results"] if one["status"] == "failed"]
    assert (report["format"], report["verdict"]) == (1, "violation")
    assert report["operators"]["Div"]["failed"] == report["totals"]["failed"] == len(failed) > 0
    assert report["operators"]["Abs"]["conforms"] and not report["operators"]["Abs"]["failed"]
    assert Path(failed[0]["report"]["reproducer"], "repro.py").exists()

    root = ElementTree.parse("r.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == (
        str(len(report["results"])),
        str(len(failed)),
    )
    assert root.find(".//testcase[failure]//property[@name='operator']").get("value") == "Div"

    assert outcome(sit(backends.div_floors, Path("d.toml").read_text())) == (0, 0, ["confirmed"])
    assert not Path(".hypothesis").exists()


def test_a_message_breaks_neither_the_xml_nor_the_terminal(sit):
    summary = sit(backends.raises_slowly, "format = 1")
    assert int(ElementTree.fromstring(render.junit(summary, False)).get("errors")) > 0
    assert "\x1b" not in "".join(render.lines(summary))
    assert outcome(sit(backends.raises_slowly, render.draft(summary))) == (
        3,
        3,
        ["confirmed"] * 2,
    )


def test_without_an_extra_its_operator_is_skipped_and_its_entry_left_out(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "re2", None)
    only = ["conform", "--backend", f"{backends.__file__}:honest", "--only", "RegexFullMatch"]
    assert main(only) == 3
    assert "pip install 'refgraph[re2]'" in capsys.readouterr().out
    assert main([*only, "--only", "vectors/Abs"]) == 0
    with pytest.warns(RefgraphWarning, match="regexfullmatch-python-syntax"):
        assert known.read(KNOWN_FAILURES / "onnx-reference.toml")


def test_without_an_extra_its_operator_is_not_generated(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    options = fuzz.Options(operators={"RegexFullMatch", "StringConcat"}, features=())
    made = {node.op for seed in range(8) for node in fuzz.case(seed, options)[0].walk()}
    assert made == {"StringConcat"}
    with pytest.raises(InputError, match=r"refgraph\[re2]"):
        fuzz.case(0, fuzz.Options(operators={"RegexFullMatch"}))


def test_an_optimiser_can_sit_the_suite(capsys):
    optimizer = f"{backends.__file__}:drops_the_last_node"
    assert main(["conform", "--optimizer", optimizer, "--only", "vectors/Neg"]) == 1
    assert "FAILED vectors/Neg/" in capsys.readouterr().out


@pytest.mark.long
def test_pytest_passes_fails_and_expects_failures():
    Path("known.toml").write_text(TEXT.replace(COVER, '{ cases = ["vectors/*"] }'))
    folder = Path(__file__).parents[2] / "conformance"
    command = [sys.executable, "-m", "pytest", folder, "-v", "-p", "no:cacheprovider"]
    command += ["--backend", FLOORING, "--known-failures", "known.toml", "--json", "r.json"]
    command += ["--only", "Div", "--only", "vectors/Abs", "--scale", "6"]
    alone = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=alone)
    assert done.returncode == 1, done.stdout + done.stderr
    for line in ("operators/Div] FAILED", "vectors/Div] XFAIL", "vectors/Abs] PASSED", "(B10, A1)"):
        assert line in done.stdout
    assert json.loads(Path("r.json").read_text())["totals"]["known"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", "states no format"),
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "format = ", "not TOML"),
        ("format = 1", "format = 1\nloose = 3", "entry 'loose': Expected `object`"),
        ("reason", "raeson", "entry 'div-floors': Object contains unknown field `raeson`"),
        ('["0.3.1"]', "[]", "length >= 1 - at `$.versions`"),
        ('["0.3.1"]', '"0.3.1"', "Expected `array`, got `str` - at `$.versions`"),
        (COVER, "{}", "`cases` or `operators`"),
        (COVER, "{ operators = [1] }", "`$.covers[0].operators[0]`"),
        (COVER, '{ cases = ["*"], opsets = [9] }', "length 2, got 1 - at `$.covers[0].opsets`"),
        (COVER, '{ cases = ["*"], message = "(" }', "regular expression"),
        (COVER, '{ cases = ["*"], symptoms = ["slow"] }', "`symptoms` may list only"),
        ("Div(a, b)", "Div(a", "not valid ONNX text"),
        ("Div(a, b)", "Dvi(a, b)", "did you mean Div"),
        ("model =", "model_base64 =", "base64"),
        ("inputs.b", "inputs.c", "no input 'c'"),
        ("[-7, 7]", "[1, 2, 3]", "values that fit"),
    ],
)
def test_a_bad_file_is_refused(old, new, message, capsys):
    Path("known.toml").write_text(TEXT.replace(old, new))
    assert main(["conform", "--backend", FLOORING, "--known-failures", "known.toml"]) == 2
    error = capsys.readouterr().err
    assert message in error and "known.toml" in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "exactly one"),
        ("--backend nothing", "there is no backend"),
        ("--backend tract --only Sofmax", "matches nothing"),
        ("--backend tract --known-failures missing.toml", "cannot read"),
        ("--backend tract --junit no/r.xml", "no folder"),
        ("--backend tract --draft kept.toml", "exists"),
        ("--backend tract --scale nan", "scale"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    Path("kept.toml").write_text(TEXT)
    assert main(["conform", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("file", sorted(KNOWN_FAILURES.glob("*.toml")), ids=lambda file: file.stem)
def test_a_shipped_file_is_of_a_built_in_tool_and_can_be_read(file):
    assert any(file.stem in tools for tools in BUILT_IN.values())
    assert suite.shipped_file(file.stem) == file
    for entry in known.read(file):
        assert entry.reason.endswith("."), entry.name


def test_no_name_forges_a_line_of_the_reports(sit):
    forged = "x\nconforms     forged\x1b[2J"
    summary = sit(backends.div_floors, "format = 1")
    results = [replace(one, id=one.id + forged) for one in summary.results]
    names = {"subject": forged, "version": forged, "known_failures": Path(forged)}
    summary = replace(summary, results=results, **names)
    assert summary.failed
    junit = ElementTree.fromstring(render.junit(summary, strict_entries=False))
    texts = [*render.lines(summary), *junit.itertext()]
    texts += [value for element in junit.iter() for value in element.attrib.values()]
    assert not any("\nconforms " in text or "\x1b" in text for text in texts)
