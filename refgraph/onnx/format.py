"""ONNX as a `refgraph.formats.Format`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from refgraph.interpreter.feeds import release
from refgraph.ir.graphs import Program
from refgraph.ir.values import Tensor, Value
from refgraph.onnx import extras, portable
from refgraph.onnx.artifact import Artifact
from refgraph.onnx.files import Loaded, model_with_data, with_original
from refgraph.onnx.reader import from_proto
from refgraph.onnx.tensors import serialize_value
from refgraph.onnx.writer import to_proto
from refgraph.semantics import shapes

PROTOBUF_BYTES = 2**31

is_lowered, lower = portable.is_portable, portable.lower


def accepts(source: Any) -> bool:
    return True


def load(source: Any) -> Loaded:
    if isinstance(source, Artifact):
        return Loaded(from_proto(model_with_data(source.source)), source.source)
    return with_original(source)


def export(program: Program, original: Path | bytes | None) -> Artifact:
    if sum(x.nbytes for x in program.main.constants.values()) >= PROTOBUF_BYTES:
        raise NotImplementedError("a model of 2 GiB or more does not fit in one protobuf")
    return Artifact(original or to_proto(program).SerializeToString())


def strip(program: Program, original: Path | bytes | None) -> Loaded:
    model = _stripped(program, original)
    return Loaded(from_proto(model), original and model.SerializeToString())


def reproducer(
    program: Program, original: Path | bytes | None, feeds: Mapping[str, Any], due: Sequence[Value]
) -> dict[str, bytes]:
    main, files = program.main, {}
    for i, port in enumerate(port for port in main.inputs if port.name in feeds):
        data = serialize_value(port.name, feeds[port.name], port.type)
        files[f"test_data_set_0/input_{i}.pb"] = data
    outputs = list(main.outputs)
    for i, (port, value) in enumerate(zip(main.outputs, due, strict=False)):
        data = serialize_value(port.name, release(value), port.type or value)
        files[f"test_data_set_0/output_{i}.pb"] = data
        # ONNX's checker wants a rank for each output, and we may have known none before the run.
        if isinstance(value, Tensor) and getattr(port.type, "shape", None) is None:
            outputs[i] = replace(port, type=Tensor(value.dtype, shapes.unknown(value.array.ndim)))
    ranked = replace(program, main=replace(main, outputs=tuple(outputs)))
    return {"model.onnx": _stripped(ranked, original).SerializeToString(), **files}


def script(adapter: str, environment: Mapping[str, str]) -> str:
    """Nothing from the model is written into the script: it reads that from the files beside it."""
    text = Path(__file__).with_name("repro_template.py").read_text()
    text = text.replace("TELEMETRY_OFF: dict[str, str] = {}", f"TELEMETRY_OFF = {environment}")
    return text.replace('ADAPTER = ""', f"ADAPTER = r'''\n{adapter}'''") if adapter else text


def _stripped(program: Program, original: Path | bytes | None) -> onnx.ModelProto:
    model = model_with_data(original) if original else to_proto(program)
    extras.strip(model)
    return model
