"""Whatever the code under test does, the check ends with a verdict or with one clear message."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from refgraph import InputError
from refgraph.backends.adapters import TELEMETRY_OFF
from refgraph.backends.backend import Backend
from refgraph.check import check
from refgraph.check.case import Case, Settings
from refgraph.check.system import SystemUnderTest
from refgraph.onnx import from_proto
from tests import support
from tests.check.common import X, line_of_nodes, named

ONLY_TANH = "g (float[4,6] x) => (float[4,6] y) { y = Tanh(x) }"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def run_twice(function):
    case = Case(from_proto(line_of_nodes()), {"x": X})
    with closing(Backend(named(function), "backend", {}, 60, 2**33)) as backend:
        return [int(SystemUnderTest(backend, Settings()).run(case).results[0]) for _ in range(2)]


@pytest.mark.parametrize(
    ("function", "reason", "limits"),
    [
        ("aborts", "died of Abort", {}),
        ("exits", "exited with code 7: giving up", {}),
        ("raises", "raised KeyError: 'no kernel'", {}),
        ("returns_a_dict", "returned dict, not a list", {}),
        ("hangs", "hung: no answer in 0.5 s", {"timeout": 0.5}),
        pytest.param("hoards", "ran out of memory", {"memory": 2**28}, marks=linux_only),
    ],
)
def test_a_failure_is_a_verdict(function, reason, limits):
    report = check(support.parse(ONLY_TANH), backend=named(function), **limits)
    assert report.verdict == "crash" and reason in report.reason


def test_the_check_goes_on_after_a_segfault_and_finds_its_node():
    report = check(line_of_nodes(), backend=named("segfaults"))
    assert (report.verdict, report.node.name) == ("crash", "third")
    assert "Segmentation fault" in report.reason


def test_dying_on_an_undefined_run_is_allowed():
    text = "g (float[1] x) => (int32[1] y) { t = Tanh(x)  u = Log(t)  y = Cast<to=6>(u) }"
    report = check(support.parse(text), {"x": X[0, :1]}, backend=named("aborts"))
    assert report.verdict == "inconclusive" and "died of" in report.reason


def test_a_declined_model_is_unsupported():
    report = check(line_of_nodes(), backend=named("declines"))
    assert (report.verdict, report.reason) == ("unsupported", "no Tanh here")


def test_a_backend_may_use_its_standard_streams(capfd):
    assert check(line_of_nodes(), backend=named("chatters")).verdict == "conforms"
    assert capfd.readouterr() == ("", "")


def test_one_process_serves_every_run():
    first, second = run_twice("tells_its_process")
    assert first == second != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


def test_a_built_in_backend_s_process_serves_the_next_check_too(monkeypatch):
    assert check(line_of_nodes(), backend="onnx-reference").verdict == "conforms"
    monkeypatch.setattr(sys, "executable", "no such program")
    assert check(line_of_nodes(), backend="onnx-reference").verdict == "conforms"
    with pytest.raises(FileNotFoundError):
        check(line_of_nodes(), backend="onnxruntime")


def wait_for_the_end_of(pids):
    def lives(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # a zombie's is empty
        except OSError:
            return False

    deadline = time.monotonic() + 10
    while (left := list(filter(lives, pids))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


@linux_only
def test_what_the_backend_started_ends_with_it():
    wait_for_the_end_of(run_twice("starts_a_child"))


@linux_only
def test_a_backend_stuck_in_native_code_ends_with_a_killed_command(tmp_path):
    os.mkfifo(pipe := tmp_path / "pids")
    command = ["conform", "--only", "vectors/Abs", "--backend", named("spins_with_children")]
    command += ["--option", f"pipe={pipe}"]
    with subprocess.Popen([sys.executable, "-m", "refgraph.cli", *command]) as process:
        pids = list(map(int, pipe.read_text().split()))
        process.kill()
    assert len(pids) == 3
    wait_for_the_end_of(pids)


def test_a_worker_outlives_the_thread_that_started_it():
    case, backends, pids = Case(from_proto(line_of_nodes()), {"x": X}), [], []

    def start():
        backends.append(Backend(named("tells_its_process"), "backend", {}, 60, 2**33))
        pids.append(SystemUnderTest(backends[0], Settings()).run(case).results)

    (thread := threading.Thread(target=start)).start()
    thread.join()
    time.sleep(0.3)
    with closing(backends[0]) as backend:
        assert [SystemUnderTest(backend, Settings()).run(case).results] == pids


@pytest.mark.parametrize("own", [None, "some/folder"])
def test_the_backend_s_children_get_the_user_s_own_search_path(own, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", own or "")
    if own is None:
        monkeypatch.delenv("PYTHONPATH")
    assert check(line_of_nodes(), backend=named("tells_its_search_path")).reason == str(own)


def test_a_process_that_raised_is_not_kept_for_the_next_check(monkeypatch):
    text = "g (bfloat16[1] x) => (bfloat16[1] y) { y = Tanh(x) }"
    assert check(support.parse(text), backend="onnxruntime").verdict == "unsupported"
    monkeypatch.setattr(sys, "executable", "no such program")
    with pytest.raises(FileNotFoundError):
        check(line_of_nodes(), backend="onnxruntime")


def test_telemetry_is_off_before_the_backend_is_imported(tmp_path, monkeypatch):
    for name in TELEMETRY_OFF:
        monkeypatch.delenv(name, raising=False)
    (file := tmp_path / "mine.py").write_text(
        f"import os\nseen = [os.environ[name] for name in {list(TELEMETRY_OFF)}]\n"
        "def run(model, feeds): raise NotImplementedError(' '.join(seen))"
    )
    assert check(line_of_nodes(), backend=f"{file}:run").reason == "1 false false"


def test_openvino_cannot_reach_its_telemetry_package():
    from refgraph.backends.adapters import for_openvino  # noqa: F401

    assert sys.modules["openvino_telemetry"] is None


def test_a_missing_package_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "tract.py").write_text("raise ModuleNotFoundError('No module named tract')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"tract is not installed.*pip install tract"):
        check(line_of_nodes(), backend="tract")


def test_an_entry_point_names_a_backend(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[refgraph.backends]\nmine = tests.check.backends:wrong_tanh\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert check(line_of_nodes(), backend="mine").node.name == "third"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"backend": "onnxruntim"}, "no backend 'onnxruntim'.*onnxruntime"),
        ({"backend": "nowhere.py:run"}, "there is no file nowhere.py"),
        ({"backend": "no_such_module:run"}, "No module named 'no_such_module'"),
        ({"backend": named("absent")}, "no attribute 'absent'"),
        ({"backend": named("not_a_function")}, r"not a function of \(model, feeds\)"),
        ({"backend": lambda model: model}, r"cannot be called with \(model, feeds\)"),
        ({"backend": "onnxruntime", "options": {"level": "9"}}, "level is one of"),
        ({"optimizer": "onnxsim", "options": {"level": "all"}}, "no option 'level'"),
        ({"backend": "onnxruntime", "options": {"provider": "No"}}, "has no No, only .*CPU"),
        ({"backend": "openvino", "options": {"device": "NOPE"}}, "device=NOPE.*its devices.*CPU"),
        ({"backend": "openvino", "options": {"device": "AUTO"}}, "does not say which device"),
        ({"optimizer": "refgraph", "options": {"patterns": "nope"}}, "with patterns=nope"),
        ({"backend": "onnxruntime", "timeout": 0}, "above 0"),
    ],
)
def test_a_bad_name_or_function_is_bad_input(how, message):
    with pytest.raises(InputError, match=message):
        check(line_of_nodes(), **how)
