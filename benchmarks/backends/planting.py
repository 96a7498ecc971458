"""Two ways to plant a fault in the reference, which then is a backend with just that fault."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.main_graph import run_main
from refgraph.interpreter.policies import Canonical
from refgraph.ir import Node, Program, Region, Tensor, Value
from refgraph.ir.edit import map_regions
from refgraph.onnx import from_proto
from refgraph.semantics.link import Step
from refgraph.semantics.verify import verify

Backend = Callable[[Any, dict[str, Any]], list[Any]]


@dataclass
class View:
    """What an optimiser sees of the region that it rewrites."""

    program: Program
    region: Region
    constants: dict[str, np.ndarray]
    """Those in scope. A rewrite may add to them, or change them."""
    types: Mapping[str, Value | None]

    def maker(self, name: str, *ops: str) -> Node | None:
        return next((x for x in self.region.nodes if name in x.outputs and x.op in ops), None)

    def with_constant(self, node: Node) -> tuple[str, np.ndarray] | tuple[None, None]:
        """A binary node's other operand and its constant, which comes second if order counts."""
        a, b = node.inputs
        if b in self.constants:
            return a, self.constants[b]
        commutes = node.op in ("Add", "Mul") and a in self.constants
        return (b, self.constants[a]) if commutes else (None, None)

    def constant(self, node: Node, data: Any) -> str:
        name = f"{node.outputs[0]}/{len(self.constants)}"
        self.constants[name] = np.asarray(data)
        return name

    def shape(self, name: str) -> Any:
        return getattr(self.types.get(name), "shape", None)

    def dtype(self, name: str) -> Any:
        return getattr(self.types.get(name), "dtype", None)


def like(node: Node, op: str, *inputs: str, **attributes: Any) -> Node:
    """Another node with the same first result."""
    return Node(op, inputs, node.outputs[:1], attributes, opset=node.opset)


def with_attributes(node: Node, **changes: Any) -> Node:
    """None takes an attribute away."""
    attributes = {**node.attributes, **changes}
    return replace(node, attributes={key: x for key, x in attributes.items() if x is not None})


def rewriting(
    *ops: str, domain: str = ""
) -> Callable[[Callable[[View, Node], Node | None]], Backend]:
    """For a function that may give another node in place of one of these operators, or of any."""

    def plant(rewrite: Callable[[View, Node], Node | None]) -> Backend:
        def visit(program: Program, types: Any, region: Region, outer: dict[str, Any]) -> Region:
            inputs = {port.name for port in region.inputs}
            known = {name: x for name, x in outer.items() if name not in region.names}
            known |= {name: x for name, x in region.constants.items() if name not in inputs}
            known |= {
                node.outputs[0]: node.attributes["value"]
                for node in region.nodes
                if node.op == "Constant" and "value" in node.attributes
            }
            view, nodes = View(program, region, dict(known), types), []
            for node in region.nodes:
                node = map_regions(node, lambda inner: visit(program, {}, inner, known))
                wanted = not ops or (node.op in ops and node.domain == domain)
                nodes.append((rewrite(view, node) if wanted else None) or node)
            changed = {name: x for name, x in view.constants.items() if known.get(name) is not x}
            return replace(region, nodes=tuple(nodes), constants={**region.constants, **changed})

        def backend(model: Any, feeds: dict[str, Any]) -> list[Any]:
            program = from_proto(model)
            typing = verify(program)
            try:
                main = visit(program, typing.types, program.main, {})
                return run(replace(program, main=main), feeds)
            except ValueError:
                # A fault that gave itself away by an error would be no test of the oracle.
                return run(program, feeds)

        backend.__doc__ = rewrite.__doc__
        return backend

    return plant


def kernel(*ops: str) -> Callable[[Callable[..., Any]], Backend]:
    """For a function of a node's right first result, its arrays and its attributes. It gives a
    wrong result, or None."""

    def plant(compute: Callable[..., Any]) -> Backend:
        class Faulty(Interpreter):
            def execute(self, step: Step, values: Scope) -> list[Value]:
                results = super().execute(step, values)
                if step.node.op not in ops or step.node.domain:
                    return results
                arrays = [values[name].array if name else None for name in step.node.inputs]
                wrong = compute(right := results[0].array, *arrays, **step.attributes)
                if wrong is None:
                    return results
                return [Tensor.of(np.asarray(wrong).astype(right.dtype)), *results[1:]]

        def backend(model: Any, feeds: dict[str, Any]) -> list[Any]:
            try:
                return run(from_proto(model), feeds, Faulty)
            except ValueError:
                return run(from_proto(model), feeds)

        backend.__doc__ = compute.__doc__
        return backend

    return plant


def run(program: Program, feeds: dict[str, Any], interpreter: type = Interpreter) -> list[Any]:
    return run_main(verify(program), feeds, interpreter(Canonical(), Limits(steps=10_000)))


def reference(model: Any, feeds: dict[str, Any]) -> list[Any]:
    """With no fault."""
    return run(from_proto(model), feeds)
