"""A known-failures file: the faults that a backend is known to have, each with an example."""

import base64
import json
import re
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refgraph.check.case import Case
from refgraph.errors import InputError, RefgraphError
from refgraph.fuzz.conformance import json_codec
from refgraph.interpreter import feeds as border
from refgraph.onnx.files import parse_bytes, parse_text, text_of, with_original
from refgraph.onnx.writer import to_proto
from refgraph.oracle.profile import Profile

FORMAT = 1

_HEADER = re.compile(r"^<\n(.*?)\n>$", re.MULTILINE | re.DOTALL)

_ENTRY: dict[str, type] = {
    "reason": str,
    "versions": list,
    "profile": str,
    "covers": list,
    "model": str,
    "model_base64": str,
    "inputs": dict,
}
_COVER: dict[str, type] = {
    "cases": list,
    "operators": list,
    "beside": list,
    "dtypes": list,
    "features": list,
    "attributes": dict,
    "opsets": list,
    "verdict": str,
    "message": str,
}


@dataclass(frozen=True)
class Entry:
    name: str
    reason: str
    versions: tuple[str, ...]
    """The releases that were seen to be wrong."""
    example: Case
    profile: Profile
    """Under which the example fails."""
    covers: tuple[Mapping[str, Any], ...]
    """Each describes failures of the suite that have this cause."""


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
            entries.append(_entry(name, fields))
        except RefgraphError as error:
            raise InputError(f"{path}, entry {name!r}: {error}") from None
    return entries


def entry_text(
    name: str,
    reason: str,
    versions: Sequence[str],
    example: Case,
    profile: str = "default",
    covers: Sequence[Mapping[str, Any]] = (),
) -> str:
    """An entry to append to a file."""
    lines = [f"[{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml(name)}]"]
    lines += [f"reason = {_toml(reason)}", f"versions = {_toml(list(versions))}"]
    lines += [] if profile == "default" else [f"profile = {_toml(profile)}"]
    lines += [f"covers = {_toml([dict(cover) for cover in covers])}"] if covers else []
    model = to_proto(example.program)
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
        case list():
            return f"[{', '.join(map(_toml, data))}]"
    return json.dumps(data, ensure_ascii=False).replace("\x7f", "\\u007f")


def _entry(name: str, fields: Any) -> Entry:
    _check_keys(fields, _ENTRY)
    if missing := [key for key in ("reason", "versions") if not fields.get(key)]:
        raise InputError(f"it needs `{missing[0]}`")
    covers = tuple(fields.get("covers", ()))
    for cover in covers:
        _check_cover(cover)
    profile = Profile(fields.get("profile", "default"))
    versions = tuple(map(str, fields["versions"]))
    return Entry(
        name, " ".join(fields["reason"].split()), versions, _example(fields), profile, covers
    )


def _check_cover(cover: Any) -> None:
    _check_keys(cover, _COVER)
    if not cover.keys() & {"cases", "operators"}:
        raise InputError("a cover has to name `cases` or `operators`")
    for key in (key for key in cover if _COVER[key] is list and key != "opsets"):
        if not all(isinstance(item, str) for item in cover[key]):
            raise InputError(f"`{key}` is a list of names, not {cover[key]!r}")
    if [type(end) for end in cover.get("opsets", [0, 0])] != [int, int]:
        raise InputError(f"`opsets` is the first and the last, not {cover['opsets']!r}")
    try:
        re.compile(cover.get("message", ""))
    except re.error as error:
        raise InputError(f"`message` is not a regular expression: {error}") from None


def _check_keys(fields: Any, kinds: Mapping[str, type]) -> None:
    if not isinstance(fields, dict):
        raise InputError(f"{fields!r} is not a table")
    for key, value in fields.items():
        if key not in kinds:
            raise InputError(f"there is no key `{key}`; the keys are {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            raise InputError(f"`{key}` must be a {kinds[key].__name__}, not {value!r}")


def _example(fields: Mapping[str, Any]) -> Case:
    if ("model" in fields) == ("model_base64" in fields):
        raise InputError("it needs one example: `model` or `model_base64`")
    if "model" in fields:
        model = parse_text(fields["model"], "`model`")
    else:
        model = parse_bytes(json_codec.from_base64(fields["model_base64"]), "`model_base64`")
    program, original = with_original(model)
    feeds = {name: json_codec.decode(data) for name, data in fields.get("inputs", {}).items()}
    case = Case(program, feeds, original)
    border.admit(case.main, feeds)
    return case
