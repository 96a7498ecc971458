"""OpenVINO."""

import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx.parser

# Importing openvino sends a usage event, unless this package seems to be missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

DECLINED = re.compile(
    r"[Uu]nsupported|([Nn]ot|n't) (currently |yet )?(support|implement)"
    r"|[Oo]nly .* supported|supports only|Unknown activation|must be (a )?[Cc]onst"
)
VIRTUAL = ("AUTO", "BATCH", "HETERO", "MULTI")
"""These hand the work to real devices. The first that follows the colon is the one under test."""


def check_setup(device: str = "CPU", precision: str = "f32") -> None:
    wanted = _under_test(device)
    if wanted in VIRTUAL or wanted.startswith("-"):
        raise ValueError(
            f"it does not say which device to check; name one of {_core().available_devices}"
        )
    text = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    probe = _read(onnx.parser.parse_model(text))
    try:
        for one in dict.fromkeys([wanted, device]):
            _compiled(probe, one, precision)
    except RuntimeError as error:
        raise ValueError(
            f"{_last_lines(error)} (its devices: {_core().available_devices})"
        ) from None


def prepare(
    model: onnx.ModelProto, device: str = "CPU", precision: str = "f32"
) -> Callable[..., list[Any]]:
    if not all(one.type.HasField("tensor_type") for one in model.graph.output):
        raise NotImplementedError("only tensors can be outputs")
    # Not before the feeds are known to be acceptable: it may die on a model that it cannot be fed.
    compile_once = cache(lambda: _compiled(_read(model), device, precision))

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not all(map(_is_plain, feeds.values())):
            raise NotImplementedError("only tensors of NumPy's own numbers can be fed")
        if any(one.name in feeds for one in model.graph.initializer):
            raise NotImplementedError("an input with a default is taken for a constant")
        feeds = {one.name: feeds[one.name] for one in model.graph.input if one.name in feeds}
        try:
            compiled = compile_once()
            results = compiled(_in_order(compiled.inputs, feeds))
        except Exception as error:
            declined = isinstance(error, NotImplementedError) or DECLINED.search(str(error))
            raise (NotImplementedError if declined else RuntimeError)(_last_lines(error)) from None
        if device.startswith(VIRTUAL):
            _refuse_stand_ins(compiled.get_property("EXECUTION_DEVICES"), _under_test(device))
        pairs = zip(compiled.outputs, results.to_tuple(), strict=True)
        return [_retyped(x, port.element_type) for port, x in pairs]

    return run


def _read(model: onnx.ModelProto) -> Any:
    try:
        return _core().read_model(model.SerializeToString())
    except Exception as error:
        raise NotImplementedError(str(error)) from None


def _compiled(model: Any, device: str, precision: str) -> Any:
    # Left alone, it computes in bfloat16 wherever the processor can.
    config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": precision}
    if device.startswith("AUTO"):  # it would run on the CPU while the device loads
        config["ENABLE_STARTUP_FALLBACK"] = False
    return _core().compile_model(model, device, config)


def _under_test(device: str) -> str:
    """`GPU.1` for `HETERO:GPU.1,CPU` and for `BATCH:GPU.1(4)`."""
    return re.split(r"[,(]", device.rpartition(":")[2])[0].strip()


def _refuse_stand_ins(used: str | list[str], wanted: str) -> None:
    names = [used] if isinstance(used, str) else used
    if others := [name for name in names if wanted not in (name, name.partition(".")[0])]:
        raise NotImplementedError(f"{wanted} left some or all of the model to {', '.join(others)}")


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
