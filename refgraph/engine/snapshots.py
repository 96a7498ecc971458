"""A model's own copy of its weights, so that no engine sees a later change to an array.

A fast engine packs some weights and reads others in place, and so would mix old values with new.
"""

import mmap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.extent import check_depth
from refgraph.ir.graphs import Function, Node, Program, Region

_HOLDERS = {
    Program: ("main", "functions"),
    Function: ("body", "attributes"),
    Region: ("constants", "nodes"),
    Node: ("attributes",),
}
"""The fields that may lead to an array."""

_PLAIN = {int, float, str}


def snapshot(array: Array) -> Array:
    """The array itself if nothing can write its memory, and otherwise a copy of that kind."""
    if _is_immutable(array):
        return array
    # An axis that is broadcast stays so.
    stored = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    if array.dtype.hasobject:
        copy = stored.copy()
    else:
        copy = np.ndarray(stored.shape, stored.dtype, stored.tobytes())
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def with_snapshots(holder: Any) -> Any:
    """A program, or a dict of arrays, with a snapshot for each array. What holds none is kept."""
    return _visit(holder, {}, 0)


def _visit(item: Any, done: dict[int, Any], regions: int) -> Any:
    if type(item) is Node and all(map(_needs_none, item.attributes.values())):
        return item
    if id(item) in done:
        return done[id(item)]
    if isinstance(item, np.ndarray):
        return done.setdefault(id(item), snapshot(item))
    if isinstance(item, Region):
        check_depth(regions)
        regions += 1
    parts: Iterable[tuple[Any, Any]]
    if isinstance(item, Mapping):
        parts = item.items()
    elif type(item) is tuple:
        parts = enumerate(item)
    else:
        parts = [(name, getattr(item, name)) for name in _HOLDERS.get(type(item), ())]
    changed: dict[Any, Any] = {}
    for key, old in parts:
        if type(old) not in _PLAIN and (new := _visit(old, done, regions)) is not old:
            changed[key] = new
    if not changed:
        result = item
    elif isinstance(item, Mapping):
        result = {**item, **changed}
    elif isinstance(item, tuple):
        result = tuple(changed.get(position, x) for position, x in enumerate(item))
    else:
        result = replace(item, **changed)
    return done.setdefault(id(item), result)


def _needs_none(attribute: Any) -> bool:
    if type(attribute) is tuple:
        return _PLAIN.issuperset(map(type, attribute))
    return _is_immutable(attribute) if type(attribute) is np.ndarray else type(attribute) in _PLAIN


def _is_immutable(array: Array) -> bool:
    """An array's own flag does not tell: another view may write, or the flag may be set back."""
    owner: Any = array.base
    if type(owner) is bytes:
        return True
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, bytes | mmap.mmap) and memoryview(owner).readonly
