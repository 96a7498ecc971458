"""The sizes that a main graph's dims may have, where its exporter has limited them."""

import math
import re
from collections.abc import Mapping

from refgraph.ir.graphs import Region

_KEY = "refgraph.range."
_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})?")


def as_metadata(ranges: Mapping[str, tuple[int, float]]) -> dict[str, str]:
    return {_KEY + k: f"{a}..{'' if b == math.inf else b}" for k, (a, b) in ranges.items()}


def range_of(main: Region, symbol: str) -> tuple[int, float]:
    """The least and the most."""
    found = _RANGE.fullmatch(main.metadata.get(_KEY + symbol, ""))
    return (int(found[1]), int(found[2]) if found[2] else math.inf) if found else (0, math.inf)


def nearest(main: Region, sizes: Mapping[str, int]) -> dict[str, int]:
    ranges = {name: range_of(main, name) for name in sizes}
    return {name: int(min(max(sizes[name], a), b)) for name, (a, b) in ranges.items()}
