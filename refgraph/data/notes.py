"""What the generator notes on an input, so that other valid feeds can be drawn for it later."""

import json
from typing import Any, NamedTuple

from refgraph.data.elements import ANY, Interval
from refgraph.ir.graphs import Port

_KEY = "refgraph.fuzz.v1"


class Note(NamedTuple):
    shape: tuple[int, ...]
    """A shape for which the graph has a result. For a sequence, that of its items."""
    domain: Interval = ANY
    exactly: Any = None
    """The one value that it may have, as nested lists. For a map, its keys."""
    length: int = 1
    """How many tensors a sequence or an optional holds."""

    @property
    def metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(self)}


def note_on(port: Port) -> Note | None:
    try:
        shape, domain, exactly, length = json.loads(port.metadata[_KEY])
        return Note(tuple(shape), Interval(*domain), exactly, length)
    except (KeyError, TypeError, ValueError):
        return None  # a note is only ever a hint
