"""ONNX as a `refgraph.formats.Format`."""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from refgraph.errors import InputError
from refgraph.interpreter.feeds import release
from refgraph.ir.graphs import Program
from refgraph.ir.values import Tensor, Value
from refgraph.onnx import extras, portable
from refgraph.onnx.artifact import Artifact
from refgraph.onnx.external import LargeModel, by_reference, is_large
from refgraph.onnx.files import Loaded, model_with_data, with_original
from refgraph.onnx.mapped import MappedFiles, Place
from refgraph.onnx.reader import from_proto
from refgraph.onnx.tensors import serialize_value
from refgraph.onnx.writer import to_proto
from refgraph.semantics import shapes

DECOMPOSES = False
SLOWNESS = 1

is_lowered, lower = portable.is_portable, portable.lower


def accepts(source: Any) -> bool:
    return True


def load(source: Any) -> Loaded:
    if isinstance(source, Artifact) and source.folder:
        return Loaded(
            from_proto(model_with_data(source.source), source.folder, None, MappedFiles()), None
        )
    if isinstance(source, Artifact):
        return Loaded(from_proto(model_with_data(source.source)), source.source)
    return with_original(source)


def export(program: Program, original: Path | bytes | None) -> Artifact:
    if original:
        return Artifact(original, fits=isinstance(original, bytes) or not is_large(program))
    with ExitStack() as scratch:
        try:
            model, folder = by_reference(
                program, lambda: Path(scratch.enter_context(TemporaryDirectory()))
            )
        except OSError as error:
            raise InputError(
                f"cannot write the weights to a temporary file: {error.strerror}"
            ) from None
        artifact = Artifact(model.SerializeToString(), folder, not folder or not is_large(program))
        weakref.finalize(artifact, scratch.pop_all().close)
    return artifact


def strip(program: Program, original: Path | bytes | None) -> Loaded:
    if is_large(program):
        return Loaded(_stripped_large(program).to_program(), None)
    model = _stripped(program, original)
    return Loaded(from_proto(model), original and model.SerializeToString())


def size(program: Program, original: Path | bytes | None) -> int:
    return sum(1 for _ in program.walk())


def reproducer(
    program: Program,
    original: Path | bytes | None,
    calls: Sequence[Mapping[str, Any]],
    due: Sequence[Value],
    report: Mapping[str, Any],
    adapter: str,
    environment: Mapping[str, str],
) -> dict[str, bytes]:
    files = _test_case(program, original, calls[-1], due)
    for number, feeds in enumerate(calls[:-1]):
        stored = _test_case(program, original, feeds, [])
        inputs = {name: data for name, data in stored.items() if "/" in name}
        files |= {f"earlier_call_{number}/{Path(name).name}": x for name, x in inputs.items()}
    return files | {"repro.py": script(adapter, environment).encode()}


def _test_case(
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
    if not is_large(ranked):
        return {"model.onnx": _stripped(ranked, original).SerializeToString(), **files}
    with TemporaryDirectory() as scratch:
        _stripped_large(ranked).save(Path(scratch, "model.onnx"))
        return {file.name: _contents(file) for file in sorted(Path(scratch).iterdir())} | files


def script(adapter: str, environment: Mapping[str, str]) -> str:
    """Nothing from the model is written into the script: it reads that from the files beside it."""
    text = Path(__file__).with_name("repro_template.py").read_text()
    text = text.replace("TELEMETRY_OFF: dict[str, str] = {}", f"TELEMETRY_OFF = {environment}")
    return text.replace('ADAPTER = ""', f"ADAPTER = r'''\n{adapter}'''") if adapter else text


def _stripped(program: Program, original: Path | bytes | None) -> onnx.ModelProto:
    model = model_with_data(original) if original else to_proto(program)
    extras.strip(model)
    return model


def _stripped_large(program: Program) -> LargeModel:
    model = LargeModel.of(program)
    extras.strip(model.model_proto)
    return model


def _contents(file: Path) -> Any:
    """As good as bytes, but not in memory. A mapping outlives its file's name only on POSIX."""
    if os.name != "posix":
        return file.read_bytes()
    return MappedFiles().view(Place(file, 0, file.stat().st_size), 1)
