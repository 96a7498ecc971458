"""Tells which nodes ran on a kernel, so that agreeing with the reference is not an empty claim."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from refgraph.engine.model import Model
from refgraph.interpreter.evaluate import Kernel
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.semantics.operator import Operator


class Usage(NamedTuple):
    outputs: list[Any]
    kernels: dict[Node, set[str]]
    """For each node that ran, the operators whose kernels served it or steps of its expansion."""


def run_with_usage(model: Model, feeds: Mapping[str, Any]) -> Usage:
    """Runs the model as `Model.run` does."""
    used: dict[Node, set[str]] = {}
    since_last_node: set[str] = set()

    def record(operator: Operator, kernel: Kernel, *arguments: Any) -> list[Value] | None:
        results = kernel(*arguments)
        if results is not None:
            since_last_node.add(operator.name)
        return results

    def finish(path: Sequence[Node], *_: Any) -> None:
        used.setdefault(path[-1], set()).update(since_last_node)
        since_last_node.clear()

    recording = copy.copy(model)
    recording._kernels = {op: partial(record, op, kernel) for op, kernel in model._kernels.items()}
    return Usage(recording._run(feeds, 0, finish), used)
