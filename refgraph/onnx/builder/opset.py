"""`g.op`: every operator as a method."""

from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError
from refgraph.ir.graphs import ONNX_DOMAIN, FunctionId
from refgraph.ir.proxy import OperatorProxy
from refgraph.onnx.builder.constants import get_constant
from refgraph.onnx.builder.conversions import is_tensor
from refgraph.onnx.builder.nodes import atomic, make_node
from refgraph.onnx.builder.ports import make_initializer
from refgraph.onnx.builder.results import known_shape
from refgraph.onnx.builder.state import BuilderState
from refgraph.semantics import table
from refgraph.semantics.signature import Signature

_TWO_OUTPUTS = ("Dropout", "MaxPool")
_ANY_OPSET = "AnyOpset"


class Opset(OperatorProxy[Any]):
    """`g.op.Add(x, y, outputs=, name=, domain=, **attributes)` adds a node and names its results.

    An input is a name, an array, which becomes an initializer, or None if it is omitted.
    """

    def __init__(self, builder: BuilderState) -> None:
        self.builder = builder

    def _call(self, op: str, /, *inputs: Any, **options: Any) -> Any:
        if op.endswith(_ANY_OPSET):
            return self._with_axes(op.removesuffix(_ANY_OPSET), *inputs, **options)
        return self.make_node(op, *inputs, **options)

    def __dir__(self) -> list[str]:
        return ["make_node", *table.STANDARD.operators]

    def make_node(
        self, op_type: str, /, *inputs: Any, outputs: Any = None, domain: str = "", **options: Any
    ) -> Any:
        for value in inputs:
            if value is not None and not isinstance(value, str) and not is_tensor(value):
                raise GraphError(
                    f"an input of {op_type} is a name, an array or None, not {repr(value)[:80]};"
                    " give a number its type with np.array(value, dtype)"
                )
        g = self.builder
        with atomic(g):
            names = [make_initializer(g, "", x) if is_tensor(x) else x for x in inputs]
            if outputs is None:
                outputs = self._count(op_type, domain, names, options)
            if (domain, op_type) == (ONNX_DOMAIN, "Split") and g.main_opset < 18:
                options.pop("num_outputs", None)  # there the outputs say it
            return make_node(g, op_type, names, outputs, domain, **options)

    def _signature(self, op_type: str) -> Signature | None:
        versions = table.definitions(ONNX_DOMAIN, op_type)
        usable = [version for version in versions if version <= self.builder.main_opset]
        return versions[max(usable)].signature if usable else None

    def _count(self, op_type: str, domain: str, inputs: list[Any], options: dict[str, Any]) -> int:
        """How many outputs a node has if the user does not say."""
        g = self.builder
        if function := g._typer.functions.get(FunctionId(domain, op_type)):
            return len(function.body.outputs)
        signature = None if domain else self._signature(op_type)
        if signature is None:
            return 1
        if op_type == "Split":
            sizes = known_shape(g, inputs[1]) if inputs[1:] else None
            listed = sizes[0] if sizes and isinstance(sizes[0], int) else 0
            return int(options.get("num_outputs") or listed or len(options.get("split", [0])))
        body = options.get("body", options.get("then_branch"))
        if isinstance(body, onnx.GraphProto):
            return len(body.output) - (op_type == "Loop")
        if op_type in _TWO_OUTPUTS and signature.has("output1", g.main_opset):
            return 2
        return max(1, sum(not slot.optional for slot in signature.outputs))

    def _with_axes(self, op_type: str, data: Any, axes: Any = None, **options: Any) -> Any:
        """Passes `axes` as an input or as an attribute, whichever the opset takes."""
        g, signature = self.builder, self._signature(op_type)
        if not op_type.startswith("Reduce") and op_type not in ("Squeeze", "Unsqueeze"):
            raise GraphError(f"only reductions, Squeeze and Unsqueeze have an {_ANY_OPSET} form")
        if axes is None:
            return self.make_node(op_type, data, **options)
        if not isinstance(axes, str):
            axes = np.asarray(axes).reshape(-1)
            if axes.size and axes.dtype.kind not in "iu":
                raise GraphError(f"the axes of {op_type} are integers, not {axes}")
            axes = axes.astype(np.int64)
        if not signature or "axes" not in signature.attributes:
            return self.make_node(op_type, data, axes, **options)
        listed = get_constant(g, axes, as_shape=True) if isinstance(axes, str) else axes.tolist()
        return self.make_node(op_type, data, axes=listed, **options)
