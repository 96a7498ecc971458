import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cuda import on_a_gpu


def test_it_starts_beside_installed_packages_of_the_same_names(tmp_path):
    for name in ("tests", "benchmarks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    done = subprocess.run(
        [sys.executable, "-c", "import benchmarks.cuda, tests.cuda.on_a_gpu"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_it_names_what_is_missing(monkeypatch):
    monkeypatch.setattr(on_a_gpu, "find_spec", lambda module: module != "PIL")
    with pytest.raises(SystemExit, match="lacks pillow"):
        on_a_gpu.main([])
    with pytest.raises(SystemExit, match="the parts are tests, pytorch, suite-1"):
        on_a_gpu.main(["suite"])


def test_a_part_that_fails_stops_no_other(machine, monkeypatch, capfd):
    monkeypatch.setattr(on_a_gpu, "NEEDED", {})
    parts = {"first": ["no_such_module"], "second": ["site"], "third": ["site"]}
    monkeypatch.setattr(on_a_gpu, "PARTS", parts)
    with pytest.raises(SystemExit, match="True"):
        on_a_gpu.main(["first", "second"])
    lines = capfd.readouterr().out.splitlines()
    assert [line.partition(" in ")[0] for line in lines[-2:]] == ["first: FAILED", "second: passed"]
