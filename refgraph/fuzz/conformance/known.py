"""A known-failures file: the faults that a backend is known to have, each with an example."""

import base64
import json
import re
import textwrap
import tomllib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from refgraph.check.case import Case
from refgraph.errors import InputError, RefgraphError, RefgraphWarning
from refgraph.fuzz.conformance import json_codec
from refgraph.fuzz.conformance.covers import Cover
from refgraph.interpreter.feeds import admit
from refgraph.onnx.files import parse_bytes, parse_text, text_of, with_original
from refgraph.onnx.writer import to_proto
from refgraph.oracle.profile import Profile
from refgraph.semantics.domains.onnx.text.extras import MissingExtra

FORMAT = 1

_HEADER = re.compile(r"^<\n(.*?)\n>$", re.MULTILINE | re.DOTALL)


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    """An entry as the file has it."""

    reason: Annotated[str, msgspec.Meta(min_length=1)]
    versions: Annotated[list[Any], msgspec.Meta(min_length=1)]
    profile: str = "default"
    only_on: str = ""
    covers: tuple[Cover, ...] = ()
    model: str | None = None
    model_base64: str | None = None
    inputs: dict[str, Any] = {}


@dataclass(frozen=True)
class Entry:
    name: str
    reason: str
    versions: tuple[str, ...]
    """The releases that were seen to be wrong."""
    example: Case
    profile: Profile
    """Under which the example fails."""
    covers: tuple[Cover, ...]
    """Each describes failures of the suite that have this cause."""
    only_on: str = ""
    """The machines that have the fault, if not all do."""


def read(path: Path) -> list[Entry]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML: {error}") from None
    if (found := document.pop("format", None)) != FORMAT:
        stated = "states no format" if found is None else f"has format {found!r}"
        raise InputError(f"{path} {stated}; this refgraph reads `format = {FORMAT}`")
    entries = []
    for name, fields in document.items():
        try:
            entries.append(_entry(name, msgspec.convert(fields, _Table)))
        except MissingExtra as error:
            warnings.warn(f"the entry {name!r} is left out: {error}", RefgraphWarning, 1)
        except (RefgraphError, msgspec.ValidationError) as error:
            raise InputError(f"{path}, entry {name!r}: {error}") from None
    return entries


def entry_text(
    name: str,
    reason: str,
    versions: Sequence[str],
    example: Case,
    profile: str = "default",
    covers: Sequence[Cover] = (),
) -> str:
    """An entry to append to a file."""
    lines = [f"[{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml(name)}]"]
    lines += [f"reason = {_toml(reason)}", f"versions = {_toml(versions)}"]
    lines += [] if profile == "default" else [f"profile = {_toml(profile)}"]
    lines += [f"covers = {_toml(msgspec.to_builtins(covers))}"] if covers else []
    # The generator's notes mean nothing to a backend, and text cannot hold them.
    inputs = tuple(replace(port, metadata={}) for port in example.program.main.inputs)
    model = to_proto(replace(example.with_main(inputs=inputs).program, metadata={}))
    text = text_of(model)
    if text and "'''" not in text and text.replace("\n", "").isprintable():
        lines.append(f"model = '''\n{_HEADER.sub(_on_one_line, text).rstrip()}\n'''")
    else:
        encoded = base64.b64encode(model.SerializeToString()).decode()
        lines.append("model_base64 = '''\n" + "\n".join(textwrap.wrap(encoded, 100)) + "\n'''")
    for key, value in example.feeds.items():
        if value is not None:
            label = key if re.fullmatch(r"[A-Za-z0-9_]+", key) else _toml(key)
            lines.append(f"inputs.{label} = {_toml(json_codec.encode(value))}")
    return "\n".join(lines) + "\n"


def _on_one_line(header: re.Match[str]) -> str:
    return f"<{' '.join(header[1].split())}>"


def _toml(data: Any) -> str:
    match data:
        case dict():
            return "{ " + ", ".join(f"{key} = {_toml(x)}" for key, x in data.items()) + " }"
        case list() | tuple():
            return f"[{', '.join(map(_toml, data))}]"
    return json.dumps(data, ensure_ascii=False).replace("\x7f", "\\u007f")


def _entry(name: str, table: _Table) -> Entry:
    reason, versions = " ".join(table.reason.split()), tuple(map(str, table.versions))
    profile = Profile(table.profile)
    return Entry(name, reason, versions, _example(table), profile, table.covers, table.only_on)


def _example(table: _Table) -> Case:
    match table.model, table.model_base64:
        case str(text), None:
            model = parse_text(text, "`model`")
        case None, str(text):
            model = parse_bytes(json_codec.from_base64(text), "`model_base64`")
        case _:
            raise InputError("it needs one example: `model` or `model_base64`")
    program, original = with_original(model)
    feeds = {name: json_codec.decode(data) for name, data in table.inputs.items()}
    case = Case(program, feeds, original)
    admit(case.main, feeds)
    return case
