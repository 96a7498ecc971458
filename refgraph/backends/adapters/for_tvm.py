"""Apache TVM, through Relax, on the CPU."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

DECLINED = re.compile(
    r"[Uu]nsupported|([Nn]ot|n't) (currently |yet )?(support|implement)"
    r"|[Oo]nly (support|applies to)|CodeGenVM cannot (handle|emit)"
)


def prepare(model: onnx.ModelProto, pipeline: str = "zero") -> Callable[..., list[Any]]:
    if any(function.attribute_proto for function in model.functions):
        raise NotImplementedError("it has no calls, and ONNX's inliner drops attributes' defaults")
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    nodes = list(_nodes(model.graph))
    if any(node.domain not in ("", "ai.onnx", "com.microsoft") for node in nodes):
        raise NotImplementedError("it would take an operator of another domain by its name alone")
    if not all(one.type.HasField("tensor_type") for one in model.graph.output):
        raise NotImplementedError("only tensors can be outputs")
    constants = {one.name for one in model.graph.initializer}
    names = [one.name for one in model.graph.input if one.name not in constants]
    trains = any(one.name == "training_mode" and one.i for node in nodes for one in node.attribute)

    @lru_cache(maxsize=1)
    def compiled(*shapes: tuple[int, ...]) -> Any:
        try:
            module = from_onnx(model, dict(zip(names, map(list, shapes), strict=True)))
        except Exception as error:
            raise NotImplementedError(str(error)) from None
        if not trains:  # the pass puts every BatchNormalization in inference mode
            module = relax.transform.DecomposeOpsForInference()(module)
        if pipeline == "zero":
            module = relax.get_pipeline("zero")(module)
        return relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not all(map(_is_plain, feeds.values())):
            raise NotImplementedError("only tensors of NumPy's own real numbers can be fed")
        if not constants.isdisjoint(feeds):
            raise NotImplementedError("an input with a default is taken for a constant")
        try:
            main = compiled(*(feeds[name].shape for name in names))
            results = main(*(tvm.runtime.tensor(feeds[name]) for name in names))
        except Exception as error:
            if DECLINED.search(str(error)):
                raise NotImplementedError(str(error)) from None
            raise
        listed = results if len(model.graph.output) > 1 else [results]
        return list(map(_value, listed, model.graph.output))

    return run


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.char in "?bhilqBHILQefd"


def _value(x: Any, port: onnx.ValueInfoProto) -> Any:
    """What is computed from a Shape comes as Python's numbers, so the model gives its dtype."""
    if isinstance(x, tuple):
        return np.array(x, np.int64)
    if isinstance(x, int | float):
        return np.array(x, onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
    if not isinstance(x, tvm.runtime.Tensor):
        return [_value(one, port) for one in x]
    if x.dtype.bits < 8:
        raise NotImplementedError("an output of less than a byte does not reach NumPy intact")
    return x.numpy()
