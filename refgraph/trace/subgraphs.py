"""`as_subgraph`: one body for a block that repeats."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, ParamSpec, TypeVar, overload

from refgraph.errors import GraphError
from refgraph.graph import Weight
from refgraph.trace import _bodies, _holdings, _trees
from refgraph.trace._bodies import Body, is_traced, value_of
from refgraph.trace._defaults import defaults
from refgraph.trace._fingerprints import Fingerprint, reader_of
from refgraph.trace._frames import FRAME, Frame, current_frame, setting
from refgraph.trace._trees import Layer
from refgraph.trace.tensor import Tensor

__all__ = ["as_subgraph"]

P = ParamSpec("P")
R = TypeVar("R")


@overload
def as_subgraph(
    fn: Callable[P, R], *, name: str | None = None, prefix: str | None = None
) -> Callable[P, R]: ...
@overload
def as_subgraph(
    *, name: str | None = None, prefix: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def as_subgraph(fn: Any = ..., *, name: str | None = None, prefix: str | None = None) -> Any:
    """Gives a function that, in a trace, calls a subgraph with `fn` as its body.

    There is one body for each callable, or each `name`, and each list of argument types. Its
    weights are looked up under `prefix`, by default the position of `fn` in its model. Outside a
    trace, and with `allow_subgraphs=False`, the function just calls `fn`.
    """
    if fn is ...:
        return functools.partial(as_subgraph, name=name, prefix=prefix)
    if not callable(fn):
        raise TypeError(f"as_subgraph takes a callable, not {fn!r}")
    if not isinstance(name, str | None) or not isinstance(prefix, str | None) or name == "":
        raise TypeError(f"a name and a prefix are strings, not {name!r} and {prefix!r}")

    @functools.wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        outer = current_frame()
        if outer is None:
            return fn(*args, **kwargs)
        layers = [x for x in (*args, *kwargs.values()) if isinstance(x, Layer)]
        frame, unnamed = _enter([*_holdings.holders(fn), *layers], prefix, outer)
        leave = _bodies.placed_at(frame.prefix, outer.prefix)
        if outer.trace.allow_subgraphs:
            body, arguments = _body_for(fn, name, (args, kwargs), frame, unnamed)
            return body.call(arguments, leave)
        with setting(FRAME, frame), _bodies.renaming(leave):
            return fn(*args, **kwargs)

    return call


def title_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def _enter(holders: list[Any], prefix: str | None, outer: Frame) -> tuple[Frame, set[Tensor]]:
    """The callee's frame, and the tensors of its layers that no model has named."""
    trace, holdings, unnamed = outer.trace, [], set(outer.bound)
    for holder in holders:
        single = isinstance(holder, Tensor | Weight)
        holdings.append([("", holder)] if single else _holdings.weights_below(holder))
        if isinstance(holder, Layer):
            _holdings.adopt(holder, outer)
            unnamed.update(x for _, x in holdings[-1] if isinstance(x, Tensor) and x.real)
    if prefix is None:
        prefix = _holdings.position(holdings, trace) or outer.prefix
    elif not prefix.startswith(outer.prefix):
        # In another subgraph, a prefix continues that one's, unless it already leads to a weight.
        names = (_holdings.name_of(x, trace) for held in holdings for _, x in held)
        if not any(name and name.startswith(prefix) for name in names):
            prefix = outer.prefix + prefix
    return replace(outer, prefix=prefix), {x for x in unnamed if x not in trace.names}


@dataclass
class _Family:
    """The calls that have one callable or name, and one signature."""

    bodies: list[Body] = field(default_factory=list)
    known: dict[Hashable, tuple[Body, Hashable]] = field(default_factory=dict)
    """By fingerprint: the body, and the one callable that it vouches for, or None for all."""
    pinned: list[Fingerprint] = field(default_factory=list)
    """These keep alive every object whose id is in a key."""


def _body_for(
    fn: Any, name: str | None, arguments: Any, frame: Frame, unnamed: set[Tensor]
) -> tuple[Body, list[Any]]:
    """The body to call, traced only if need be, and the values to call it with."""
    trace, reader = frame.trace, reader_of(frame.trace)
    skeleton, leaves = _trees.split(arguments, is_traced)
    values = [value_of(leaf) for leaf in leaves]
    found = Fingerprint(frame.prefix, unnamed)
    signature = reader.read(skeleton, found), *map(type, leaves), *(x.type for x in values)
    # Where an argument cannot be read, another body may be that argument's doing.
    strict = name if found.trusted else None
    family = trace.shared.setdefault((name or _identity(fn), signature), _Family())
    key = reader.read(fn, found), defaults()
    values += [value_of(tensor) for tensor in found.lifted]
    known, only_for = family.known.get(key, (None, None))
    if known and found.trusted and only_for in (None, _identity(fn)):
        return known, values

    def run(inputs: list[Any]) -> Any:
        args, kwargs = _trees.fill(skeleton, _bodies.like(leaves, inputs))
        bound = {**frame.bound, **dict(zip(found.lifted, inputs[len(leaves) :], strict=True))}
        with setting(FRAME, replace(frame, bound=bound)):
            return fn(*args, **kwargs)

    held = {one for one in found.weights if one.startswith(frame.prefix)}
    enter = _bodies.relative_to(frame.prefix, held.__contains__)
    layers_before = len(trace.deferred_layers)
    body = _bodies.trace_body(name or title_of(fn), run, values, enter)
    body = _merged(body, family, strict, frame.prefix)
    # A trace that overwrote something, such as a layer counter, may have computed with it. Then the
    # next callable is traced as well.
    doubtful = reader.overlook_changes(found) and not known
    family.pinned.append(found)
    if len(trace.deferred_layers) == layers_before:  # a deferred layer has new weights each time
        family.known[key] = body, _identity(fn) if doubtful else None
    return body, values


def _identity(fn: Any) -> Hashable:
    """Python makes a new object for `layer.method` each time, but it is the same callable."""
    return (id(fn.__self__), id(fn.__func__)) if isinstance(fn, MethodType) else id(fn)


def _merged(body: Body, family: _Family, name: str | None, prefix: str) -> Body:
    """The body, on an earlier subgraph if one computes the same."""
    difference = None
    for earlier in family.bodies:
        difference = earlier.difference(body)
        if difference is None:
            return replace(body, graph=earlier.graph)
    if difference and name:
        where = f" (the second is at {prefix!r})" if prefix else ""
        raise GraphError(
            f"the name {name!r} is given to two different computations{where}:"
            f" {difference}. Give each its own name, or pass what differs as an argument"
        )
    family.bodies.append(body)
    return body
