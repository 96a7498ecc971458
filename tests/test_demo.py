import runpy
from pathlib import Path


def test_the_demo_passes_a_sound_backend_and_names_a_planted_fault(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples/demo.py"), run_name="__main__")
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert ["conforms", "onnxruntime"] in lines
    assert ["node", "Gelu"] in lines
    assert len(list(tmp_path.glob("build/findings/*/repro.py"))) == 1
