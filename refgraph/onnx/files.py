"""Model files: finding, parsing and writing them."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError

from refgraph.errors import GraphError, InputError, LimitError, RefgraphError
from refgraph.ir.graphs import Program
from refgraph.onnx import wire
from refgraph.onnx.external import LargeModel, is_large
from refgraph.onnx.mapped import MappedFiles
from refgraph.onnx.reader import from_proto
from refgraph.onnx.skeleton import read_skeleton
from refgraph.onnx.tensors import embed_external_data, external_entries, external_tensors
from refgraph.onnx.writer import to_proto

HUB_PREFIX = "hf:"
_BINARY_START = b"\x08"
"""The tag of `ir_version`. No text starts with it, so a binary model may have any name."""
_TEXT_ERRORS = (text_format.Error, json_format.Error, RecursionError)


@runtime_checkable
class Buildable(Protocol):
    """Something that stands for a program, as a `Graph` does."""

    def to_program(self) -> Program: ...


Source: TypeAlias = Program | Buildable | onnx.ModelProto | str | os.PathLike[str]


def serialization_of(path: str | os.PathLike[str]) -> str:
    """By the suffixes that onnx registers: protobuf, onnxtxt, textproto or json."""
    suffix = _as_path(path).suffix.lower()
    return onnx.serialization.registry.get_format_from_file_extension(suffix) or "protobuf"


def as_program(source: Source) -> Program:
    if isinstance(source, Program):
        return source
    if isinstance(source, onnx.ModelProto):
        return from_proto(source)
    if isinstance(source, str | os.PathLike):
        return load(source)
    if isinstance(source, Buildable):
        return source.to_program()
    found = type(source).__name__
    raise InputError(f"expected a Graph, a Program, a ModelProto or a path, not {found}")


class Loaded(NamedTuple):
    """A program, with the file or the protobuf that it was read from, if any."""

    program: Program
    original: Path | bytes | None

    def to_program(self) -> Program:
        return self.program


def with_original(source: Source) -> Loaded:
    """For the time of one command: a file's weights are mapped, so it must not change."""
    if isinstance(source, Loaded):
        return source
    if isinstance(source, str | os.PathLike):
        file = locate(source)
        return Loaded(_read_program(file, str(source), MappedFiles()), file.absolute())
    original = source.SerializeToString() if isinstance(source, onnx.ModelProto) else None
    return Loaded(as_program(source), original)


def model_with_data(original: Path | bytes) -> onnx.ModelProto:
    """The user's protobuf, changed only by bringing its external data inside."""
    if isinstance(original, bytes):
        return onnx.ModelProto.FromString(original)
    model = read_model(original)
    embed_external_data(model, original.parent)
    return model


def load(path: str | os.PathLike[str]) -> Program:
    """Reads an ONNX file, or `hf:owner/repo/path` from the Hugging Face hub."""
    return _read_program(locate(path), str(path))


def _read_program(file: Path, name: str, mapped: MappedFiles | None = None) -> Program:
    skeleton = read_skeleton(file) if serialization_of(file) == "protobuf" else None
    model = read_model(file) if skeleton is None else _whole(skeleton, str(file))
    try:
        return from_proto(model, file.parent, file, mapped)
    except RefgraphError as error:
        raise error.at(name) from None


def save(source: Source, path: str | os.PathLike[str]) -> None:
    """Writes an ONNX file, in the format that its suffix stands for.

    The tensors of a model over 2 GB go to `<path>.data`.
    """
    program = as_program(source)
    as_text = serialization_of(path) != "protobuf"
    if is_large(program):
        if as_text:
            raise LimitError(f"cannot write {path}: a model over 2 GB has no text form; use .onnx")
        LargeModel.of(program).save(path)
        return
    model = to_proto(program)
    try:
        data = _faithful_text(model, path) if as_text else model.SerializeToString()
    except EncodeError:
        raise LimitError(f"cannot write {path}: a protobuf file holds less than 2 GiB") from None
    write_bytes(path, data)


