"""OpenVINO."""

import re
import sys
from functools import cache
from typing import Any

import numpy as np
import onnx

# Importing openvino sends a usage event, unless this package seems to be missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

DECLINED = re.compile(
    r"[Uu]nsupported|([Nn]ot|n't) (currently |yet )?(support|implement)"
    r"|[Oo]nly .* supported|supports only|Unknown activation|must be (a )?[Cc]onst"
)


def run(
    model: onnx.ModelProto, feeds: dict[str, Any], device: str = "CPU", precision: str = "f32"
) -> list[Any]:
    if not all(map(_is_plain, feeds.values())):
        raise NotImplementedError("only tensors of NumPy's own numbers can be fed")
    if not all(one.type.HasField("tensor_type") for one in model.graph.output):
        raise NotImplementedError("only tensors can be outputs")
    if any(one.name in feeds for one in model.graph.initializer):
        raise NotImplementedError("an input with a default is taken for a constant")
    feeds = {one.name: feeds[one.name] for one in model.graph.input if one.name in feeds}
    try:
        converted = _core().read_model(model.SerializeToString())
    except Exception as error:
        raise NotImplementedError(_last_lines(error)) from None
    try:
        # Left alone, it computes in bfloat16 wherever the processor can.
        config = {"INFERENCE_PRECISION_HINT": precision}
        compiled = _core().compile_model(converted, device, config)
        results = compiled(_in_order(compiled.inputs, feeds))
    except Exception as error:
        if DECLINED.search(str(error)):
            raise NotImplementedError(_last_lines(error)) from None
        raise RuntimeError(_last_lines(error)) from None
    pairs = zip(compiled.outputs, results.to_tuple(), strict=True)
    return [_retyped(x, port.element_type) for port, x in pairs]


@cache
def _core() -> Any:
    """A new one would load its plug-ins again."""
    return openvino.Core()


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind != "O" and x.dtype.type.__module__ == "numpy"


def _in_order(ports: Any, feeds: dict[str, Any]) -> list[Any]:
    """An input that is handed straight on loses its name to the output, but keeps its place."""
    if len(ports) == len(feeds):
        return list(feeds.values())
    if any(port.names.isdisjoint(feeds) for port in ports):
        raise NotImplementedError("an input is dropped and another renamed, so none can be fed")
    return [next(feeds[name] for name in port.names if name in feeds) for port in ports]


def _retyped(x: Any, element_type: Any) -> Any:
    """NumPy has no narrow types of its own, so their bits come back under another dtype."""
    if element_type == openvino.Type.bf16:
        return x.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    if element_type.bitwidth < 8 or (element_type.is_real() and element_type.bitwidth == 8):
        raise NotImplementedError(f"an output of type {element_type} cannot be read")
    return x


def _last_lines(error: Exception) -> str:
    """The message without the source locations that it starts with."""
    lines = str(error).splitlines()
    return " ".join(line for line in lines if not line.startswith("Exception from"))
