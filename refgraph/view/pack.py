"""A page's data as JSON in which nothing is said twice. `assets/unpack.js` reads it.

It is one list. An item is a string, a number or the like; or a list of the positions of earlier
items; or such a list under the key "o", which stands for an object: its keys, then its values.
The last item is the whole.
"""

import json
from typing import Any

from refgraph.ir.collection import uncollected


@uncollected()
def packed(data: Any) -> str:
    """The text holds no `<`, so no name in it can end the element that it stands in."""
    items: list[Any] = []
    places: dict[Any, int] = {}

    def add(x: Any) -> int:
        item: Any
        if isinstance(x, dict):
            item = {"o": (add(tuple(x)), *map(add, x.values()))}
            key = dict, item["o"]
        else:
            item = tuple(map(add, x)) if isinstance(x, (list, tuple)) else x
            key = type(item), item
        if (place := places.setdefault(key, len(items))) == len(items):
            items.append(item)
        return place

    add(data)
    return json.dumps(items, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
