"""onnxruntime."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

VERSION = onnxruntime.__version__
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = ("TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
NARROW = re.compile(r"tensor\((bfloat16|float[48]e\w+|u?int[24])\)")
"""The types that NumPy lacks. They pass through the Python binding only as an `OrtValue`."""
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
LEVELS = {
    "disable": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
DECLINED = re.compile(
    r"NOT_IMPLEMENTED|[Uu]nsupported|not (currently |yet )?(supported|implemented)"
    r"|only \*guarantees\*|is not a registered function|No Op registered"
    r"|[Oo]nly .{0,40}supported|only supports?"
    r"|No corresponding Numpy type|can't be converted to MLDataType"
    r"|does(n't| not) support|not currently registered|Failed to construct locale"
    r"|expected: \(\(map\(|Size of dictionary is empty|cannot be linked to C type"
    r"|only implemented for integers"
    r"|fallback to CPU EP has been explicitly disabled"
)


class Results(list[Any]):
    on_cpu: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """The name, operator and outputs of each node that the provider left to the CPU."""


def check_setup(level: str = "all", provider: str = CPU, **settings: str) -> None:
    text = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    _session(onnx.parser.parse_model(text), _options(level), provider, settings)


def prepare(
    model: onnx.ModelProto | Path | tuple[onnx.ModelProto, Path],
    /,
    level: str = "all",
    provider: str = CPU,
    **settings: str,
) -> Callable[..., list[Any]]:
    """`settings` are the provider's own options."""
    options, on_cpu = _options(level), Results.on_cpu
    if isinstance(model, Path) and provider != CPU:
        model = onnx.load(model, load_external_data=False), model.parent
    if isinstance(model, tuple):  # with the folder of its external data
        model, folder = model
        options.add_session_config_entry(DATA_FOLDER, str(folder))
    with _declining():
        if provider == CPU:
            session = _session(model, options, provider, settings)
        elif hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
            assert isinstance(model, onnx.ModelProto)
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            model = _with_names(model)
            session = _session(model, options, provider, settings)
            on_cpu = tuple(
                (node.name.rpartition("#")[0], node.op_type, tuple(node.output))
                for node in _left_to_cpu(model.graph, session, provider)
            )
        else:  # before 1.24 it does not say who runs a node, so the provider has to take them all
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            session = _session(model, options, provider, settings)

    def run(feeds: dict[str, Any]) -> list[Any]:
        with _declining():
            results = Results(_run(session, feeds))
        results.on_cpu = on_cpu
        return results

    return run


@contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise


def _options(level: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.log_severity_level = 4
    # Idle threads would burn the cores that the reference runs on meanwhile.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _without_tf32(provider: str, settings: dict[str, str]) -> dict[str, str]:
    """NVIDIA's providers round float32 operands to TF32 by default. Here that takes use_tf32=1."""
    if provider == CUDA:
        return {"use_tf32": "0", **settings}
    if provider in TENSORRT:  # it has no such option, and reads the variable once in a process
        settings = dict(settings)
        if settings.pop("use_tf32", "0") == "0":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    return settings


def _session(
    model: onnx.ModelProto | Path, options: Any, provider: str, settings: dict[str, str]
) -> Any:
    """A provider that is listed may still fail to load, and then the CPU silently stands in."""
    if provider not in (available := onnxruntime.get_available_providers()):
        raise RuntimeError(f"this build has no {provider}, only {available}")
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    providers = [(provider, _without_tf32(provider, settings))]
    session = onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)
    session.disable_fallback()
    if provider not in session.get_providers():
        raise RuntimeError(
            f"{provider} did not start, so the session has only {session.get_providers()};"
            " check the device, its driver and the provider's libraries"
        )
    return session


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _with_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """A session tells nodes apart only by name, and a model's names may be empty or repeated."""
    named = onnx.ModelProto()
    named.CopyFrom(model)
    for number, node in enumerate(_nodes(named.graph)):
        node.name += f"#{number}"
    return named


def _left_to_cpu(graph: onnx.GraphProto, session: Any, provider: str) -> Iterator[onnx.NodeProto]:
    """The session lists its nodes after it has folded, fused and expanded some of the model's.

    Folding is the CPU's work. Any other node that is not listed counts as the CPU's too, unless
    the provider has every node that the session made up.
    """
    taken: set[str] = set()
    left: set[str] = set()
    for part in session.get_provider_graph_assignment_info():
        (taken if part.ep_name == provider else left).update(x.name for x in part.get_nodes())
    if not taken:
        raise NotImplementedError(f"{provider} left every node to the CPU")
    nodes = list(_nodes(graph))
    in_doubt = not left <= {node.name for node in nodes}
    graphs = [graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    constants = {"", *(x.name for one in graphs for x in one.initializer)}
    for node in nodes:
        if node.name in taken:
            continue
        known = node.op_type in ("Shape", "Size") or constants.issuperset(node.input)
        if folded := known and node.name not in left:
            constants.update(node.output)
        if node.op_type != "Constant" and (node.name in left or folded or in_doubt):
            yield node


def _run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    declared = {output.name: output.type for output in session.get_outputs()}
    narrow = any(map(NARROW.fullmatch, declared.values()))
    values: dict[str, Any] = {}
    if narrow and all(isinstance(x, np.ndarray) and x.dtype.kind != "O" for x in feeds.values()):
        given = session.run_with_ort_values(None, {k: _ort_value(x) for k, x in feeds.items()})
        for name, value in zip(declared, given, strict=True):
            if value.has_value() and value.is_tensor():
                values[name] = _array(value)
    # Only `run` takes strings and sequences, and only `run` can give a sequence.
    if rest := [name for name in declared if name not in values]:
        fed = {name: _ort_value(x) if _is_narrow(x) else x for name, x in feeds.items()}
        for name, result in zip(rest, session.run(rest, fed), strict=True):
            values[name] = _as_declared(result, declared[name])
    return [values[output.name] for output in session.get_outputs()]


def _is_narrow(x: Any) -> bool:
    if isinstance(x, list) and any(map(_is_narrow, x)):
        raise NotImplementedError(f"a sequence of {x[0].dtype} cannot be fed")
    return isinstance(x, np.ndarray) and x.dtype.type.__module__ != "numpy"


def _ort_value(x: Any) -> Any:
    if not _is_narrow(x):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(x, order="C"))
    stored = onnx.numpy_helper.from_array(x)  # it packs the types of under 8 bits
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(x.shape), stored.data_type)
    if value.tensor_size_in_bytes() != len(stored.raw_data):
        raise NotImplementedError(f"it stores {x.dtype} in another way than ONNX does")
    ctypes.memmove(value.data_ptr(), stored.raw_data, len(stored.raw_data))
    return value


def _array(value: Any) -> Any:
    if not NARROW.fullmatch(value.data_type()):
        return value.numpy().copy()  # it may be a view of a feed, or of the session's memory
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    stored = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return onnx.numpy_helper.to_array(stored)


def _as_declared(result: Any, declared: str) -> Any:
    """Its Python binding gives a float8 as bytes, and a sparse constant as it is stored."""
    if hasattr(result, "get_coo_data"):
        dense = np.zeros(result.dense_shape(), result.values().dtype)
        places = result.get_coo_data().indices()
        places = np.ravel_multi_index(places.T, dense.shape) if places.ndim == 2 else places
        dense.flat[places] = result.values()
        return dense
    if declared.startswith("tensor(float8") and result.dtype == np.uint8:
        code = onnx.TensorProto.DataType.Value(declared[len("tensor(") : -1].upper())
        return result.view(onnx.helper.tensor_dtype_to_np_dtype(code))
    return result
