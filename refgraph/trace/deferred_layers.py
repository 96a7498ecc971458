"""`deferred`: a layer that is built once the shapes of its inputs are known."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from refgraph.errors import GraphError, RefgraphError
from refgraph.graph import Shape
from refgraph.graph.builder import ACTIVE, current
from refgraph.trace import bodies
from refgraph.trace._fingerprints import Fingerprint, reader_of
from refgraph.trace.bodies import Body, Traced, is_traced, value_of
from refgraph.trace.frames import (
    FRAME,
    Factory,
    Frame,
    Misuse,
    OpenDims,
    Trace,
    current_frame,
    setting,
)
from refgraph.trace.layout import layout_of
from refgraph.trace.tensor import Tensor, as_tensors, run_at_once


def deferred(
    parents: Traced | Sequence[Traced], factory: Callable[..., Any], *, name: str | None = None
) -> Any:
    """The result of `factory`, which is given a pair `(parent, template)` for each parent.

    A template has the parent's dtype, shape and device. If a staged function's inputs have open
    dims, the factory waits until they are bound. The weights that it makes are named under `name`,
    by default `deferred_0`, `deferred_1` and so on. It has to be pure, and runs more than once.
    """
    listed = _checked_parents(parents, factory)
    if not ACTIVE.get():
        return run_at_once(lambda values: _without_weights(as_tensors(values), factory), listed)
    outer = current_frame() or Frame(Trace(current().root))
    trace, values = outer.trace, [value_of(parent) for parent in listed]
    if trace.has_open_dims and not all(Shape.is_static(value.shape) for value in values):
        raise OpenDims
    layer = _layer_name(name, outer)
    trace.deferred_layers.append(layer)
    taken = dict(trace.root.graph._subgraphs)
    found = Fingerprint("", ())
    reader_of(trace).read(factory, found)
    try:
        trial = _build(f"{layer}_trial", layer, listed, factory, outer, found)
        trace.root.graph._subgraphs = taken  # so that the layers inside get the same names again
        body = _build(layer, layer, listed, factory, outer, found)
        _check_pure(trial, body)
        _check_rooted(body, len(listed))
    except RefgraphError as error:
        raise error.at(f"the deferred layer {layer!r}") from None
    except TypeError as error:
        if not all(Shape.is_static(value.shape) for value in values):
            error.add_note("A factory waits for open dims only under refgraph.trace.compile.")
        raise
    values += [value_of(tensor) for tensor in outer.bound]
    result = body.call(values, bodies.placed_at(f"{layer}.", outer.prefix))
    subgraphs = trace.root.graph._subgraphs
    subgraphs[layer] = subgraphs.pop(body.graph._builder.id.name)
    return result


def _checked_parents(parents: Any, factory: Any) -> list[Traced]:
    listed = list(parents) if isinstance(parents, list | tuple) else [parents]
    if not listed:
        raise Misuse("a deferred layer needs at least one parent")
    for parent in listed:
        if not is_traced(parent):
            raise Misuse(f"a deferred layer's parent is a tensor, not a {type(parent).__name__}")
    if not callable(factory):
        raise Misuse(f"a deferred layer's factory is a function, not {factory!r}")
    signature = inspect.signature(factory)
    try:
        signature.bind(*listed)
    except TypeError:
        raise Misuse(
            f"the factory has the wrong arity: it takes {signature}, and is given one argument,"
            f" a (parent, template) pair, for each of {len(listed)} parent(s)"
        ) from None
    return listed


def _without_weights(parents: list[Tensor], factory: Callable[..., Any]) -> Any:
    result = deferred(parents, factory)
    if current().hidden:
        raise Misuse("a deferred layer has nowhere to keep its weights until it is compiled")
    return result


def _layer_name(name: str | None, outer: Frame) -> str:
    taken = outer.trace.root.graph.subgraphs
    if name is None:
        names = (f"{outer.prefix}deferred_{number}" for number in itertools.count())
        return next(one for one in names if one not in taken)
    if not isinstance(name, str) or not name:
        raise TypeError(f"a deferred layer's name is a str that is not empty, not {name!r}")
    if outer.prefix + name in taken:
        raise GraphError(f"there is already a layer named {outer.prefix + name!r}")
    return outer.prefix + name


def _build(
    title: str, layer: str, parents: list[Traced], factory: Any, outer: Frame, found: Fingerprint
) -> Body:
    """Traces the factory. Weights that existed before keep their names; the rest are its own."""
    namespace = f"{layer}."
    known = {x for x in outer.trace.names.values() if not x.startswith(namespace)}
    known |= found.weights
    tensors = frozenset(x for x in found.reached if isinstance(x, Tensor))
    frame = replace(outer, prefix=namespace, factory=Factory(namespace, tensors))
    lifted = list(outer.bound)

    def run(inputs: list[Any]) -> Any:
        given = bodies.like(parents, inputs)
        pairs = [(x, layout_of(x.type) if isinstance(x, Tensor) else x.type) for x in given]
        bound = dict(zip(lifted, inputs[len(parents) :], strict=True))
        with setting(FRAME, replace(frame, bound=bound)):
            return factory(*pairs)

    values = [value_of(one) for one in (*parents, *lifted)]
    own = bodies.relative_to(namespace, lambda name: name not in known)
    return bodies.trace_body(title, run, values, own)


def _check_pure(first: Body, second: Body) -> None:
    difference = first.difference(second)
    if not difference and first.weights != second.weights:
        difference = "they differ in the names of their weights"
    if difference:
        raise GraphError(
            f"the factory is not pure: it built two graphs from the same templates, and"
            f" {difference}. Random initial values belong in a module that the factory makes"
        )


def _check_rooted(body: Body, parents: int) -> None:
    if not body.sources:
        raise Misuse(f"the factory has to return a tensor, not {body.results!r}")
    region = body.definition.body
    rooted = {port.name for port in region.inputs[:parents]}
    for node in region.nodes:
        if not rooted.isdisjoint(node.reads):
            rooted.update(node.outputs)
    for port, type in zip(region.outputs, body.definition.output_types, strict=False):
        if port.name not in rooted:
            raise GraphError(f"the factory's result ({type}) is not rooted at any of its parents")
