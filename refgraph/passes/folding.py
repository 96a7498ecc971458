"""Constant folding. It knows no operator: it asks the interpreter for every value."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refgraph.errors import LimitError, RefgraphError, RefgraphWarning
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import UNASKED_WORK, Limits
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.work import OPERATOR
from refgraph.ir.analysis import is_generic, use_counts
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import extract, map_bodies, map_regions
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program, Region
from refgraph.ir.values import Chain, Tensor, Value, stored_bytes
from refgraph.semantics import table
from refgraph.semantics.choices import RANDOM, Unspecified
from refgraph.semantics.link import Linker
from refgraph.semantics.operator import Operands
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Verifier, verify

FOLDING_LIMITS = Limits(tensor_bytes=2**26, steps=1_000, work=UNASKED_WORK)

_MOST_GROWTH = 2**22
"""By how many bytes the constants may grow, beyond doubling."""
_TINY = 256
"""A result of this many bytes is hardly larger than its node, so there is always room for it."""
_WORK_PER_NODE = 20 * OPERATOR
"""What each node may take after others have used up the limit."""


class FoldingBudget:
    """What all the folding of one program shares: every region, function and round."""

    def __init__(self, program: Program, limits: Limits = FOLDING_LIMITS) -> None:
        self._limits, self.worked = limits, 0
        self.room = _MOST_GROWTH + sum(map(stored_bytes, _constants(program)))
        """The bytes that may yet be added. A constant that goes gives its own back."""
        self.too_large = self.too_slow = False

    @property
    def limits(self) -> Limits:
        """For the next node."""
        left = max(self._limits.work - self.worked, min(self._limits.work, _WORK_PER_NODE))
        return replace(self._limits, work=left)

    def has_room(self, size: int) -> bool:
        fits = size <= max(self.room, _TINY)
        self.too_large |= not fits
        return fits

    def warn(self) -> None:
        reasons = ["would make the model too large"] * self.too_large
        reasons += ["cost too much to compute"] * self.too_slow
        if reasons:
            message = f"some constants are not folded, since they {' or '.join(reasons)}"
            warnings.warn(message, RefgraphWarning, stacklevel=3)


def _constants(program: Program) -> Iterable[Array]:
    for node in program.walk():
        yield from (x for x in node.attributes.values() if isinstance(x, np.ndarray))
    for region in program.walk_regions():
        yield from region.constants.values()


def bytes_of(values: Iterable[Value | None]) -> int:
    """Those of the tensors, as far as their types or contents tell."""
    total = 0
    for x in values:
        if isinstance(x, Tensor) and x.data is not None:
            total += stored_bytes(x.data)
        elif isinstance(x, Tensor) and isinstance(size := x.size, int):
            total += size * x.dtype.itemsize
    return total


def fold_constants(program: Program, limits: Limits = FOLDING_LIMITS) -> Program:
    """Replaces each node that reads only constants by its canonical result.

    A node stays if it has an effect, draws a random number, fails, meets something undefined, or
    exceeds `limits` or the room for new constants. An input's default is not a constant, since a
    run may feed another value.
    """
    verify(program)
    budget = FoldingBudget(program, limits)
    folder = Folder(
        Linker(program.functions, program.operators),
        Verifier(),
        budget,
        table.standard_opset(program),
    )
    folded = map_bodies(program, lambda body: folder.region(body, {}))
    budget.warn()
    return folded


class _Refused(Exception):
    """What the node does belongs to the run."""


class _Foldable(Canonical):
    def note(self, question: Unspecified) -> None:
        if question.undefined or question is RANDOM:
            raise _Refused


@dataclass(frozen=True)
class Folder:
    linker: Linker
    verifier: Verifier
    budget: FoldingBudget
    opset: int | None

    def region(self, region: Region, outer: Mapping[str, Value]) -> Region:
        inputs = {port.name for port in region.inputs}
        known = {name: outer[name] for name in region.captures if name in outer}
        known |= {k: Tensor.of(v) for k, v in region.constants.items() if k not in inputs}
        readers = use_counts(region)
        readers.update(region.captures)
        nodes: list[Node] = []
        for node in region.nodes:
            results = self.evaluate(node, known)
            if results is not None and not _only_holds(node):
                readers.subtract(node.reads)
                unread = (known[name] for name in set(node.reads) if not readers[name])
                self.budget.room += bytes_of(unread) - bytes_of(results.values())
            if results is None:
                node = map_regions(node, lambda body: self.region(body, known))
            known.update(results or {})
            nodes.append(node)
        return self._rebuild(region, nodes, known)

    def evaluate(
        self, node: Node, known: Mapping[str, Value], most_bytes: float = math.inf
    ) -> dict[str, Value] | None:
        """The node's results, unless it has to stay or they are larger than `most_bytes`."""
        if not node.outputs or not all(name in known for name in node.reads) or is_generic(node):
            return None
        inner_bytes, limits = 0, self.budget.limits

        def fit(results: Sequence[Value]) -> bool:
            size = bytes_of(results)
            allowed = size <= min(most_bytes, limits.tensor_bytes)
            return _only_holds(node) or (allowed and self.budget.has_room(size))

        def watch(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
            nonlocal inner_bytes
            # A loop can keep what its iterations make, so their sum is bounded too.
            if len(path) > 1:
                inner_bytes += sum(x.array.nbytes for x in results if isinstance(x, Tensor))
            if inner_bytes > limits.tensor_bytes or Chain() in results:
                raise _Refused

        # Verified again, since the node may be in a function or a branch that nothing can reach.
        made = list(filter(None, node.outputs))
        alone = extract([node], made)
        arguments = [known[port.name] for port in alone.inputs]
        interpreter = Interpreter(_Foldable(), limits, watch)
        try:
            block = self.linker.block(alone, (), {})
            if not fit(self.verifier.block(block, arguments, {}).outputs):
                return None
            results = interpreter.run(block, arguments)
        except LimitError:
            self.budget.too_slow = True
            return None
        except (_Refused, RuleViolation, RefgraphError):
            return None
        finally:
            self.budget.worked += interpreter.work.spent if interpreter.work else 0
        return dict(zip(made, results, strict=True)) if fit(results) else None

    def _rebuild(self, region: Region, nodes: list[Node], known: Mapping[str, Value]) -> Region:
        """Keeps what is still read, last node first, and stores the values that replace nodes."""
        needed = {port.name for port in region.outputs}
        # An initializer is visible everywhere, so one of these would be hidden by an inner name.
        inner = {name for node in region.walk() for r in node.regions.values() for name in r.names}
        in_place = needed | inner
        # A function may be written against another opset than the program.
        opset = next((n.opset for n in region.nodes if n.domain == ONNX_DOMAIN), self.opset)
        constants: dict[str, Array] = {}
        kept: list[Node] = []
        for node in reversed(nodes):
            made = [name for name in node.outputs if name]
            values = {name: known.get(name) for name in made if name in needed}
            arrays = {name: x.array for name, x in values.items() if isinstance(x, Tensor)}
            folded = made and all(name in known for name in made) and len(arrays) == len(values)
            if not folded or (opset is None and not in_place.isdisjoint(arrays)):
                kept.append(node)
                needed.update(node.reads)
                continue
            for name, array in arrays.items():
                if name in in_place:
                    value = {"value": array}
                    kept.append(Node("Constant", (), (name,), value, opset=opset or 0))
                else:
                    constants[name] = array
        needed.update(port.name for port in region.inputs)
        used = {name: array for name, array in region.constants.items() if name in needed}
        constants = used | dict(reversed(constants.items()))
        return replace(region, nodes=tuple(reversed(kept)), constants=constants)


def _only_holds(node: Node) -> bool:
    """Its result is in the program already."""
    return node.callee == (ONNX_DOMAIN, "Constant", "")
