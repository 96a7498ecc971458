"""IREE, through its ONNX importer, on the CPU."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np
import onnx
import onnx.inliner
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--mlir-disable-threading",  # on a small graph, threads cost more than they save
)
DECLINED = re.compile(
    r"failed to legalize|[Uu]nsupported|[Uu]nimplemented|not (currently |yet )?support"
    r"|unhandled torch type"
)


def prepare(model: onnx.ModelProto, level: str = "O0") -> Callable[..., list[Any]]:
    if any(function.attribute_proto for function in model.functions):
        raise NotImplementedError("it has no calls, and ONNX's inliner drops attributes' defaults")
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if not all(one.type.HasField("tensor_type") for one in model.graph.output):
        raise NotImplementedError("only tensors can be outputs")
    constants = {one.name for one in model.graph.initializer}
    names = [one.name for one in model.graph.input if one.name not in constants]

    @lru_cache(maxsize=1)
    def compiled(*shapes: tuple[int, ...]) -> Any:
        source = _imported(model, dict(zip(names, shapes, strict=True)))
        try:
            flags = [*FLAGS, f"--iree-opt-level={level}"]
            binary = iree.compiler.compile_str(source, input_type="onnx", extra_args=flags)
        except iree.compiler.CompilerToolError as error:
            message = _diagnosis(error)
            raise (NotImplementedError if DECLINED.search(message) else RuntimeError)(
                message
            ) from None
        return iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")["main"]

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not all(map(_is_plain, feeds.values())):
            raise NotImplementedError("only tensors of NumPy's own real numbers can be fed")
        if not constants.isdisjoint(feeds):
            raise NotImplementedError("an input with a default is taken for a constant")
        results = compiled(*(feeds[name].shape for name in names))(*map(feeds.get, names))
        listed = results if len(model.graph.output) > 1 else [results]
        return list(map(_array, listed, model.graph.output))

    return run


def _imported(original: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> str:
    """The model as MLIR. The importer needs every value's type, which ONNX's inference gives."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.graph.name = "main"
    for port in model.graph.input:
        for dim, size in zip(
            port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False
        ):
            dim.dim_value = size
    try:
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        module.verify()
    except Exception as error:
        raise NotImplementedError(str(error)) from None
    return str(module.get_asm())


def _diagnosis(error: Exception) -> str:
    """The compiler's first error, without its command line and the source that it quotes."""
    lines = str(error).splitlines()
    return next((line for line in lines if "error:" in line), " ".join(lines[:2]))


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.char in "?bhilqBHILQefd"


def _array(x: Any, port: onnx.ValueInfoProto) -> Any:
    """Its integers have no sign, so the model says which ones are unsigned."""
    array = np.array(x.to_host())
    declared = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    unsigned = (array.dtype.kind, declared.kind) == ("i", "u")
    return array.view(f"u{array.dtype.itemsize}") if unsigned else array
