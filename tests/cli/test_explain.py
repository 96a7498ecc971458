"""`refgraph explain`."""

import pytest

from refgraph.cli import main
from refgraph.graph import ops
from refgraph.semantics.table import DOMAINS, UNOFFICIAL, readings
from tests.documents.pages import CHAPTERS, STATED


@pytest.fixture
def explain(capsys):
    def text(*arguments, code=0):
        assert main(["explain", *arguments]) == code
        return capsys.readouterr()[bool(code)]

    return text


def test_it_shows_rules_versions_source_and_an_example(explain):
    text = explain("Softmax")
    for part in ("Softmax.C1.", "Version 13.", "Versions 1, 11.", "def softmax(", "Allowance"):
        assert part in text
    assert text.count(">>> op.Softmax([1000.0") == 1


def test_every_definition_has_its_text_before_its_source(explain):
    for domain, name in ((x.name, n) for x in (*DOMAINS.values(), UNOFFICIAL) for n in x.operators):
        versions = readings(domain, name)
        *pieces, _ = explain(f"{domain or 'ai.onnx'}.{name}").split("```python\n")
        for piece, operator in zip(pieces, dict.fromkeys(versions.values()), strict=True):
            assert ">>> " in piece, name
            assert ", ".join(map(str, operator.versions)) in piece, name


def test_it_shows_parameters_shapes_and_each_helper_once(explain):
    text = explain("ConvTranspose")
    for part in ("- `strides`: How far", "Shape `[N, maps * group, *sizes]`", "def _spread("):
        assert part in text
    assert text.count("def spreading(") == 1 and "](#" not in text


def test_an_opset_picks_the_version(explain):
    old, new = explain("Softmax", "--opset", "12"), explain("Softmax", "--opset", "13")
    assert "flattened" in old and "def softmax(" not in old
    assert "flattened" not in new and "def softmax(" in new


def test_an_opset_picks_between_the_standard_and_onnxruntime(explain):
    old, new = (explain("LayerNormalization", "--opset", opset) for opset in ("16", "17"))
    assert "Before opset 17" in old and "unofficial_norms.md" in old
    assert "Before opset 17" not in new and "unofficial_norms.md" not in new
    assert "C3.**" in explain("SimplifiedLayerNormalization.C3")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("matmul", "## MatMul\n"),
        ("Gather.C1", "## Gather\n"),
        ("BufferLoad", "## refgraph.BufferLoad\n"),
        ("chains", "# Chains\n"),
        ("Control flow", "# Control flow\n"),
        ("folding.md", "# Folding and rewriting\n"),
        ("ops.random.normal", "## ops.random.normal\n"),
        ("e1", "**E1.** Chains order two effects"),
    ],
)
def test_other_spellings(explain, name, start):
    assert explain(name).startswith(start)


def test_a_rule_ends_at_the_next(explain):
    assert "Only chain edges" in explain("E1") and "**E2.**" not in explain("E1")


def test_a_rule_comes_with_its_whole_example_and_its_code(explain):
    assert "leave graph doubling" in explain("L4") and "def loop(" in explain("L4")
    for label in STATED:
        text = explain(label)
        assert text.startswith(f"**{label}.** ") and text.count("```") % 2 == 0


def test_every_name_in_ops_has_its_text_and_its_code(explain):
    for name in ops.__all__:
        title, text, *rest = explain(f"ops.{name}").split("\n\n")
        assert title == f"## ops.{name}" and text.strip() and rest, name
    assert "def transpose(" in explain("ops.transpose")
    assert "Add.C1." in explain("ops.add")
    assert "`ops.random.uniform`" in explain("ops.random")


def test_no_chapter_hides_an_operator():
    operators = {name.lower() for domain in DOMAINS.values() for name in domain.operators}
    assert operators.isdisjoint(chapter.stem for chapter in CHAPTERS)


def test_a_terminal_gets_no_markup(explain, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "Relu" in explain("Relu") and "```" not in explain("Relu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Sofmax"], "did you mean Softmax"),
        (["LayerNorm"], "did you mean LayerNormalization"),
        (["qqqq"], "README.md"),
        ([""], "no operator"),
        (["chain"], "did you mean chains"),
        (["ops.matmull"], "did you mean ops.matmul"),
        (["ops.__doc__"], "has no ops.__doc__"),
        (["E99"], "E1 to E"),
        (["Gather.C9"], "no constraint Gather.C9"),
        (["Gelu", "--opset", "9"], "from opset 20 on"),
    ],
)
def test_refusals(explain, arguments, message):
    error = explain(*arguments, code=2)
    assert message in error and error.count("\n") == 1
