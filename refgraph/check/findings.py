"""A finding: a folder that shows a fault to someone who does not have refgraph."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from refgraph.backends.adapters import TELEMETRY_OFF
from refgraph.backends.backend import Backend
from refgraph.check import folders
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample
from refgraph.check.report import Report
from refgraph.data import npz
from refgraph.errors import InputError, RunError
from refgraph.interpreter.feeds import release
from refgraph.pytorch import format as pytorch_format


class Finding(NamedTuple):
    """A finding that is not on disk yet."""

    name: str
    files: dict[str, bytes]


def usable(out: Path) -> Path:
    """Refuses a bad destination before the work is done, not after."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write a finding in {out}: {nearest} is not a folder")
    return out


def write(
    out: Path, example: Counterexample, report: Report, backend: Backend | None, settings: Settings
) -> Report:
    """Gives the report, with the finding's folder and size."""
    report = replace(report, version=backend.version) if backend else report
    folder = store(out, draft(example, report, backend, settings))
    return replace(report, reproducer=folder, reproducer_nodes=_size(example.case.lowered()))


def draft(
    example: Counterexample,
    report: Report,
    backend: Backend | None,
    settings: Settings,
    **more: Any,
) -> Finding:
    """`more` has further fields for the report."""
    case, judgement = example.case.lowered(), example.judgement
    # This report speaks of the model in the folder, which is smaller than the one checked.
    reason = report.reason if report.reason.startswith(judgement.reason) else judgement.reason
    report = replace(report.citing(judgement), reason=reason, reproducer_nodes=_size(case))
    node = report.node and replace(report.node, module=None, source=None)
    report = replace(report, node=node, also_wrong=(), error=judgement.error)
    report = replace(report, input=None, inputs_tried=())  # they may be the user's file names
    more |= {"earlier_calls": len(example.earlier)} if example.earlier else {}
    document = _document(case, report, backend, more)
    adapter = backend.target.adapter_source() if backend else ""
    files = _data(case, example.earlier, document, adapter, settings)
    files["report.json"] = (json.dumps(document, indent=2, default=str) + "\n").encode()
    digest = hashlib.sha256()
    for data in files.values():  # one may be gigabytes
        digest.update(data)
    words = (report.verdict, report.node.op_type if report.node else "", digest.hexdigest()[:8])
    plain = (re.sub(r"\W", "", word, flags=re.ASCII)[:40] for word in words)
    return Finding("-".join(filter(None, plain)), files)


def store(out: Path, finding: Finding) -> Path:
    """Makes a new folder under `out`, whole or not at all, and never touches an earlier one."""
    folder = out / finding.name
    if folder.exists():
        return folder  # the name holds a hash of the contents
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
            for name, data in finding.files.items():
                (file := Path(scratch, "draft", name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            shutil.move(Path(scratch, "draft"), folder)
    except OSError as error:
        raise InputError(f"cannot write a finding in {out}: {error.strerror}") from None
    return folder


def _size(case: Case) -> int:
    return case.format.size(case.program, case.original)


def _data(
    case: Case,
    earlier: Sequence[Mapping[str, Any]],
    document: Mapping[str, Any],
    adapter: str,
    settings: Settings,
) -> dict[str, bytes]:
    main = case.program.main
    inputs = {port.name: case.feeds[port.name] for port in main.inputs if port.name in case.feeds}
    try:
        values = case.run(settings)
    except RunError:
        values = []  # an optimiser is at fault for an invalid model, whatever the inputs
    expected = {port.name: release(x) for port, x in zip(main.outputs, values, strict=False)}
    files = case.format.reproducer(
        case.program, case.original, [*earlier, inputs], values, document, adapter, TELEMETRY_OFF
    )
    for name, arrays in (("inputs.npz", inputs), ("expected.npz", expected)):
        if npz.is_lossless(arrays):
            files[name] = npz.to_bytes(arrays)
    return files


def _document(
    case: Case, report: Report, backend: Backend | None, more: Mapping[str, Any]
) -> dict[str, Any]:
    target, timeout = (backend.target, backend.seconds) if backend else (None, None)
    inputs = [port.name for port in case.program.main.inputs if port.name in case.feeds]
    document = report.to_json()
    document |= {"inputs": inputs, "timeout": timeout, "target": None, **more}
    paths = {"": target.module, **target.options} if target else {}
    paths = {key: x for key, x in paths.items() if isinstance(x, str) and os.path.isabs(x)}
    known = [Path(x).parent for x in (*paths.values(), case.original) if isinstance(x, str | Path)]
    names = {x for node in case.program.walk() for x in (node.name, *node.inputs, *node.outputs)}
    for key in document.keys() & {"subject", "reason", "cause"}:
        document[key] = folders.without_folders(document[key], names, known)
    if target:
        bare = {key: Path(path).name for key, path in paths.items()}
        document["target"] = {
            "role": target.role,
            "module": bare.get("", target.module),
            "attribute": target.attribute,
            "options": {key: bare.get(key, x) for key, x in target.options.items()},
            "trails": {key: folders.trail(path) for key, path in paths.items()},
        }
        if case.format is pytorch_format:
            document["target"] |= {"name": Path(target.name).name, "via": target.via}
        if "" in bare:
            document["subject"] = f"{bare['']}:{target.attribute}".rstrip(":")
    return document
