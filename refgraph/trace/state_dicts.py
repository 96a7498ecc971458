"""Checking a state dict against the weights of a module, before any of them is changed."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from refgraph.driver.buffer import array_of, is_unloaded
from refgraph.engine.session import never_loaded
from refgraph.errors import InputError, RefgraphError
from refgraph.graph import Weight
from refgraph.graph.shape import forms_of
from refgraph.graph.type import ir_type
from refgraph.ir import values
from refgraph.ir.dtypes import Array
from refgraph.trace.model_weights import Held
from refgraph.trace.tensor import Tensor

H = TypeVar("H", Tensor, Weight)


def match_state(
    held: Iterable[tuple[str, H]], state: Mapping[str, Any], strict: bool
) -> list[tuple[str, H, Any]]:
    """For each path, what the state has under it, or under another path to the same weight."""
    paths = dict(held)
    given = {id(one): state[path] for path, one in paths.items() if path in state}
    faults = {
        "lacks": [path for path, one in paths.items() if id(one) not in given],
        "has the unknown": [name for name in state if name not in paths],
    }
    if strict and any(faults.values()):
        found = (f"{fault} {some(names)}" for fault, names in faults.items() if names)
        raise InputError(f"the state {', and '.join(found)}")
    return [
        (path, one, state.get(path, given[id(one)]))
        for path, one in paths.items()
        if id(one) in given
    ]


def checked(name: str, weight: Held, given: Any, auto_cast: bool = False) -> Array:
    """What is given for a weight, as an array of the weight's type."""
    if is_unloaded(given):
        raise never_loaded(name)
    try:
        array = array_of(given)
    except RefgraphError as error:
        raise error.at(f"the weight {name!r}") from None
    dtype = weight.dtype.to_numpy()
    if auto_cast and {array.dtype.name, dtype.name} == {"float32", "bfloat16"}:
        array = array.astype(dtype)
    if array.dtype != dtype or values.shapes_differ(array.shape, forms_of(weight.shape)):
        found = values.type_of(values.Tensor.of(array))
        raise InputError(f"the weight {name!r} is {ir_type(weight.type)}, but is given {found}")
    return np.asarray(array, order="C")


def check_ties(arrays: Iterable[tuple[str, Held, Array]]) -> None:
    first: dict[int, tuple[str, Array]] = {}
    for path, weight, array in arrays:
        other, known = first.setdefault(id(weight), (path, array))
        if known is not array and known.tobytes() != array.tobytes():
            raise InputError(f"{other!r} and {path!r} are one weight, but are given two values")


def some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
