"""The folder that shows a fault to someone who does not have refgraph."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from refgraph import InputError
from refgraph.check import check
from tests import support
from tests.check import backends
from tests.check.common import X, line_of_nodes, named
from tests.faults.cases import WRONG

WITHOUT_REFGRAPH = (
    "import runpy, sys; sys.modules['refgraph'] = None; sys.argv.pop(0);"
    " runpy.run_path(sys.argv[0], run_name='__main__')"
)


def repro(report, *arguments):
    command = [sys.executable, "-c", WITHOUT_REFGRAPH, report.reproducer / "repro.py", *arguments]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=report.reproducer.parent, env=environment, capture_output=True, text=True
    )


def assert_shows_the_fault(report):
    done = repro(report)
    assert done.returncode == 1 and done.stdout.endswith("The fault is there.\n"), done


@pytest.fixture(scope="module")
def finding(tmp_path_factory):
    return check(
        line_of_nodes(), {"x": X}, backend=named("wrong_tanh"), out=tmp_path_factory.mktemp("out")
    )


def test_the_folder_has_a_valid_model_and_matching_data(finding):
    folder = finding.reproducer
    files = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    data = {"test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"}
    assert files == {"model.onnx", "inputs.npz", "expected.npz", "report.json", "repro.py", *data}
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    x, y = (numpy_helper.to_array(onnx.load_tensor(folder / name)) for name in sorted(data))
    np.testing.assert_allclose(y, np.tanh(x), rtol=1e-6)
    support.assert_same(np.load(folder / "inputs.npz")["b"], x)
    support.assert_same(np.load(folder / "expected.npz")["c"], y)
    report = json.loads((folder / "report.json").read_text())
    assert (report["format"], report["node"]["name"], report["inputs"]) == (1, "third", ["b"])
    assert report["element"]["expected"] == y.item()


def test_the_script_tells_a_fault_from_its_mending(finding):
    assert_shows_the_fault(finding)
    mended = repro(finding, named("honest"))
    assert (mended.returncode, mended.stdout.splitlines()[-1]) == (0, "The fault is gone.")


def test_the_same_finding_is_written_once(finding):
    again = check(
        line_of_nodes(), {"x": X}, backend=named("wrong_tanh"), out=finding.reproducer.parent
    )
    assert list(finding.reproducer.parent.iterdir()) == [again.reproducer]


@pytest.mark.long
@pytest.mark.parametrize(
    "how",
    [
        {"backend": backends.wrong_tanh},
        {"backend": named("WrongTanh")},
        {"backend": named("scales"), "options": {"factor": "2"}},
        {"optimizer": named("softsign_for_tanh")},
        {"optimizer": named("renames_output")},
    ],
    ids=["a function", "a class", "an option", "an optimiser", "an interface"],
)
def test_the_script_runs_the_user_s_code(how, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "__package__", "")  # as for a file that is in no package
    assert_shows_the_fault(check(line_of_nodes(), {"x": X}, **how, out=tmp_path))


@pytest.mark.long
@pytest.mark.parametrize(
    ("how", "name"),
    [
        ({"backend": "onnx-reference"}, "softmax_opset11_flattens"),
        ({"optimizer": "onnx-inliner"}, "function_attribute_default"),
    ],
)
def test_the_script_holds_a_built_in_adapter(how, name, tmp_path):
    (case,) = (case for case in WRONG if case.name == name)
    assert_shows_the_fault(check(case.model, case.inputs, **how, out=tmp_path))


def test_the_script_of_a_hang_ends(tmp_path):
    model = support.parse("g (float x) => (float y) { y = Tanh(x) }")
    report = check(
        model, {"x": np.array(1, np.float32)}, backend=named("hangs"), timeout=0.5, out=tmp_path
    )
    done = repro(report)
    assert done.returncode == 1 and "Timeout" in done.stderr


def test_a_narrow_dtype_goes_only_in_the_protobufs(tmp_path):
    model = support.parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }")
    x = np.array([1, 2], ml_dtypes.bfloat16)
    report = check(model, {"x": x}, outputs=[x], out=tmp_path)
    assert not list(report.reproducer.glob("*.npz"))
    assert repro(report).returncode == 2  # no backend is known
    assert repro(report, named("honest")).returncode == 0


def test_nothing_is_written_without_a_fault(tmp_path):
    assert check(line_of_nodes(), backend=backends.honest, out=tmp_path / "out").reproducer is None
    assert not list(tmp_path.iterdir())


def test_a_bad_destination_is_refused_first(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is not a folder"):
        check(line_of_nodes(), backend=backends.honest, out=tmp_path / "file" / "out")


@pytest.mark.long
@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (backends.remembers, "after an earlier call"),
        (named("remembers"), "after an earlier call"),
        (backends.Accumulates, "after an earlier call"),
        (backends.clobbers, "overwrote its input"),
    ],
    ids=["stale", "stale in a worker", "a session", "feeds"],
)
def test_the_script_shows_a_fault_that_one_result_does_not(backend, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "__package__", "")
    model = support.parse("g (float[6] x) => (float[6] y) { a = Neg(x)  y = Sin(a) }")
    report = check(model, backend=backend, out=tmp_path)
    assert report.verdict == "violation" and reason in report.reason
    assert_shows_the_fault(report)
    assert repro(report, named("honest")).returncode == 0


def test_a_result_between_two_allowed_values_is_not_told_that_a_range_is_allowed():
    text = """g (float[1] x) => (float[1] y) <float tenth = {0.1}> {
        q = Div(x, tenth)  y = Floor(q) }"""
    feeds = {"x": np.float32([0.8])}
    report = check(support.parse(text), feeds, backend=lambda *_: [np.float32([7.5])])
    assert dict(report.lines())["allowed"] == "7 or 8"
