"""Constant folding. It knows no operator: it asks the interpreter for every value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from refgraph.errors import RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import ONNX_DOMAIN, AttributeRef, Node, Port, Program, Region
from refgraph.ir.values import Chain, Tensor, Value
from refgraph.semantics import table
from refgraph.semantics.choices import RANDOM, Open
from refgraph.semantics.link import Linker
from refgraph.semantics.operator import Operands
from refgraph.semantics.rules import Broken
from refgraph.semantics.verify import Verifier, verify

FOLDING_LIMITS = Limits(tensor_bytes=2**26, steps=1_000)


def fold_constants(program: Program, limits: Limits = FOLDING_LIMITS) -> Program:
    """Replaces each node that reads only constants by its canonical result.

    A node stays if it has an effect, draws a random number, fails, meets something undefined, or
    exceeds `limits`. An input's default is not a constant, since a run may feed another value.
    """
    verify(program)
    folder = Folder(Linker(program), Verifier(), limits, table.standard_opset(program))
    functions = {
        key: replace(function, body=folder.region(function.body, {}))
        for key, function in program.functions.items()
    }
    return replace(program, main=folder.region(program.main, {}), functions=functions)


class _Refused(Exception):
    """What the node does belongs to the run."""


class _Foldable(Canonical):
    def note(self, question: Open) -> None:
        if question.undefined or question is RANDOM:
            raise _Refused


@dataclass(frozen=True)
class Folder:
    linker: Linker
    verifier: Verifier
    limits: Limits
    opset: int | None

    def region(self, region: Region, outer: Mapping[str, Value]) -> Region:
        inputs = {port.name for port in region.inputs}
        known = {name: outer[name] for name in region.captures if name in outer}
        known |= {k: Tensor.of(v) for k, v in region.constants.items() if k not in inputs}
        nodes: list[Node] = []
        for node in region.nodes:
            results = self.evaluate(node, known)
            if results is None and node.regions:
                inner = {key: self.region(body, known) for key, body in node.regions.items()}
                node = replace(node, attributes={**node.attributes, **inner})
            known.update(results or {})
            nodes.append(node)
        return self._rebuild(region, nodes, known)

    def evaluate(self, node: Node, known: Mapping[str, Value]) -> dict[str, Value] | None:
        if not node.outputs or not all(name in known for name in node.reads) or is_generic(node):
            return None
        inner_bytes = 0

        def watch(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
            nonlocal inner_bytes
            # A loop can keep what its iterations make, so their sum is bounded too.
            if len(path) > 1:
                inner_bytes += sum(x.array.nbytes for x in results if isinstance(x, Tensor))
            if inner_bytes > self.limits.tensor_bytes or Chain() in results:
                raise _Refused

        # Verified again, since the node may be in a function or a branch that nothing can reach.
        reads, made = list(dict.fromkeys(node.reads)), list(filter(None, node.outputs))
        alone = Region("", tuple(map(Port, reads)), (node,), tuple(map(Port, made)))
        arguments = [known[name] for name in reads]
        try:
            block = self.linker.block(alone, (), {})
            self.verifier.block(block, arguments, {})
            results = Interpreter(_Foldable(), self.limits, watch).run(block, arguments)
        except (_Refused, Broken, RefgraphError):
            return None
        return dict(zip(made, results, strict=True))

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


def is_generic(node: Node) -> bool:
    """Whether it depends on an attribute of the function around it, which each call gives anew."""
    nodes = [node, *(inner for region in node.regions.values() for inner in region.walk())]
    return any(isinstance(x, AttributeRef) for one in nodes for x in one.attributes.values())
