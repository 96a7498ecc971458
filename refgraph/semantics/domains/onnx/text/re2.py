"""Regular expressions in RE2's syntax, read into an automaton.

Python's `re` tests the single characters. Its syntax differs from RE2's in many details, so each
piece is read and written out again; none is passed through. What RE2 refuses, such as a
backreference or a lookahead, is refused here too.
"""

import re
import sys
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from typing import TypeAlias

from refgraph.errors import LimitError
from refgraph.semantics.domains.onnx.text.automata import Automaton, Choice, Piece, Repeat
from refgraph.semantics.rules import Rule

SYNTAX = Rule("`pattern` is a regular expression in RE2's syntax.")

MAX_REPEAT = 1000

Ranges: TypeAlias = list[tuple[int, int]]
"""A set of code points, as pairs of a first and a last."""

# Each pair of characters is a range.
_PERL_CLASSES = {"d": "09", "s": "\t\n\f\r  ", "w": "09AZ__az"}
_POSIX_CLASSES = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ANCHORS = {"A": r"\A", "z": r"\Z", "b": r"(?a:\b)", "B": r"(?!(?a:\b))"}
_SIGNS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_REPEAT = r"([*+?]|\{(0|[1-9][0-9]{0,8})(?:,(0|[1-9][0-9]{0,8})?)?\})\??"


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Automaton:
    try:
        reader = _Reader(pattern)
        whole = reader.alternatives(set())
        reader.expect(not reader.take(r"\)"), "a ) closes nothing")
        return Automaton(whole)
    except RecursionError:
        raise LimitError("the groups of the pattern nest too deeply") from None


class _Reader:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._at = pattern, 0

    def take(self, expression: str) -> re.Match[str] | None:
        """Moves past what comes next, if it matches."""
        match = re.compile(expression, re.DOTALL).match(self._pattern, self._at)
        self._at = match.end() if match else self._at
        return match

    def expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            SYNTAX.fail(f"{otherwise}, at position {self._at} of {self._pattern!r}")

    def alternatives(self, flags: set[str]) -> Choice:
        """Reads up to the end of a group. Flags that are set on the way last until there."""
        pieces: list[Piece] = []
        options = [pieces]
        repeatable = False
        while not self.take(r"(?=\))|\Z"):
            if repeat := self.take(_REPEAT):
                self.expect(repeatable, "there is nothing to repeat")
                counts = [int(count) for count in repeat.groups()[1:] if count]
                in_order = counts == sorted(counts) and max(counts, default=0) <= MAX_REPEAT
                self.expect(in_order, f"the counts are out of order or above {MAX_REPEAT}")
                # Whether a repeat is greedy does not matter to a full match.
                least, most = _SIGNS.get(repeat[1]) or (counts[0], counts[-1])
                pieces[-1] = Repeat(pieces[-1], least, None if repeat[1].endswith(",}") else most)
                repeatable = False
            elif self.take(r"\|"):
                pieces, repeatable = [], False
                options.append(pieces)
            elif quoted := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                pieces += [_class([(ord(c), ord(c))], flags) for c in quoted[1]]
                repeatable = bool(pieces)
            elif change := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                flags = _changed(flags, change)
                repeatable = bool(pieces)
            else:
                pieces.append(self._atom(flags))
                repeatable = True
        return Choice(options)

    def _atom(self, flags: set[str]) -> Piece:
        if group := self.take(r"\((?:\?([imsU]*)(?:-([imsU]+))?:|\?P?<\w+>|(?!\?))"):
            inner = self.alternatives(_changed(flags, group))
            self.expect(self.take(r"\)"), "a ( is not closed")
            return inner
        self.expect(not self.take(r"\("), "RE2 has no such group")
        if self.take(r"\."):
            return "(?s:.)" if "s" in flags else "."
        if edge := self.take(r"[$^]"):
            return f"(?m:{edge[0]})" if "m" in flags else {"^": r"\A", "$": r"\Z"}[edge[0]]
        if anchor := self.take(r"\\([AzbB])"):
            return _ANCHORS[anchor[1]]
        if self.take(r"\\C"):
            raise LimitError(r"refgraph matches characters, so a pattern cannot use \C for a byte")
        if opening := self.take(r"\[(\^?)"):
            members = [self._member(flags)]
            while not self.take(r"\]"):
                members.append(self._member(flags))
            return _one_of(members, negated=bool(opening[1]))
        if named := self._named(flags):
            return named
        code = self._character()
        return _class([(code, code)], flags)

    def _member(self, flags: set[str]) -> str:
        """One item between brackets."""
        if posix := self.take(r"\[:(\^?)(.*?):\]"):
            self.expect(posix[2] in _POSIX_CLASSES, f"there is no class {posix[0]}")
            return _class(_ranges(_POSIX_CLASSES[posix[2]]), flags, negated=bool(posix[1]))
        if named := self._named(flags):
            return named
        first = self._character()
        last = self._character() if self.take(r"-(?!\])") else first
        self.expect(first <= last, "a range runs backward")
        return _class([(first, last)], flags)

    def _named(self, flags: set[str]) -> str | None:
        if perl := self.take(r"\\([dswDSW])"):
            return _class(_ranges(_PERL_CLASSES[perl[1].lower()]), flags, perl[1].isupper())
        if not (match := self.take(r"\\([pP])(?:\{(\^?)(\w*)\}|(\w))")):
            return None
        name = match[3] or match[4] or ""
        if len(name) > 2 and name != "Any":
            raise LimitError(f"refgraph knows Unicode's categories, but no script such as {name}")
        ranges = [
            (first, last)
            for category, first, last in _categories()
            if name == "Any" or (category != "Cn" and name in (category, category[0]))
        ]
        self.expect(ranges, f"there is no class {match[0]}")
        return _class(ranges, flags, negated=(match[1] == "P") != bool(match[2]))

    def _character(self) -> int:
        if octal := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(octal[1], 8)
        if hexadecimal := self.take(r"\\x(?:\{([0-9a-fA-F]+)\}|([0-9a-fA-F]{2}))"):
            code = int(hexadecimal[1] or hexadecimal[2], 16)
            self.expect(code <= sys.maxunicode, "there is no such character")
            return code
        if control := self.take(r"\\([afnrtv])"):
            return ord(_CONTROLS[control[1]])
        plain = self.take(r"[^\\]|\\(?![0-9A-Za-z])[\x00-\x7f]")
        self.expect(plain, "RE2 has no such escape, or the pattern ends too early")
        assert plain
        return ord(plain[0][-1])


def _changed(flags: set[str], change: re.Match[str]) -> set[str]:
    return (flags | set(change[1] or "")) - set(change[2] or "")


def _ranges(pairs: str) -> Ranges:
    return list(zip(map(ord, pairs[::2]), map(ord, pairs[1::2]), strict=True))


def _class(ranges: Ranges, flags: set[str], negated: bool = False) -> str:
    inside = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
    return f"(?{'i' * ('i' in flags)}:[{'^' * negated}{inside}])"


def _one_of(members: list[str], negated: bool) -> str:
    """One character that is in a member."""
    return f"(?{'!' if negated else '='}{'|'.join(members)})(?s:.)"


@cache
def _categories() -> list[tuple[str, int, int]]:
    """Each run of code points with one general category."""
    runs = []
    codes = range(sys.maxunicode + 1)
    for category, run in groupby(codes, lambda code: unicodedata.category(chr(code))):
        members = list(run)
        runs.append((category, members[0], members[-1]))
    return runs
