"""Draws the chapters' pictures with refgraph's own viewer: `python -m spec.draw_pictures`."""

import re
from pathlib import Path

from refgraph.ir import Program
from refgraph.notation import program
from refgraph.passes import fold_constants
from refgraph.view import as_graph

SPEC = Path(__file__).parent
FOLDER = SPEC / "pictures"


def example(chapter: str, start: str) -> Program:
    """The chapter's graph whose text starts so. A picture thus shows what the reader has read."""
    text = (SPEC / chapter).read_text(encoding="utf-8")
    found = re.search(f'{re.escape(start)}.*?(?="""|```)', text, re.DOTALL)
    assert found, f"{chapter} has no example that starts with {start}"
    return program(re.sub(r"^\.\.\. ", "", found[0], flags=re.MULTILINE))


def pictures() -> dict[str, str]:
    unfolded = example("folding.md", "g (int32[2] x)")
    views = {
        "calls": as_graph(example("calls.md", "net (float[2] x)"), expand=["*"], fuse=False),
        "chains": as_graph(example("chains.md", "twice ()"), fuse=False),
        "before-folding": as_graph(unfolded, fuse=False),
        "after-folding": as_graph(fold_constants(unfolded), fuse=False),
    }
    return {name: view.svg() for name, view in views.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, picture in pictures().items():
        (FOLDER / f"{name}.svg").write_text(picture, encoding="utf-8")
