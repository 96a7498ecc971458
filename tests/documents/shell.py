"""Runs the commands that a page shows, as if its reader had typed them."""

import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from refgraph.cli import BAD_INPUT, main
from tests.documents.pages import ROOT

# The tools are those of this environment, and make has nothing left to install.
_PYTHON, _VENV = shlex.quote(sys.executable), shlex.quote(sys.prefix)
_TOOLS = f"""set -eo pipefail
python() {{ {_PYTHON} "$@"; }}
pytest() {{ python -m pytest "$@"; }}
refgraph() {{ python -m refgraph.cli "$@"; }}
make() {{ command make --silent VENV={_VENV} --old-file={_VENV}/installed-dev "$@"; }}
"""


class Command(NamedTuple):
    line: str
    shown: str = ""

    def check(self, place):
        """Fails unless it gives the output that is shown, or succeeds where none is."""
        code, out, err = _run(self.line)
        report = f"{place}: `{self.line}` exited with {code}:\n{err}{out}"
        if not self.shown.strip():
            assert code == 0, report
            return
        assert code != BAD_INPUT or self.shown.startswith("refgraph: "), report
        assert "Traceback" not in err, report
        assert any(_matches(self.shown, found) for found in (out, err + out)), report


def commands(block):
    """A `console` block marks its commands with `$`, and an `sh` block has nothing else."""
    text = re.sub(r" *\\\n *", " ", block.text)
    if block.kind == "sh":
        lines = [(line, "") for line in text.splitlines()]
    else:
        before, *parts = re.split(r"^\$ ", text, flags=re.M)
        assert not before, f"{block.place} does not start with a command"
        lines = [part.split("\n", 1) for part in parts]
    bare = ((re.sub(r"(^|\s+)# .*", "", line), shown) for line, shown in lines)
    return [Command(line, shown) for line, shown in bare if line]


def _matches(shown, found):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # A line of dots may also stand for no line at all.
    shown = re.sub(r"\s*^ *\.\.\.$\s*", "...", shown, flags=re.M)
    return doctest.OutputChecker().check_output(shown, found, flags)


def _run(line):
    in_a_clone = Path("refgraph").is_dir()
    if line.startswith("refgraph ") and not in_a_clone and not set(line) & set("|&;<>*$"):
        # In this process, which saves the imports.
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            return main(shlex.split(line)[1:]), out.getvalue(), err.getvalue()
    environment = {**os.environ, "PYTHONPATH": str(Path.cwd() if in_a_clone else ROOT)}
    done = subprocess.run(
        ["bash", "-c", _TOOLS + line], capture_output=True, text=True, env=environment, timeout=900
    )
    return done.returncode, done.stdout, done.stderr
