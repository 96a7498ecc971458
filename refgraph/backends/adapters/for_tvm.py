"""Apache TVM, through Relax, on the CPU."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

DECLINED = re.compile(
    r"[Uu]nsupported|([Nn]ot|n't) (currently |yet )?(support|implement)|[Oo]nly support"
    r"|CodeGenVM cannot (handle|emit)"
)


def prepare(model: onnx.ModelProto, pipeline: str = "zero") -> Callable[..., list[Any]]:
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if any(node.domain not in ("", "ai.onnx", "com.microsoft") for node in model.graph.node):
        raise NotImplementedError("it would take an operator of another domain by its name alone")
    if not all(one.type.HasField("tensor_type") for one in model.graph.output):
        raise NotImplementedError("only tensors can be outputs")
    constants = {one.name for one in model.graph.initializer}
    names = [one.name for one in model.graph.input if one.name not in constants]

    @lru_cache(maxsize=1)
    def compiled(*shapes: tuple[int, ...]) -> Any:
        try:
            module = from_onnx(model, dict(zip(names, map(list, shapes), strict=True)))
        except Exception as error:
            raise NotImplementedError(str(error)) from None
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
        return list(map(_array, results if len(model.graph.output) > 1 else [results]))

    return run


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.char in "?bhilqBHILQefd"


def _array(x: Any) -> Any:
    """What Shape gives, and an element of that, come as Python's integers."""
    return x.numpy() if isinstance(x, tvm.runtime.Tensor) else np.array(x, np.int64)
