"""The examples in `docs/modules.md` run, and their assertions hold."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "modules.md"


def test_the_examples_run(capsys):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "manual"})
    assert capsys.readouterr().out.startswith("graph scaled(")
