"""Short text for numbers and types, and how much room text takes."""

import json
import unicodedata
from functools import lru_cache
from typing import Any

from refgraph.errors import printable
from refgraph.view.overlays import Entry

_NARROW, _WIDE = frozenset(" .,:;/|!'()[]-·fijlrtI"), frozenset("mwMW@%…")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def amount(number: float) -> str:
    """Three digits and a prefix, as in 1.18 M."""
    for prefix in ("", " k", " M", " G", " T"):
        if number < 999.5:
            return f"{number:.3g}{prefix}"
        number /= 1000
    return f"{number:.3g} P"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 0.9995 else ("ms", 1e-3)
    unit, size = ("µs", 1e-6) if seconds < 0.9995e-3 else (unit, size)
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"


def share_of_allowance(ratio: float) -> str:
    if ratio == 0:
        return "exact"
    if ratio <= 1:
        return f"{ratio:.0%} of allowed" if ratio >= 0.01 else "<1% of allowed"
    if ratio == float("inf"):
        return "not allowed"
    return f"{ratio:.3g}× allowed" if ratio < 999.5 else f"{amount(ratio)}× allowed"


def shape(value: Entry) -> str:
    """A value's type as an edge shows it. float32 goes without saying."""
    tensor = value["tensor"]
    if not tensor or tensor["shape"] is None:
        return "" if value["chain"] else value["type"] or ""
    kind = "buffer " * value["type"].startswith("buffer") + tensor["type"]
    text = f"{kind.removesuffix('float32').strip()}[{'×'.join(map(str, tensor['shape']))}]"
    return "scalar" if text == "[]" else text


def attribute(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['type']}{value['shape']}"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, list):
        items = (json.dumps(x) if isinstance(x, str) else attribute(x) for x in value)
        return clipped(f"[{', '.join(items)}]", 2000)
    return clipped(str(value), 2000)


def clipped(text: str, most: int) -> str:
    """One line, of characters that XML allows, with the middle left out if it is too long."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"
    return printable(text)


@lru_cache(maxsize=4096)
def width(text: str, size: float) -> int:
    """In pixels, in a font like Helvetica. A picture is made with no font at hand."""
    return round(size * sum(map(_advance, text)))


def _advance(character: str) -> float:
    if character in _WIDE:
        return 0.88
    if unicodedata.east_asian_width(character) in "WF":
        return 1
    return 0.31 if character in _NARROW else 0.7 if character.isupper() else 0.57
