"""Calling PyTorch code on a program's feeds, and leaving it as it was."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from refgraph.ir import torch_tensors
from refgraph.ir.graphs import Port, Region
from refgraph.pytorch import layouts, ports


@dataclass(frozen=True, eq=False)
class Call:
    """A module or a function, with those of its arguments that are no inputs."""

    function: Any
    owner: Any
    """The module that has the function's parameters and buffers."""
    leaves: Sequence[Any]
    nesting: Any
    """The `TreeSpec` that makes `(args, kwargs)` of the leaves."""
    steps: int | None = None
    """Its number of calls, if it is a part of a captured graph. A finding may show that code."""
    modes: tuple[str, ...] = ()
    """For that finding, the source of the context managers that it runs under."""

    @staticmethod
    def flat(module: Any, leaves: Sequence[Any]) -> "Call":
        return Call(module, module, leaves, pytree.tree_structure(((0,) * len(leaves), {})))

    def without_tensors(self) -> "Call":
        return replace(self, leaves=[None if torch.is_tensor(x) else x for x in self.leaves])


@dataclass(frozen=True, eq=False)
class Runnable:
    """What a PyTorch backend gets: the user's own code, or a derived program as a GraphModule."""

    call: Call
    main: Region
    """Only its ports and its inputs' defaults matter."""
    device: str
    is_derived: bool = False
    is_dynamic: bool = False
    """It was cut from a program with symbolic dims, so all its sizes should be symbolic."""

    def arguments(self, feeds: Mapping[str, Any]) -> list[Any]:
        """New tensors, one for each input."""

        def argument(port: Port) -> Any:
            array = np.asarray({**self.main.constants, **feeds}[port.name])
            if ports.NUMBER in port.metadata:
                return array.item()
            tensor = layouts.tensor_for(array, port.metadata, self.device)
            if ports.REQUIRES_GRAD not in port.metadata or self.is_derived:
                return tensor
            # A leaf that requires a gradient cannot be written to.
            tensor.requires_grad_()
            return tensor.clone() if port.name in self.written else tensor

        return [argument(port) for port in self.main.inputs]

    def on(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
        """The outputs, as `function` gives them in the place of the call's own."""
        leaves, owner, state = list(self.call.leaves), self.call.owner, {}
        given = dict(zip(self.main.inputs, arguments, strict=True))
        for port, x in given.items():
            if ports.STATE in port.metadata:
                state[port.metadata[ports.STATE]] = x
            else:
                leaves[int(port.metadata[ports.ARGUMENT])] = x
        args, kwargs = pytree.tree_unflatten(leaves, self.call.nesting)
        with left_unchanged(owner), self._modes():
            _put(owner, state)
            results = pytree.tree_leaves(function(*args, **kwargs))
            finals = {
                port.name: _held(owner, port.metadata[ports.STATE])
                if ports.STATE in port.metadata
                else x
                for port, x in given.items()
            }
        return [
            finals[x.metadata[ports.FINAL]]
            if ports.FINAL in x.metadata
            else results[int(x.metadata[ports.RESULT])]
            for x in self.main.outputs
        ]

    def run(self, function: Callable[..., Any], feeds: Mapping[str, Any]) -> list[Any]:
        """The outputs as arrays. A write that it should not make shows in the feed."""
        arguments = self.arguments(feeds)
        for port, x in zip(self.main.inputs, arguments, strict=True):
            for axis in self.dynamic_axes(port):
                torch._dynamo.maybe_mark_dynamic(x, axis)
        outputs = [np.array(torch_tensors.as_array(x)) for x in self.on(function, arguments)]
        for port, x in zip(self.main.inputs, arguments, strict=True):
            fed, now = feeds.get(port.name), torch_tensors.as_array(x)
            is_kept = port.name not in self.written and isinstance(fed, np.ndarray)
            if is_kept and fed.flags.writeable and fed.shape == np.shape(now):  # type: ignore[union-attr]
                np.copyto(fed, now)  # type: ignore[arg-type]
        return outputs

    def dynamic_axes(self, port: Port) -> list[int]:
        shape = () if self.is_dynamic else getattr(port.type, "shape", None) or ()
        return [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]

    @property
    def written(self) -> set[str]:
        return {port.name for port in self.main.inputs if ports.FINAL in port.metadata}

    def _modes(self) -> AbstractContextManager[Any]:
        """The user's code runs in the user's modes. A derived program spells its casts out."""
        if not self.is_derived:
            return nullcontext()
        stack = ExitStack()
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(torch.device(self.device).type, enabled=False))
        return stack


@contextmanager
def left_unchanged(module: Any) -> Iterator[None]:
    """Puts back the attributes of it and its submodules, and what their dicts and lists held."""
    attributes = [vars(one) for one in module.modules()]
    inner = [x for one in attributes for x in one.values() if isinstance(x, dict | list)]
    before = [(x, copy.copy(x)) for x in (*attributes, *inner)]
    try:
        yield
    finally:
        for now, old in before:
            if _identities(now) != _identities(old):
                now.clear()
                (now.update if isinstance(now, dict) else now.extend)(old)


def _identities(items: dict[Any, Any] | list[Any]) -> list[int]:
    return list(map(id, (*items, *items.values()) if isinstance(items, dict) else items))


def _held(module: Any, name: str) -> Any:
    path, _, last = name.rpartition(".")
    return getattr(module.get_submodule(path), last)


def _put(module: Any, state: Mapping[str, Any]) -> None:
    """In place of the module's own tensors, under each name that these have."""
    new = {id(_held(module, name)): x for name, x in state.items()}
    for one in module.modules() if new else ():
        for table in (one._buffers, one._parameters):
            table.update({key: new[id(x)] for key, x in table.items() if id(x) in new})
