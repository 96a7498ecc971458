"""A finding: a folder that shows a fault to someone who does not have refgraph."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from refgraph.backends import adapters
from refgraph.backends.adapters import TELEMETRY_OFF
from refgraph.backends.resolve import Target
from refgraph.check import folders
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample
from refgraph.check.report import Report
from refgraph.data import npz
from refgraph.errors import InputError, RunError
from refgraph.interpreter import feeds as border
from refgraph.ir.graphs import Program
from refgraph.ir.values import Tensor, Value
from refgraph.onnx.extras import strip
from refgraph.onnx.files import model_with_data
from refgraph.onnx.tensors import serialize_value
from refgraph.onnx.writer import to_proto
from refgraph.semantics import shapes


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
    out: Path,
    evidence: Counterexample,
    report: Report,
    target: Target | None,
    timeout: float | None,
    settings: Settings,
) -> Path:
    return store(out, draft(evidence, report, target, timeout, settings))


def draft(
    evidence: Counterexample,
    report: Report,
    target: Target | None,
    timeout: float | None,
    settings: Settings,
    more: Mapping[str, Any] | None = None,
) -> Finding:
    """`more` has further fields for the report."""
    files = _data(evidence.case, settings)
    document = _document(evidence, report, target, timeout, more or {})
    files["report.json"] = (json.dumps(document, indent=2, default=str) + "\n").encode()
    files["repro.py"] = _script(target).encode()
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
    words = (report.verdict, report.node.op_type if report.node else "", digest)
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


def _data(case: Case, settings: Settings) -> dict[str, bytes]:
    main = case.program.main
    ports = [port for port in main.inputs if port.name in case.feeds]
    inputs = {port.name: case.feeds[port.name] for port in ports}
    try:
        values = case.run(settings)
    except RunError:
        values = []  # an optimiser is at fault for an invalid model, whatever the inputs
    outputs = list(zip(main.outputs, values, strict=False))
    expected = {port.name: border.release(value) for port, value in outputs}

    model = model_with_data(case.original) if case.original else to_proto(_ranked(case, values))
    strip(model)
    files = {"model.onnx": model.SerializeToString()}
    for i, port in enumerate(ports):
        data = serialize_value(port.name, inputs[port.name], port.type)
        files[f"test_data_set_0/input_{i}.pb"] = data
    for i, (port, value) in enumerate(outputs):
        data = serialize_value(port.name, expected[port.name], port.type or value)
        files[f"test_data_set_0/output_{i}.pb"] = data
    for name, arrays in (("inputs.npz", inputs), ("expected.npz", expected)):
        if npz.is_lossless(arrays):
            files[name] = npz.to_bytes(arrays)
    return files


def _ranked(case: Case, values: list[Value]) -> Program:
    """ONNX's checker wants a rank for each output, and we may have known none before the run."""
    main = case.program.main
    outputs = list(main.outputs)
    for i, (port, value) in enumerate(zip(outputs, values, strict=False)):
        if isinstance(value, Tensor) and getattr(port.type, "shape", None) is None:
            outputs[i] = replace(port, type=Tensor(value.dtype, shapes.unknown(value.array.ndim)))
    return replace(case.program, main=replace(main, outputs=tuple(outputs)))


def _document(
    evidence: Counterexample,
    report: Report,
    target: Target | None,
    timeout: float | None,
    more: Mapping[str, Any],
) -> dict[str, Any]:
    """This report speaks of the model in the folder, which is smaller than the one checked."""
    case, judgement = evidence.case, evidence.judgement
    own = replace(
        report, reason=judgement.reason, output=judgement.output, element=judgement.element
    )
    inputs = [port.name for port in case.program.main.inputs if port.name in case.feeds]
    document: dict[str, Any] = own.to_json()
    document |= {"inputs": inputs, "timeout": timeout, "target": None}
    document |= more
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
        if "" in bare:
            document["subject"] = f"{bare['']}:{target.attribute}".rstrip(":")
    return document


def _script(target: Target | None) -> str:
    """Nothing from the model is written into the script: it reads that from the files beside it."""
    package = resources.files("refgraph.check")
    script = package.joinpath("repro_template.py").read_text()
    adapter = ""
    if target and target.adapter:
        adapter = resources.files(adapters).joinpath(f"{target.adapter.module}.py").read_text()
    script = script.replace(
        "TELEMETRY_OFF: dict[str, str] = {}", f"TELEMETRY_OFF = {TELEMETRY_OFF}"
    )
    return script.replace(
        'ADAPTER = ""', f"ADAPTER = r'''\n{adapter}'''" if adapter else 'ADAPTER = ""'
    )
