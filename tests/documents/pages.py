"""The pages of the specification and the manual, with their fenced blocks and their rules."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted(ROOT.glob("spec/*.md"))
PAGES = [ROOT / "README.md", *CHAPTERS, *sorted(ROOT.glob("docs/**/*.md"))]

FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.M | re.S)
_RULE = re.compile(r"^\*\*([A-Z]\d+)\.\*\* (.*?)(?:\n(>.*?))?(?:\n\n|\n?\Z)", re.M | re.S)
_FILE = re.compile(r"# (At the end of )?(\S+\.\w+)\n")


class Block(NamedTuple):
    kind: str
    text: str
    place: str

    @property
    def file(self):
        """The file that its first line names, if any."""
        match = _FILE.match(self.text)
        return match and Path(match[2])

    def save(self):
        appends = _FILE.match(self.text)[1]
        assert self.file.exists() or not appends, f"{self.place}: there is no {self.file}"
        with self.file.open("a" if appends else "w", encoding="utf-8") as file:
            file.write("\n\n" * bool(appends) + self.text)


def read(path):
    return path.read_text(encoding="utf-8")


def name(path):
    return path.relative_to(ROOT).as_posix()


def blocks(text, page=""):
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        yield Block(match[1], textwrap.dedent(match[2]), f"{page}:{line}")


RULES = [rule for chapter in CHAPTERS for rule in _RULE.findall(FENCE.sub("", read(chapter)))]
STATED = {label: (" ".join(text.split()), links) for label, text, links in RULES}
"""For each label, the text of the rule and the line that names its code and its tests."""
