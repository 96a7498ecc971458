"""Where each node runs: as the engine recorded it, or as far as is known without a run."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refgraph.engine.model import compile, record
from refgraph.engine.planning import specialisation
from refgraph.engine.planning.specialisation import MOST_STATIC, Static
from refgraph.engine.planning.tracer import placement
from refgraph.errors import InputError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import WIDEST, Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir.graphs import Program, Region
from refgraph.ir.values import Buffer, Tensor, Value
from refgraph.semantics.verify import verify
from refgraph.view.unfold import DataEdge, Place, Unfolded, refuse_too_large, unfolded

_UNSEEN = Tensor(np.dtype(bool), None)
"""Stands for any operand that only a run gives."""


@dataclass
class Placements:
    graph: Unfolded
    nodes: dict[Place, dict[str, Any]] = field(default_factory=dict)
    """The fields of an overlay's node that say where it ran. One that did not run has none."""
    segments: list[dict[str, Any]] = field(default_factory=list)
    types: dict[DataEdge, Value] = field(default_factory=dict)
    """Those that a run met."""


def recorded(program: Program, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Placements:
    """What one real call did. Nothing is worked out here that the engine can tell."""
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs are given by name in a dict, not as a {type(inputs).__name__}")
    model = compile(program, **{"engine": "cpu", **options})
    buffers = {port.name for port in model.inputs if isinstance(port.type, Buffer)}
    # Looking at a model should not move its state on.
    feeds = {name: copy(x) if name in buffers else x for name, x in inputs.items()}
    feeds = {**model._given, **feeds}
    recording, graph = record(model, feeds), Unfolded(model.program, model._main)
    placed, places = Placements(graph), {place.nodes: place for place in graph.places}
    placed.segments = [
        one._asdict() | {"stop": one.stop if one.reason else "end"} for one in recording.segments
    ]
    breaks: dict[int | None, dict[str, Any]] = {
        one.stop: {"reason": one.reason, "after": index}
        for index, one in enumerate(recording.segments)
    }
    for edge in graph.inputs:
        if isinstance(edge.type, Tensor | Buffer) and edge.name in feeds:
            placed.types[edge] = type(edge.type)(edge.type.dtype, np.shape(feeds[edge.name]))
    for path, place in places.items():
        if not (ran := recording.nodes.get(path)):
            continue
        kernels = (*ran.kernels, *ran.absorbed_by)
        shared = [(*kernel.nodes, *kernel.absorbed) for kernel in kernels]
        served = [places[one] for paths in shared for one in paths]
        led = [one for paths in shared if paths[0] == path and paths[1:] for one in paths]
        leaders = (paths[0] for paths in shared)
        placed.nodes[place] = {
            "placement": ran.placement,
            "static": ran.static,
            "literals": list(ran.literals),
            "segment": ran.segment,
            "break": breaks.get(places[path[:1]].position),
            "reason": ran.reason,
            "kernel": ", ".join(dict.fromkeys(kernel.kind for kernel in kernels)) or None,
            "kernel_nodes": list(dict.fromkeys(one.id for one in served)),
            "fused": [f"{one[-1].op} {one[-1].name}".strip() for one in dict.fromkeys(led)],
            "seconds": ran.seconds,
            "timed_with": list(dict.fromkeys(places[one].id for one in leaders if one != path)),
            "flops": ran.flops,
            "runs": ran.runs,
        }
        placed.types |= {edge: x for edge, x in zip(place.results, ran.types, strict=False) if edge}
    _without_bodies_time(placed)
    return placed


def _without_bodies_time(placed: Placements) -> None:
    """The engine times a loop with its body. Here no time is counted twice, so that it adds up."""
    within: defaultdict[Place | None, float] = defaultdict(float)
    for place, entry in reversed(placed.nodes.items()):
        entry["seconds"] = max(entry["seconds"] - within[place], 0)
        within[place.parent] += within[place] + entry["seconds"]


def foreseen(program: Program, static_inputs: Mapping[str, Any]) -> Placements:
    """By the engine's rules for what is static, but with no shape known."""
    refuse_too_large(program)
    graph = unfolded(program)
    known: dict[DataEdge | None, Value | None] = {None: None}
    known |= {
        edge: specialisation.constant(edge.type)
        for edge in graph.edges
        if edge.kind == "constant" and isinstance(edge.type, Tensor)
    }
    known |= _admitted(graph, static_inputs)
    host = Interpreter(Canonical(), Limits(MOST_STATIC * WIDEST).unasked())
    placed = Placements(graph)
    for place in graph.places:
        if not (step := place.step):
            continue
        operands = [known.get(edge, _UNSEEN) for edge in place.operands]
        where, results = placement(step, operands), []
        if where == "host" and all(map(_is_small, operands)):
            with suppress(RefgraphError), np.errstate(all="ignore"):
                results = host.execute(step, dict(zip(step.node.inputs, operands, strict=True)))
        results = [_as_planned(x, is_constant=not operands) for x in results]
        known |= {edge: x for edge, x in zip(place.results, results, strict=False) if edge}
        placed.nodes[place] = {
            "placement": where,
            "static": bool(results) and all(isinstance(x, Static) for x in results),
            "literals": [
                name
                for name, x in zip(step.node.inputs, operands, strict=True)
                if isinstance(x, Static) and where == "device"
            ],
        }
    return placed


def _is_small(x: Value | None) -> bool:
    """An empty tensor may still have a billion rows."""
    return x is None or (isinstance(x, Static) and max(x.array.shape, default=0) <= MOST_STATIC)


def _as_planned(x: Value, *, is_constant: bool) -> Value:
    if not isinstance(x, Tensor):
        return _UNSEEN
    is_small = not is_constant and x.array.size <= MOST_STATIC
    return Static(x.dtype, x.shape, x.data) if is_small else specialisation.constant(x)


def _admitted(graph: Unfolded, given: Mapping[str, Any]) -> dict[DataEdge | None, Value | None]:
    if not isinstance(given, Mapping):
        raise InputError(f"without inputs, `static_inputs` must be a dict, not {given!r}")
    ports = {port.name: port for port in graph.program.main.inputs if isinstance(port.type, Tensor)}
    if unknown := [name for name in given if name not in ports]:
        raise InputError(f"the static input {unknown[0]!r} is not among the tensors {list(ports)}")
    alone = Program(Region("", tuple(ports[name] for name in given), (), ()))
    values = zip(given, admit(verify(alone), given), strict=True)
    return {
        graph.scope[k]: Static(x.dtype, x.shape, x.data) for k, x in values if isinstance(x, Tensor)
    }
