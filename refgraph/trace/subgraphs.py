"""`as_subgraph`: one body for a block that repeats."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, ParamSpec, TypeVar, overload

from refgraph.errors import GraphError
from refgraph.graph import Weight
from refgraph.trace import bodies, model_weights, pytrees
from refgraph.trace._fingerprints import Fingerprint, is_reusable, reader_of
from refgraph.trace.bodies import Body, is_traced, value_of
from refgraph.trace.defaults import defaults
from refgraph.trace.frames import FRAME, Frame, Misuse, current_frame, setting
from refgraph.trace.pytrees import Layer
from refgraph.trace.tensor import Tensor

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
        frame, unnamed = _enter([*model_weights.holders(fn), *layers], prefix, outer)
        leave = bodies.placed_at(frame.prefix, outer.prefix)
        try:
            if outer.trace.allow_subgraphs:
                body, arguments = _body_for(fn, name, (args, kwargs), frame, unnamed)
                return body.call(arguments, leave)
            with setting(FRAME, frame), bodies.renaming(leave):
                return fn(*args, **kwargs)
        except RecursionError:
            raise GraphError(
                f"the subgraph {name or title_of(fn)!r} recurses without end, or too deeply to"
                " trace. Both branches of a `cond` are traced, so only a Python value can end a"
                " recursion; use `while_loop` to repeat until a tensor says stop"
            ) from None

    return call


def title_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def _enter(holders: list[Any], prefix: str | None, outer: Frame) -> tuple[Frame, set[Tensor]]:
    """The callee's frame, and the tensors of its layers that no model has named."""
    trace, holdings, unnamed = outer.trace, [], set(outer.bound)
    for holder in holders:
        single = isinstance(holder, Tensor | Weight)
        holdings.append([("", holder)] if single else model_weights.weights_below(holder))
        if isinstance(holder, Layer):
            model_weights.adopt(holder, outer)
            unnamed.update(x for _, x in holdings[-1] if isinstance(x, Tensor) and x.real)
    if prefix is None:
        prefix = model_weights.position(holdings, trace) or outer.prefix
    elif not prefix.startswith(outer.prefix):
        # In another subgraph, a prefix continues that one's, unless it already leads to a weight.
        names = (model_weights.name_of(x, trace.names) for held in holdings for _, x in held)
        if not any(name and name.startswith(prefix) for name in names):
            prefix = outer.prefix + prefix
    return replace(outer, prefix=prefix), {x for x in unnamed if x not in trace.names}


@dataclass
class _Family:
    """The calls that have one callable or name, and one signature."""

    bodies: list[Body] = field(default_factory=list)
    known: dict[Hashable, Body] = field(default_factory=dict)
    """By the fingerprints of the calls whose traces changed nothing."""
    pinned: list[Fingerprint] = field(default_factory=list)
    """These keep alive every object whose id is in a key."""


def _body_for(
    fn: Any, name: str | None, arguments: Any, frame: Frame, unnamed: set[Tensor]
) -> tuple[Body, list[Any]]:
    """The body to call, traced only if need be, and the values to call it with."""
    trace, reader = frame.trace, reader_of(frame.trace)
    skeleton, leaves = pytrees.split(arguments, is_traced)
    values = [value_of(leaf) for leaf in leaves]
    given = Fingerprint(frame.prefix, unnamed, names={"getattr"})  # any method may tell them apart
    signature = reader.read(skeleton, given), *map(type, leaves), *(x.type for x in values)
    family = trace.shared.setdefault((name or _identity(fn), signature), _Family())

    def fingerprint() -> tuple[Hashable, Fingerprint]:
        found = Fingerprint(frame.prefix, unnamed)
        description = reader.read((skeleton, fn), found)
        # A weight counts by its name under the prefix, but code can ask for the whole name.
        asks = "name" in found.names and any(isinstance(x, Weight) for x in found.reached)
        return (description, defaults(), asks and frame.prefix), found

    key, found = fingerprint()
    values += [value_of(tensor) for tensor in found.lifted]
    if found.trusted and (known := family.known.get(key)):
        return known, values

    def run(inputs: list[Any]) -> Any:
        args, kwargs = filled = pytrees.fill(skeleton, bodies.like(leaves, inputs))
        bound = {**frame.bound, **dict(zip(found.lifted, inputs[len(leaves) :], strict=True))}
        copies = [(x, list(pytrees.branches(x) or ())) for x in pytrees.copies(filled, skeleton)]
        with setting(FRAME, replace(frame, bound=bound)):
            results = fn(*args, **kwargs)
        for container, children in copies:
            _check_unchanged(container, children, name or title_of(fn))
        return results

    held = {one for one in found.weights if one.startswith(frame.prefix)}
    enter = bodies.relative_to(frame.prefix, held.__contains__)
    made = trace.made
    body = bodies.trace_body(name or title_of(fn), run, values, enter)
    # Where an argument cannot be read, another body may be that argument's doing.
    body = _merged(body, family, name if given.trusted else None, frame.prefix)
    family.pinned += given, found
    # A call that is not traced has no side effects, so only a trace without any can stand for one.
    if found.trusted and trace.made == made and is_reusable(body.results):
        after, left = fingerprint()
        if after == key and list(map(id, left.lifted)) == list(map(id, found.lifted)):
            family.known[key] = body
    return body, values


def _check_unchanged(container: Any, children: list[tuple[Any, Any]], title: str) -> None:
    now = pytrees.branches(container) or ()
    if [(key, id(x)) for key, x in now] != [(key, id(x)) for key, x in children]:
        raise Misuse(
            f"the subgraph {title!r} changes a {type(container).__name__} of tensors that it is"
            " given, and its caller would not see that; change a copy, and return it"
        )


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
