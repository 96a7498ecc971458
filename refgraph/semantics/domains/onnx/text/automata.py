"""Matching a regular expression without backtracking, by Thompson's construction.

All the states that a text can have reached advance together, one character at a time. So the time
is at most the length of the text times the size of the pattern, whatever the pattern.
"""

import re
from typing import NamedTuple, TypeAlias

from refgraph.errors import LimitError

MAX_STATES = 100_000
_END = 0


class Choice(NamedTuple):
    alternatives: list[list["Piece"]]


class Repeat(NamedTuple):
    piece: "Piece"
    least: int
    most: int | None


Piece: TypeAlias = str | Choice | Repeat
"""A string is a pattern of Python's `re` for one character, or for a place such as a line's end."""


class Automaton:
    def __init__(self, whole: Piece) -> None:
        self._states: list[tuple[re.Pattern[str] | None, list[int]]] = [(None, [])]
        """Each has what must match there, if anything, and the states that may follow."""
        self._start = self._link(whole, _END)

    def matches(self, text: str) -> bool:
        """Whether the whole text does."""
        reached = [self._start]
        for at in range(len(text) + 1):
            pending, reached, seen = reached, [], set()
            while pending:
                if (state := pending.pop()) in seen:
                    continue
                seen.add(state)
                test, following = self._states[state]
                if test is None:
                    pending += following
                elif match := test.match(text, at):
                    (reached if match[0] else pending).extend(following)
            if not reached:
                break
        return at == len(text) and _END in seen

    def _link(self, piece: Piece, then: int) -> int:
        """A state from which `piece` leads to `then`."""
        if isinstance(piece, str):
            return self._add([then], re.compile(piece))
        if isinstance(piece, Choice):
            starts = []
            for pieces in piece.alternatives:
                start = then
                for one in reversed(pieces):
                    start = self._link(one, start)
                starts.append(start)
            return self._add(starts)
        start = self._add(following := [then])
        if piece.most is None:
            following.append(self._link(piece.piece, start))
        for _ in range((piece.most or piece.least) - piece.least):
            start = self._add([then, self._link(piece.piece, start)])
        for _ in range(piece.least):
            start = self._link(piece.piece, start)
        return start

    def _add(self, following: list[int], test: re.Pattern[str] | None = None) -> int:
        if len(self._states) >= MAX_STATES:
            raise LimitError(f"the pattern is too large: it needs over {MAX_STATES:,} states")
        self._states.append((test, following))
        return len(self._states) - 1
