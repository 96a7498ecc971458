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
NARROW: dict[int, Any] = {
    onnx.TensorProto.BFLOAT16: openvino.Type.bf16,
    onnx.TensorProto.FLOAT8E4M3FN: openvino.Type.f8e4m3,
    onnx.TensorProto.FLOAT8E5M2: openvino.Type.f8e5m2,
    onnx.TensorProto.FLOAT8E8M0: openvino.Type.f8e8m0,
    onnx.TensorProto.FLOAT4E2M1: openvino.Type.f4e2m1,
    onnx.TensorProto.INT4: openvino.Type.i4,
    onnx.TensorProto.UINT4: openvino.Type.u4,
}
"""The types that NumPy lacks. OpenVINO stores them as ONNX does, so they pass as bytes."""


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
    request_once = cache(lambda: compile_once().create_infer_request())

    def run(feeds: dict[str, Any]) -> list[Any]:
        feeds = {name: _fed(x) for name, x in feeds.items()}
        if any(one.name in feeds for one in model.graph.initializer):
            raise NotImplementedError("an input with a default is taken for a constant")
        feeds = {one.name: feeds[one.name] for one in model.graph.input if one.name in feeds}
        try:
            compiled, request = compile_once(), request_once()
            request.infer(_in_order(compiled.inputs, feeds), share_inputs=True, share_outputs=True)
        except Exception as error:
            declined = isinstance(error, NotImplementedError) or DECLINED.search(str(error))
            raise (NotImplementedError if declined else RuntimeError)(_last_lines(error)) from None
        if device.startswith(VIRTUAL):
            _refuse_stand_ins(compiled.get_property("EXECUTION_DEVICES"), _under_test(device))
        return [_array(tensor) for tensor in request.output_tensors]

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


def _fed(x: Any) -> Any:
    if not isinstance(x, np.ndarray) or x.dtype.kind == "O":
        raise NotImplementedError("only tensors of numbers can be fed")
    if x.dtype.type.__module__ == "numpy":
        return x
    stored = onnx.numpy_helper.from_array(x)
    if stored.data_type not in NARROW:
        raise NotImplementedError(f"it has no type for {x.dtype}")
    tensor = openvino.Tensor(NARROW[stored.data_type], list(x.shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(stored.raw_data, np.uint8)
    return tensor


def _in_order(ports: Any, feeds: dict[str, Any]) -> list[Any]:
    """An input that is handed straight on loses its name to the output, but keeps its place."""
    if len(ports) == len(feeds):
        return list(feeds.values())
    if any(port.names.isdisjoint(feeds) for port in ports):
        raise NotImplementedError("an input is dropped and another renamed, so none can be fed")
    return [next(feeds[name] for name in port.names if name in feeds) for port in ports]


def _array(tensor: Any) -> Any:
    element_type = tensor.element_type
    for code, narrow in NARROW.items():
        if element_type == narrow:
            data, shape = tensor.data.tobytes(), list(tensor.shape)
            return onnx.numpy_helper.to_array(
                onnx.TensorProto(data_type=code, dims=shape, raw_data=data)
            )
    if element_type.bitwidth < 8:
        raise NotImplementedError(f"an output of type {element_type} cannot be read")
    return tensor.str_data if element_type == openvino.Type.string else tensor.data.copy()


def _last_lines(error: Exception) -> str:
    """The message without the source locations that it starts with."""
    lines = str(error).splitlines()
    return " ".join(line for line in lines if not line.startswith("Exception from"))
