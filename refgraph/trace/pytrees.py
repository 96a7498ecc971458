"""Arguments and results that nest: lists, tuples, dicts and dataclasses around tensors."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple


class Layer:
    """The base of both kinds of module. A layer holds weights, and is never opened as a tree."""


class Slot(NamedTuple):
    """Marks where a leaf was taken out."""

    position: int


def branches(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """The children with their keys, or None if it is no container."""
    if isinstance(tree, Layer | Slot):
        return None
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return enumerate(tree)
    if isinstance(tree, dict):
        return tree.items()
    if dataclasses.is_dataclass(type(tree)):
        names = (field.name for field in dataclasses.fields(tree))
        return ((name, getattr(tree, name)) for name in names if hasattr(tree, name))
    return None


def split(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """The tree with a `Slot` for each leaf, and the leaves."""
    leaves: list[Any] = []

    def take(leaf: Any) -> Slot:
        leaves.append(leaf)
        return Slot(len(leaves) - 1)

    return map_leaves(take, tree, is_leaf), leaves


def fill(skeleton: Any, leaves: Sequence[Any]) -> Any:
    return map_leaves(lambda slot: leaves[slot.position], skeleton, is_slot)


def is_slot(item: object) -> bool:
    return isinstance(item, Slot)


def map_leaves(change: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """A container without leaves is kept as it is; the others are copied."""
    if is_leaf(tree):
        return change(tree)
    before = dict(branches(tree) or ())
    after = {key: map_leaves(change, child, is_leaf) for key, child in before.items()}
    if all(after[key] is child for key, child in before.items()):
        return tree
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(after.values())
    rebuilt = copy.copy(tree)
    for key, child in after.items():
        if isinstance(tree, dict):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)  # the dataclass may be frozen
    return rebuilt


def copies(tree: Any, original: Any) -> Iterator[Any]:
    """The containers that `fill` made for `tree`, which are not those of the original."""
    if tree is not original and (children := branches(original)) is not None:
        yield tree
        for (_, child), (_, old) in zip(branches(tree) or (), children, strict=True):
            yield from copies(child, old)


def ends(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Everything in the tree that is no container, with the keys that lead to it."""
    children = branches(tree)
    if children is None:
        yield path, tree
    for key, child in children or ():
        yield from ends(child, (*path, key))
