"""What is certain about each value while a graph is being rewritten.

The verifier's rules type each node, once, and again only if an operand's type changes. Two things
differ. No symbolic Reshape entry is assumed not to be 0, since a rewrite would turn a wrong dim
into a wrong result. And each unknown dim gets a symbol of its own, so that it can equal itself.
"""

import operator
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from refgraph.errors import RefgraphError
from refgraph.ir import dims
from refgraph.ir.analysis import is_generic
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Opt, Seq, Shape, Tensor, Value, type_of
from refgraph.passes.folding import Folder, FoldingBudget
from refgraph.semantics.domains.onnx.structure.reshape import reshape
from refgraph.semantics.infer import infer
from refgraph.semantics.link import Linker, Step
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typed, Verifier


class TypeAnalysis:
    """For one main graph or function, in which no two regions define the same name."""

    def __init__(self, program: Program, budget: FoldingBudget | None = None) -> None:
        self.types: dict[str, Value | None] = {}
        """None or missing where nothing is known, as for a function's parameters."""
        self.failing: set[Node] = set()
        """Nodes that break a rule, as one may in a branch that no run takes."""
        self._linker, self._verifier = Linker(program.functions, program.operators), _Cautious()
        self.folder = Folder(self._linker, Verifier(), budget or FoldingBudget(program), None)
        self._steps: dict[Node, Step | None] = {}
        self._typed_for: dict[Node, list[Value | None]] = {}
        self._symbols = count()

    def step(self, node: Node) -> Step | None:
        """The node with its operator and attributes, unless those are unknown or up to a call."""
        if node not in self._steps:
            try:
                self._steps[node] = None if is_generic(node) else self._linker.node(node)
            except (RuleViolation, RefgraphError):
                self._steps[node] = None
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
        try:
            typing = self._verifier.node(step, self.types)
        except (RuleViolation, RefgraphError):
            self.failing.add(node)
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
        before = old.shape if isinstance(old, Tensor) else None
        if isinstance(value, Tensor) and (value.shape is None or UNKNOWN in value.shape):
            value = replace(value, shape=self._named(value.shape, before))
        if not is_known(old) and not _same_tensor_type(old, value):
            self.types[name] = value

    def data(self, name: str) -> Array | None:
        value = self.types.get(name)
        return value.data if isinstance(value, Tensor) and is_known(value) else None

    def _named(self, shape: Shape, before: Shape) -> Shape:
        if shape is None:
            return before
        if before is None or len(before) != len(shape):
            before = tuple(dims.symbol(f"?{next(self._symbols)}") for _ in shape)
        return tuple(old if new == UNKNOWN else new for new, old in zip(shape, before, strict=True))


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


def _same_tensor_type(old: Value | None, new: Value | None) -> bool:
    if not isinstance(old, Tensor) or not isinstance(new, Tensor):
        return False
    bare = new.data is None and new.symbolic is None
    return bare and old.dtype == new.dtype and old.shape == new.shape


class _Cautious(Verifier):
    def step(self, step: Step, typing: Typed) -> None:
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
