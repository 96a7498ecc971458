"""What is certain about each value while a graph is being rewritten.

The verifier's rules type each node, once, and again only if an operand's type changes. Two things
differ. No symbolic Reshape entry is assumed not to be 0, since a rewrite would turn a wrong dim
into a wrong result. And each unknown dim gets a symbol of its own, so that it can equal itself.
"""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from refgraph.errors import RefgraphError
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import AttributeRef, Node, Program, Region
from refgraph.ir.values import Opt, Seq, Tensor, Value, type_of
from refgraph.semantics.infer import infer
from refgraph.semantics.link import Block, Linker, Step
from refgraph.semantics.operators.structure.shaping import reshape
from refgraph.semantics.rules import Broken
from refgraph.semantics.verify import Typing, Verifier

_NO_BLOCK = Block(Region("", (), (), ()), ())


class Facts:
    """For one main graph or function, in which no two regions define the same name."""

    def __init__(self, program: Program) -> None:
        self.types: dict[str, Value | None] = {}
        """None or missing where nothing is known, as for a function's parameters."""
        self._linker, self._verifier = Linker(program), _Cautious()
        self._steps: dict[Node, Step | None] = {}
        self._typed_for: dict[Node, list[Value | None]] = {}
        self._symbols: dict[tuple[str, int], Dim] = {}

    def step(self, node: Node) -> Step | None:
        """The node with its operator and attributes, unless those are unknown or up to a call."""
        if node not in self._steps:
            try:
                linked = not is_generic(node) and self._linker.step(node, (set(node.reads),), {})
            except (Broken, RefgraphError):
                linked = False
            self._steps[node] = linked or None  # type: ignore[assignment]
        return self._steps[node]

    def learn(self, node: Node) -> bool:
        """Types the node's results, and its regions' inputs. False if it breaks a rule."""
        step = self.step(node)
        if step is None:
            return False
        operands = [self.types.get(name) for name in step.reads]
        before = self._typed_for.get(node)
        if None in operands or (before is not None and all(map(operator.is_, before, operands))):
            return True
        typing = Typing(_NO_BLOCK, dict(zip(step.reads, operands, strict=True)))
        try:
            self._verifier.step(step, typing)
        except (Broken, RefgraphError):
            return False
        self._typed_for[node] = operands
        for name in filter(None, node.outputs):
            found = typing.types[name]
            self.note(name, found and type_of(found) if step.operator.has_effect else found)
        for key, region in node.regions.items():
            if inner := typing.inner.get((step, key)):
                for port in region.inputs:
                    given = inner.types[port.name]
                    self.note(port.name, given and type_of(given))
        return True

    def note(self, name: str, value: Value | None) -> None:
        """A name never changes its value, so all that was once known of it stays true."""
        old = self.types.get(name)
        if isinstance(value, Tensor) and value.shape and UNKNOWN in value.shape:
            sizes = enumerate(value.shape)
            named = (self._symbol(name, axis) if size == UNKNOWN else size for axis, size in sizes)
            value = replace(value, shape=tuple(named))
        if not is_known(old) and not _same_tensor_type(old, value):
            self.types[name] = value

    def data(self, name: str) -> Array | None:
        value = self.types.get(name)
        return value.data if isinstance(value, Tensor) and is_known(value) else None

    def _symbol(self, name: str, axis: int) -> Dim:
        return self._symbols.setdefault((name, axis), dims.symbol(f"?{len(self._symbols)}"))


def is_known(value: Value | None) -> bool:
    """Whether it has all of its contents."""
    match value:
        case Tensor(dtype, _, data):
            return data is not None and data.dtype == dtype
        case Seq(_, items):
            return items is not None and all(map(is_known, items))
        case Opt(element, present):
            return present is False or bool(present and is_known(element))
    return False


def is_generic(node: Node) -> bool:
    """Whether it depends on an attribute of the function around it, which each call gives anew."""
    nodes = [node, *(inner for region in node.regions.values() for inner in region.walk())]
    return any(isinstance(x, AttributeRef) for one in nodes for x in one.attributes.values())


def _same_tensor_type(old: Value | None, new: Value | None) -> bool:
    if not isinstance(old, Tensor) or not isinstance(new, Tensor):
        return False
    bare = new.data is None and new.symbolic is None
    return bare and old.dtype == new.dtype and old.shape == new.shape


class _Cautious(Verifier):
    def step(self, step: Step, typing: Typing) -> None:
        if step.operator.meaning is reshape and not step.attributes["allowzero"]:
            data, target = (typing.types[name] for name in step.node.inputs)
            if isinstance(data, Tensor) and isinstance(target, Tensor):
                operands = [data, _without_doubtful_entries(data, target)]
                step.operator.signature.check_types(operands, (), step.node.opset)
                (result,) = infer(step.operator, operands, step.attributes)
                typing.types[step.node.outputs[0]] = result
                return
        super().step(step, typing)


def _without_doubtful_entries(data: Tensor, target: Tensor) -> Tensor:
    if target.symbolic is None or target.symbolic.ndim != 1:
        return target
    entries = [x if _means_itself(x, i, data) else UNKNOWN for i, x in enumerate(target.symbolic)]
    return replace(target, symbolic=np.array(entries, object))


def _means_itself(entry: Dim, axis: int, data: Tensor) -> bool:
    """Whether a Reshape entry is never a 0 that copies some other size than 0."""
    if not isinstance(entry, dims.Expr) or dims.at_least(entry, 1):
        return True
    if data.shape is None or entry == UNKNOWN:
        return False
    if axis >= len(data.shape):
        return True  # with nothing to copy, a 0 fails the run
    copied = data.shape[axis]
    if copied == entry:
        return True
    if len(entry.terms) > 1 or any(atom.function for atom in entry.terms[0][0]):
        return False
    zeroed: list[Mapping[str, Dim]] = [{name: 0} for name in dims.symbols_in(entry)]
    return all(dims.substitute(copied, sizes) == 0 for sizes in zeroed)