def text_of(model: onnx.ModelProto) -> str | None:
    """None where ONNX's text syntax cannot hold the model. It silently drops some things, so the
    text is read back and compared."""
    with contextlib.suppress(GraphError, UnicodeError):
        text = onnx.printer.to_text(model)
        if to_proto(from_proto(parse_text(text))) == to_proto(from_proto(model)):
            return text
    return None


def _faithful_text(model: onnx.ModelProto, path: str | os.PathLike[str]) -> bytes:
    if (form := serialization_of(path)) != "onnxtxt":
        serializer = onnx.serialization.registry.get(form)
        with contextlib.suppress(*_TEXT_ERRORS):
            data: bytes = serializer.serialize_proto(model)
            again = serializer.deserialize_proto(data, onnx.ModelProto())
            if again.SerializeToString() == model.SerializeToString():
                return data
        raise InputError(f"cannot write {path}: {form} cannot hold all of this model; use .onnx")
    if text := text_of(model):
        return text.encode()
    raise InputError(
        f"cannot write {path}: ONNX's text syntax cannot hold all of this model (it lacks buffers,"
        " metadata and some dtypes); use .onnx"
    )


def write_bytes(path: str | os.PathLike[str], data: bytes) -> None:
    """Replaces the file in one step, so that a failure leaves what was there."""
    target = Path(os.path.realpath(_as_path(path)))
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
            Path(path).write_bytes(data)
            return
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (draft := Path(scratch, "draft")).write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def locate(path: str | os.PathLike[str]) -> Path:
    if isinstance(path, str) and path.startswith(HUB_PREFIX):
        from refgraph.onnx.hub import download

        return download(path.removeprefix(HUB_PREFIX))
    return _as_path(path)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"{path!r:.80} is not a path")
    return Path(path)


def read_model(file: Path) -> onnx.ModelProto:
    """The file's own protobuf. External data is left where it is."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if not data:
        raise GraphError(f"{file} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise GraphError(f"{file} is a Git LFS pointer; fetch the model with `git lfs pull`")
    form = serialization_of(file)
    if form == "protobuf" or data.startswith(_BINARY_START):
        return parse_bytes(data, str(file))
    if form == "onnxtxt":
        return parse_text(_decode(data, file), str(file))
    text, serializer = _decode(data, file), onnx.serialization.registry.get(form)
    try:
        return _whole(serializer.deserialize_proto(text, onnx.ModelProto()), str(file))
    except _TEXT_ERRORS as error:
        raise GraphError(f"{file} is not an ONNX model as {form}: {error!s:.200}") from None


def parse_bytes(data: bytes, name: str) -> onnx.ModelProto:
    try:
        model = wire.parse_model(data)
    except DecodeError:
        raise GraphError(f"{name} is not a binary ONNX model, or it is cut short") from None
    return _whole(model, name)


def _whole(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise GraphError(f"{name} has no {missing}: it is not an ONNX model, or it is cut short")
    return model


def parse_text(text: str, name: str = "the text") -> onnx.ModelProto:
    try:
        # The public wrapper would go on to decode the result, which may nest too deep for that.
        parsed, detail, data = onnx.parser.C.parse_model(text)  # type: ignore[attr-defined]
        if parsed:
            return wire.parse_model(data)
    except (DecodeError, ValueError, IndexError, RuntimeError, TypeError) as error:
        if isinstance(error, RefgraphError):
            raise
        detail = error.args[0] if error.args else ""
    detail = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    detail = re.sub(r"\s+", " ", detail)
    detail = detail if len(detail) < 300 else f"{detail[:150]} ... {detail[-120:]}"
    raise GraphError(f"{name} is not valid ONNX text, or it is cut short: {detail}")


def _decode(data: bytes, file: Path) -> str:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        raise GraphError(f"{file} is not UTF-8 text (byte {error.start})") from None


def external_locations(file: Path) -> set[str]:
    """As the model spells them. A damaged model has none: its reader will say what is wrong."""
    try:
        model = read_skeleton(file) or read_model(file)
    except RefgraphError:
        return set()
    locations = (external_entries(tensor).get("location") for tensor in external_tensors(model))
    return {x for x in locations if isinstance(x, str) and "\0" not in x} - {file.name}
