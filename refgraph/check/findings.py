"""A finding: a folder that shows a fault to someone who does not have refgraph."""

import hashlib
import json
import re
import shutil
import tempfile
from dataclasses import replace
from importlib import resources
from pathlib import Path

from refgraph.check import npz
from refgraph.check.adapters import TELEMETRY_OFF
from refgraph.check.case import Evidence, Settings
from refgraph.check.report import Report
from refgraph.check.targets import Target
from refgraph.errors import InputError
from refgraph.interpreter import feeds as border
from refgraph.onnx.tensors import serialize_value
from refgraph.onnx.writing import to_proto


def write(
    out: Path, evidence: Evidence, report: Report, target: Target | None, settings: Settings
) -> Path:
    """Makes a new folder under `out`, whole or not at all, and never touches an earlier one."""
    files = _files(evidence, report, target, settings)
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
    words = (report.verdict, report.node.op_type if report.node else "", digest)
    folder = out / "-".join(
        filter(None, (re.sub(r"\W", "", w, flags=re.ASCII)[:40] for w in words))
    )
    if folder.exists():
        return folder  # the name holds a hash of the contents
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
            for name, data in files.items():
                (file := Path(scratch, "draft", name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            shutil.move(Path(scratch, "draft"), folder)
    except OSError as error:
        raise InputError(f"cannot write a finding in {out}: {error.strerror}") from None
    return folder


def _files(
    evidence: Evidence, report: Report, target: Target | None, settings: Settings
) -> dict[str, bytes]:
    case, judgement = evidence.case, evidence.judgement
    main = case.program.main
    ports = [port for port in main.inputs if port.name in case.feeds]
    inputs = {port.name: case.feeds[port.name] for port in ports}
    results = [border.release(value) for value in case.run(settings)]
    expected = {port.name: result for port, result in zip(main.outputs, results, strict=True)}

    files = {"model.onnx": to_proto(case.program).SerializeToString()}
    for i, port in enumerate(ports):
        data = serialize_value(port.name, inputs[port.name], port.type)
        files[f"test_data_set_0/input_{i}.pb"] = data
    for i, (port, found) in enumerate(zip(main.outputs, case.main.outputs, strict=True)):
        files[f"test_data_set_0/output_{i}.pb"] = serialize_value(port.name, results[i], found)
    for name, arrays in (("inputs.npz", inputs), ("expected.npz", expected)):
        if npz.is_lossless(arrays):
            files[name] = npz.to_bytes(arrays)

    # This report speaks of the model in the folder, which is smaller than the one checked.
    own = replace(
        report, reason=judgement.reason, output=judgement.output, element=judgement.element
    )
    document = own.to_json() | {"inputs": list(inputs), "target": None}
    if target:
        fields = ("role", "module", "attribute", "options")
        document["target"] = {name: getattr(target, name) for name in fields}
    files["report.json"] = json.dumps(document, indent=2).encode() + b"\n"
    files["repro.py"] = _script(target).encode()
    return files


def _script(target: Target | None) -> str:
    """Nothing from the model is written into the script: it reads that from the files beside it."""
    package = resources.files("refgraph.check")
    script = package.joinpath("repro_template.py").read_text()
    adapter = ""
    if target and target.adapter:
        adapter = package.joinpath("adapters", f"{target.adapter.module}.py").read_text()
    script = script.replace(
        "TELEMETRY_OFF: dict[str, str] = {}", f"TELEMETRY_OFF = {TELEMETRY_OFF}"
    )
    return script.replace(
        'ADAPTER = ""', f"ADAPTER = r'''\n{adapter}'''" if adapter else 'ADAPTER = ""'
    )
