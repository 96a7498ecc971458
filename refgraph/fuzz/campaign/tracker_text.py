"""A finding as Markdown, to paste into the tracker of the tool that has the fault."""

import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample
from refgraph.check.findings import Finding
from refgraph.errors import RunError, printable
from refgraph.interpreter.feeds import release
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.onnx.files import parse_bytes, text_of
from refgraph.semantics import table

FILE = "issue.md"

_LONGEST_MODEL = 8_000
_MOST_ELEMENTS = 150
_EAGER = {
    "conforms": "Eager PyTorch gives the expected result.",
    "violation": "Eager PyTorch does not give the expected result either.",
    "crash": "Eager PyTorch fails on it too.",
}


def tracker_text(finding: Finding, example: Counterexample, settings: Settings) -> str:
    """It quotes the finding's report, which holds no folder of this machine."""
    report = json.loads(finding.files["report.json"])
    return "\n\n".join(_paragraphs(report, finding.files, example, settings)) + "\n"


def _paragraphs(
    report: Mapping[str, Any],
    files: Mapping[str, bytes],
    example: Counterexample,
    settings: Settings,
) -> Iterator[str]:
    case = example.case.lowered()
    operators = ", ".join(dict.fromkeys(node.op for node in case.computing))
    what = "Failure on a valid model" if example.symptom.kind else "Wrong result"
    yield f"# {what}: {operators}" if operators else f"# {what}"
    tool = " ".join(filter(None, (report["subject"], report["version"])))
    options = (report["target"] or {}).get("options") or {}
    given = "".join(f", {key}={value}" for key, value in options.items())
    yield _block(printable(f"{tool}{given}: {report['reason']}"))
    yield f"Severity: {report['severity']}."
    if eager := _EAGER.get(report.get("eager", "")):
        yield eager
    is_aten = ATEN_DOMAIN in case.program.opsets
    yield "## Reproducer" if is_aten else "## Model"
    yield _block(files["repro.py"].decode() if is_aten else _model(case, files))
    if case.feeds and not is_aten:
        yield "## Inputs"
        yield _block(_values(list(case.feeds), list(case.feeds.values())))
    yield from _results(case, example, settings)
    if element := report["element"]:
        jumps = example.judgement.element and example.judgement.element.is_in_a_gap
        ends = "either {low} or {high}" if jumps else "anything from {low} to {high}"
        allowed = f", and {ends.format_map(element)} would be right"
        yield (
            f"The worst element is `{report['output']}{element['index']}`. It is {element['got']}."
            f" Expected is {element['expected']}{allowed * (element['low'] != element['high'])}."
        )
    yield "## Rule"
    yield report["rule"] or "A tool may decline a valid model, but may not fail on it."
    yield from _meanings(case)
    yield "## Versions"
    packages = ("torch" if is_aten else "onnx", "numpy", "refgraph")
    versions = (f"{name} {_version(name)}" for name in packages)
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield _block("\n".join([printable(tool), *versions, system]))
    yield "To reproduce it, run `python repro.py` in the attached folder. It needs no refgraph."


def _model(case: Case, files: Mapping[str, bytes]) -> str:
    """In ONNX's text syntax, which `onnx.parser` reads, unless that is long or loses a part."""
    data = files.get("model.onnx", b"")
    text = text_of(parse_bytes(data, "model.onnx")) if 0 < len(data) < _LONGEST_MODEL else None
    if text and len(text) < _LONGEST_MODEL:
        return text
    return f"opsets: {dict(case.program.opsets)}\n{case.program}"


def _results(case: Case, example: Counterexample, settings: Settings) -> Iterator[str]:
    names = [port.name for port in case.program.main.outputs]
    with suppress(RunError):
        expected = _values(names, [release(x) for x in case.run(settings)])
        yield from ("## Expected", _block(expected))
    if example.results is not None:
        yield from ("## Got", _block(_values(names, example.results)))


def _meanings(case: Case) -> Iterator[str]:
    """The first paragraph of each operator's definition."""
    for key in dict.fromkeys((x.domain, x.op, x.opset) for x in case.computing):
        if table.definitions(*key[:2]):
            text = (table.resolve(*key).signature.meaning.__doc__ or "").strip().split("\n\n")[0]
            version = "" if key[0] == ATEN_DOMAIN else f" at opset {key[2]}"
            yield f"{key[1]}{version}: {' '.join(text.split())}"


def _values(names: Sequence[str], values: Sequence[Any]) -> str:
    with np.printoptions(threshold=_MOST_ELEMENTS, linewidth=100, floatmode="unique"):
        return "\n".join(f"{name} = {x!r}" for name, x in zip(names, values, strict=False))


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _block(text: str) -> str:
    """Fenced by more backticks than any run of them in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.strip()}\n{fence}"
