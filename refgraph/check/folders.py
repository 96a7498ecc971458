"""Keeping the names of the user's folders out of what is sent to others."""

import os
import re
import sys
import zlib
from collections.abc import Collection
from pathlib import Path

_ROOT = r"(?:/|~/|(?:\.\./)+|[A-Za-z]:[\\/]|\\\\)"
_PART = r"""[^\s'"`()\[\]<>,;:/\\]+"""


def without_folders(text: str, names: Collection[str] = (), known: Collection[Path] = ()) -> str:
    """The text with only the last part of each absolute path.

    `names` look like paths and are none, as a node's `/encoder/Add`. A folder with a space in its
    name is recognised in quotes, before another separator, or by being `known`.
    """
    own = {os.getcwd(), os.path.expanduser("~"), sys.prefix, *map(str, known)}
    starts = [re.escape(one) + r"[\\/]+" for one in sorted(own, key=len)[::-1] if len(one) > 3]
    folder = rf"{_PART}(?: {_PART})?[\\/]+"
    bare = rf"(?:(?<![\w.:/\\])|(?<=file://)|(?<=:)(?!//))(?:{'|'.join([*starts, _ROOT])})"
    quoted = rf"""(?<=['"]){_ROOT}[^'"\n]*(?=['"])"""

    def last(found: re.Match[str]) -> str:
        path = found[0]
        if path.split(" ")[0].rstrip(".") in names or path in names:
            head, space, rest = path.partition(" ")
            return path if path in names else head + space + without_folders(rest, names, known)
        return re.split(r"[\\/]", path.rstrip("/\\"))[-1] or path

    return re.sub(rf"{quoted}|{bare}(?:{folder})*(?:{_PART})?", last, text)


def trail(path: str) -> list[int]:
    """One byte for each folder on the way to a file: enough for `repro.py` to find the way again
    on this machine, and too little to tell the names from."""
    return [zlib.crc32(os.fsencode(part)) % 256 for part in Path(path).parent.parts[1:]]
