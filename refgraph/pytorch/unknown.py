"""A call that the domain `aten` does not define, as an opaque node, and back."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx.node import map_aggregate

from refgraph.ir.graphs import Node
from refgraph.pytorch.nodes import Call, Ref

DOMAIN = "torch.ops"


@dataclass(frozen=True)
class Verbatim:
    """A call's own arguments, where the name of each `Ref` is its position among the inputs."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_several: bool
    function: Any = None
    """Unless it is one of `torch.ops`, which cannot be pickled."""

    def __repr__(self) -> str:
        return "..."


def as_node(call: Any, args: Any, kwargs: Any, outputs: Sequence[str]) -> Node:
    inputs: list[str] = []

    def numbered(x: Any) -> Any:
        if not isinstance(x, Ref):
            return x
        inputs.append(x.name)
        return Ref(str(len(inputs) - 1), x.number)

    args, kwargs = map_aggregate((args, kwargs), numbered)
    verbatim = Verbatim(tuple(args), dict(kwargs), isinstance(call.meta.get("val"), list | tuple))
    name = getattr(call.target, "__name__", "function")
    if isinstance(call.target, torch._ops.OperatorBase):
        name = f"{call.target.namespace}.{name}"
    else:
        verbatim = replace(verbatim, function=call.target)
    return Node(name, tuple(inputs), tuple(outputs), {"call": verbatim}, DOMAIN, 1)


def as_call(node: Node) -> Call:
    verbatim: Verbatim = node.attributes["call"]

    def named(x: Any) -> Any:
        return replace(x, name=node.inputs[int(x.name)]) if isinstance(x, Ref) else x

    target = verbatim.function or functools.reduce(getattr, node.op.split("."), torch.ops)
    return Call(target, *map_aggregate((verbatim.args, verbatim.kwargs), named))
