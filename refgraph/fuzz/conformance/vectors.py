"""Rule B10: the vectors, which are cases with their allowed results written out as plain data."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from refgraph._shipped import VECTORS
from refgraph.check.case import Case
from refgraph.check.counterexample import Counterexample, Fault
from refgraph.check.report import Report
from refgraph.errors import InputError
from refgraph.fuzz.conformance import json_codec
from refgraph.fuzz.conformance.runner import Attempt, Group, Listed, Runner, Sample
from refgraph.ir import dtypes
from refgraph.onnx.files import parse_bytes
from refgraph.onnx.reader import from_proto
from refgraph.oracle import Element, Judgement
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import as_value, outline, tensors_in

FORMAT = 1


@dataclass(frozen=True)
class Vector:
    """One line of a file. `docs/conformance.md` describes the fields."""

    id: str
    rule: str
    model: str
    inputs: Mapping[str, Any]
    outputs: Sequence[Any]

    @cached_property
    def case(self) -> Case:
        data = json_codec.from_base64(self.model)
        feeds = {name: json_codec.decode(x) for name, x in self.inputs.items()}
        return Case(from_proto(parse_bytes(data, self.id)), feeds, data)

    def objection(self, results: Sequence[Any]) -> Judgement | None:
        """Why these are not the vector's outputs. It needs neither interpreter nor oracle."""
        if len(results) != len(self.outputs):
            return _wrong(f"there are {len(results)} results, not {len(self.outputs)}")
        for position, (result, stored) in enumerate(zip(results, self.outputs, strict=True)):
            got, due = as_value(result), as_value(json_codec.decode(stored))
            if outline(got) != outline(due):
                return _wrong(f"result {position} is {outline(got)}, not {outline(due)}")
            items = stored if isinstance(stored, list) else [stored]
            for x, y, item in zip(tensors_in(got), tensors_in(due), items, strict=False):
                if objection := _outside(position, x.array, y.array, item.get("error", 0)):
                    return objection
        return None


def _wrong(reason: str, element: Element | None = None) -> Judgement:
    return Judgement("violation", reason, element=element)


def _outside(position: int, got: dtypes.Array, due: dtypes.Array, error: Any) -> Judgement | None:
    shape, got, due = due.shape, got.reshape(-1), due.reshape(-1)
    if not dtypes.is_float(due.dtype):
        fits = got == due
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            got, due = got.astype(np.float64), due.astype(np.float64)
            fits = (got == due) | (np.isnan(got) & np.isnan(due)) | (np.abs(got - due) <= error)
    if fits.all():
        return None
    at = int(np.argmin(fits))
    x, y, margin = got.item(at), due.item(at), np.broadcast_to(error, due.shape).item(at)
    found = f"{x!r} at {at}, not {y!r}" + (f" ± {margin:g}" if margin else "")
    low, high = (y - margin, y + margin) if margin else (y, y)
    index = tuple(map(int, np.unravel_index(at, shape)))
    return _wrong(f"result {position} has {found}", Element(index, x, y, low, high, math.inf))


def read(path: Path) -> list[Vector]:
    header, *lines = map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])
    if header.get("format") != FORMAT:
        raise InputError(f"{path} has format {header.get('format')!r}, not {FORMAT}")
    return msgspec.convert(lines, list[Vector])


@cache
def shipped() -> list[Vector]:
    paths = (*sorted(VECTORS.glob("*.jsonl")), *sorted(VECTORS.glob("domains/*.jsonl")))
    return [vector for path in paths for vector in read(path)]


def groups(_: Sample) -> Iterator[Group]:
    return by_subject(shipped())


def by_subject(vectors: Sequence[Vector]) -> Iterator[Group]:
    found: dict[str, list[Vector]] = {}
    for vector in vectors:
        found.setdefault(vector.id.partition("/")[0], []).append(vector)
    for subject, some in found.items():
        yield Group(subject, partial(_attempts, some), partial(_listed, some))


def _listed(vectors: Sequence[Vector]) -> list[Listed]:
    return [Listed(vector.case, vector.objection) for vector in vectors]


def _attempts(vectors: Sequence[Vector], runner: Runner) -> Iterator[Attempt]:
    for vector in vectors:
        name, case = vector.id.partition("/")[2], vector.case
        outcome = runner.run(case)
        # The stored errors are those of the default profile.
        if outcome.results is None or runner.settings.profile != Profile():
            yield runner.attempt(name, case, outcome)
        elif objection := vector.objection(outcome.results):
            located = runner.attempt(name, case, outcome)
            fault = Fault(Counterexample(case, "violation", objection))
            report = replace(
                located.report,
                verdict="violation",
                reason=objection.reason,
                element=located.report.element or objection.element,
                rule=vector.rule,
            )
            yield Attempt(name, case, report, located.fault or fault)
        else:
            yield Attempt(name, case, Report("conforms", on_cpu=outcome.on_cpu))
