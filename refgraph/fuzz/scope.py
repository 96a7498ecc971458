"""A region under construction. Each node is typed as it is added, by the operator's own rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies as st

from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import OWN_DOMAIN, OWN_VERSION, AttributeRef, Node, Port, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Chain, Tensor, Value, type_of
from refgraph.semantics import table
from refgraph.semantics.infer import infer

T = TypeVar("T")

OPSET = 21


@dataclass
class History:
    """The chains that the next effect on one buffer has to wait for."""

    written: str
    read: list[str] = field(default_factory=list)


@dataclass
class Scope:
    draw: st.DrawFn
    names: Names
    types: dict[str, Value] = field(default_factory=dict)
    """Of every name that can be read here."""
    offered: list[str] = field(default_factory=list)
    """The tensors that a new node may take, newest first."""
    buffers: dict[str, History] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    references: tuple[str, ...] = ()
    """The float attributes of the function around it."""

    def inner(self) -> "Scope":
        """A region that sees this one's tensors. It gets buffers only with a chain."""
        types, offered = dict(self.types), list(self.offered)
        return Scope(self.draw, self.names, types, offered, references=self.references)

    def choose(self, options: Sequence[T]) -> T:
        return self.draw(st.sampled_from(options))

    def tensors(self, fits: Callable[[Tensor], object] = lambda _: True) -> list[str]:
        return [name for name in self.offered if fits(self.tensor(name))]

    def tensor(self, name: str) -> Tensor:
        value = self.types[name]
        assert isinstance(value, Tensor | Buffer)
        return Tensor(value.dtype, value.shape)

    def define(self, value: Value, *, offer: bool = True) -> str:
        hint = "c" if isinstance(value, Chain) else "b" if isinstance(value, Buffer) else "v"
        name = self.names.fresh(hint)
        self.types[name] = value
        if offer and isinstance(value, Tensor):
            self.offered.insert(0, name)
        return name

    def constant(self, contents: Any, *, offer: bool = False) -> str:
        array = np.asarray(contents)
        if self.draw(st.booleans()):
            return self.emit("Constant", value=array, offer=offer)
        name = self.define(Tensor.of(array), offer=offer)
        self.constants[name] = array
        return name

    def emit(self, op: str, *inputs: str, offer: bool = True, **attributes: Any) -> str:
        return self.emit_all(op, *inputs, offer=offer, **attributes)[0]

    def emit_all(self, op: str, *inputs: str, offer: bool = True, **attributes: Any) -> list[str]:
        domain, opset = (
            (OWN_DOMAIN, OWN_VERSION) if (OWN_DOMAIN, op) in table.TABLE else ("", OPSET)
        )
        operator = table.lookup(domain, op, opset)
        known = {k: v for k, v in attributes.items() if not isinstance(v, AttributeRef)}
        bound = operator.signature.bind(known, opset, len(operator.signature.outputs))
        results = infer(operator, [self.types[name] for name in inputs], bound)
        outputs = tuple(self.define(result, offer=offer) for result in results)
        self.nodes.append(Node(op, inputs, outputs, attributes, domain, opset))
        return list(outputs)

    def wait(self, buffers: Sequence[str], *, to_write: bool) -> str:
        """A chain after exactly the effects that must come first, so that others stay free."""
        histories = [self.buffers[name] for name in buffers]
        chains = [history.written for history in histories]
        chains += [chain for history in histories for chain in history.read if to_write]
        chains = list(dict.fromkeys(chains))
        return chains[0] if len(chains) == 1 else self.emit("ChainMerge", *chains)

    def region(self, inputs: Sequence[str], outputs: Sequence[str]) -> Region:
        def ports(names: Sequence[str]) -> tuple[Port, ...]:
            return tuple(Port(name, type_of(self.types[name])) for name in names)

        return Region("graph", ports(inputs), tuple(self.nodes), ports(outputs), self.constants)
