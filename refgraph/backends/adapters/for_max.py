"""MAX, which reads no ONNX: the graph is replayed through `max.graph`, for the shapes at hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from max import driver, engine
from max.graph import Graph

from refgraph.backends.adapters.max_replay import Replay, max_type
from refgraph.interpreter.feeds import admit
from refgraph.ir.values import Buffer, Tensor, type_of
from refgraph.onnx import from_proto
from refgraph.oracle.results import tensors_in
from refgraph.semantics.verify import Typing, verify


def prepare(model: onnx.ModelProto) -> Callable[..., list[Any]]:
    return partial(run, verify(from_proto(model)))


def run(main: Typing, feeds: dict[str, Any]) -> list[Any]:
    arguments = admit(main, feeds)
    types = [type_of(x) for x in arguments]
    replay = Replay()
    with Graph("replay", input_types=[max_type(x) for x in types]) as graph:
        for x, value in zip(types, graph.inputs, strict=True):
            replay.staged[x] = value.buffer if isinstance(x, Buffer) else value.tensor
        graph.output(*map(replay.lifted, replay.run(main.block, types)))

    loaded = engine.InferenceSession(devices=[driver.CPU()]).load(graph)
    given = [_buffer(tensors_in(x)[0].array) for x in arguments]
    results = [x.to_numpy().copy() for x in loaded.execute(*given)]
    for port, x in zip(main.block.region.inputs, given, strict=True):
        if not isinstance(port.type, Tensor):
            np.copyto(feeds[port.name], x.to_numpy())
    return results


def _buffer(x: Any) -> Any:
    """By way of a vector, since MAX cannot take a bool of rank 0 from NumPy."""
    flat = driver.Buffer.from_numpy(x.flatten())
    return flat.view(flat.dtype, x.shape)
