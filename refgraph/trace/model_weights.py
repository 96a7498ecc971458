"""The weights that an object holds, their names, and where that puts the object in its model."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

from refgraph.driver.buffer import array_of
from refgraph.errors import GraphError
from refgraph.graph import Weight
from refgraph.graph.hidden_inputs import External
from refgraph.ir.dtypes import Array
from refgraph.trace.frames import Frame, Trace
from refgraph.trace.pytrees import Layer
from refgraph.trace.tensor import Tensor

Held: TypeAlias = Tensor | Weight

_WEIGHTS = (Tensor, Weight)
_CONTAINERS = (list, tuple, dict)
_HOLDS = (*_WEIGHTS, *_CONTAINERS, Layer)


class GraphLayer(Layer):
    """A module that holds `Weight`s and is called with a graph's own values."""

    def _weights(self) -> list[tuple[str, Weight]]:
        return [(path, one) for path, one in below(self) if isinstance(one, Weight)]

    def _name_weights(self) -> list[tuple[str, Weight]]:
        """Names each weight after its first path."""
        held = self._weights()
        if len(dict(held)) < len({(path, id(one)) for path, one in held}):
            twice = Counter(path for path, _ in held).most_common(1)[0][0]
            raise GraphError(f"two weights of one module are named {twice!r}")
        for path, weight in reversed(held):
            weight.name = path
        return held

    def _loaded(self) -> dict[str, Array]:
        """The values that were loaded, by name. Weights are renamed only if their names clash."""
        weights = {id(one): one for _, one in self._weights()}.values()
        if len({one.name for one in weights}) < len(weights):
            self._name_weights()
        return {one.name: one._contents for one in weights if one._contents is not None}


def members(holder: Any) -> list[tuple[Any, Any]]:
    """Its items and attributes that are weights or may hold some, with their keys."""
    found = getattr(holder, "__dict__", {}).items()
    if isinstance(holder, _CONTAINERS):
        found = [*found, *(holder.items() if isinstance(holder, dict) else enumerate(holder))]
    return [(key, member) for key, member in found if isinstance(member, _HOLDS)]


def below(holder: Any) -> list[tuple[str, Any]]:
    """Every weight, layer and container below it, by each dotted path that leads there."""
    found: list[tuple[str, Any]] = []
    _collect(holder, "", (id(holder),), found)
    return found


def _collect(holder: Any, path: str, above: tuple[int, ...], found: list[tuple[str, Any]]) -> None:
    for key, member in members(holder):
        if isinstance(member, Weight):
            own = member._own_name if isinstance(holder, Layer) else key
            found.append((f"{path}{own}", member))
        elif id(member) not in above:  # a layer may point back at its model
            found.append((f"{path}{key}", member))
            if not isinstance(member, Tensor):
                _collect(member, f"{path}{key}.", (*above, id(member)), found)


def weights_below(holder: Any) -> list[tuple[str, Held]]:
    return [(path, one) for path, one in below(holder) if isinstance(one, _WEIGHTS)]


def describe(layer: Layer) -> str:
    weights = "".join(f"\n    {path}: {one.type}," for path, one in weights_below(layer))
    return f"{type(layer).__name__}({weights}\n)" if weights else f"{type(layer).__name__}()"


def name_of(weight: Held, names: Mapping[Tensor, str]) -> str | None:
    """Its name in the registry. A placeholder has none, nor has data that no module has named."""
    if isinstance(weight, Tensor):
        if isinstance(weight._source, External):
            return None if weight._source.placeholder else weight._source.name
        if not isinstance(weight._source, Weight):
            return names.get(weight)
        weight = weight._source
    return None if weight._placeholder else weight.name


def name_tensors(layer: Layer | None, trace: Trace, prefix: str = "") -> None:
    """Makes the layer's data into weights. A tensor that is held twice gets its first path."""
    for path, one in weights_below(layer):
        if isinstance(one, Tensor) and one.real and one not in trace.names:
            trace.values[prefix + path] = array_of(one._source)
            trace.names[one] = prefix + path


def adopt(layer: Layer, frame: Frame | None) -> None:
    """If a deferred layer's factory made this module, names its weights under that layer."""
    if not frame or not frame.factory:
        return
    held = (one for _, one in weights_below(layer) if isinstance(one, Tensor) and one.real)
    if any(one not in frame.trace.names and one not in frame.factory.outer for one in held):
        kind, used = type(layer).__name__.lower(), frame.factory.layers
        name_tensors(layer, frame.trace, f"{frame.factory.namespace}{kind}_{used[kind]}.")
        used[kind] += 1


def holders(fn: Any) -> list[Any]:
    """The objects whose weights are the callable's: itself, or those that it refers to."""
    if isinstance(fn, MethodType):
        return [fn.__self__]
    if isinstance(fn, functools.partial):
        return [*holders(fn.func), *(x for x in fn.args if isinstance(x, Layer))]
    if not isinstance(fn, FunctionType):
        return [fn]
    found = [*closure_of(fn).values(), *(fn.__defaults__ or ())]
    found += [fn.__globals__.get(name) for name in names_in(fn.__code__)]
    return [one for one in found if isinstance(one, Layer | Tensor | Weight)]


def closure_of(fn: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def names_in(code: CodeType) -> list[str]:
    """The globals and the attributes that the code mentions."""
    inner = (one for one in code.co_consts if isinstance(one, CodeType))
    return [*code.co_names, *(name for one in inner for name in names_in(one))]


def position(holdings: Iterable[list[tuple[str, Held]]], trace: Trace) -> str:
    """The prefix under which the holders sit in their model, read from their weights' names."""
    places = []
    for held in holdings:
        named = [(path, name) for path, one in held if (name := name_of(one, trace.names))]
        votes = Counter(
            name.removesuffix(path) for path, name in named if path and name.endswith(f".{path}")
        )
        # The majority, since a weight that is tied to another layer's has that layer's name.
        places += [votes.most_common(1)[0][0]] if votes else [name for _, name in named]
    columns = zip(*(place.split(".")[:-1] for place in places), strict=False)
    return "".join(f"{parts[0]}." for parts in takewhile(lambda x: len(set(x)) == 1, columns))
