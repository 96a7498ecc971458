"""What `check` asks of this package: when to point to `compare`, and which names to trust."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from refgraph.compare import metrics
from refgraph.compare.interface import aligned
from refgraph.compare.models import Model, Sample, execute
from refgraph.compare.overflow import NARROW, find_peaks
from refgraph.compare.pairing import Pairing
from refgraph.compare.report import amount
from refgraph.errors import RefgraphError, RefgraphWarning
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import Program
from refgraph.ir.values import Value
from refgraph.semantics.verify import Typing, verify

_QUANTISED = ("Quantize", "QLinear", "Integer", "NBits", "Bnb4", "QGemm", "QAttention")
"""Parts of operators' names."""


def see_also(
    a: Program, b: Program | None, feeds: Mapping[str, Any], precision: str | None, limits: Limits
) -> tuple[str, ...]:
    """Sentences for the report of a check of `a`: against `b`, or else of a backend's results."""
    hints = []
    # The check has reported whatever is wrong with a model.
    with suppress(RefgraphError), _quietly():
        narrow = _narrow_types(verify(a if b is None else b))
        if b is not None and is_conversion(a, b):
            hints.append(
                "the other model is a conversion, which is not meant to conform;"
                " `refgraph compare A B` says what it loses, and where"
            )
        stored = dtypes.BY_NAME.get(precision or "")
        if narrow.intersection(NARROW):
            command = "A A" if b is None else "A B"
            hints += _overflow(a, a if b is None else b, feeds, limits, command)
        elif stored in NARROW:
            hints += _overflow(a, stored, feeds, limits, f"A --precision {precision}")
    return tuple(hints)


def is_conversion(a: Program, b: Program) -> bool:
    """Whether `b` has a narrow float type that `a` lacks, or is quantised while `a` is not."""
    with _quietly():
        return _codes(b) > _codes(a) or bool(_narrow_types(verify(b)) - _narrow_types(verify(a)))


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        yield


def _narrow_types(main: Typing) -> set[DType]:
    # Calls share their typings, and nested ones may reach the same one in countless ways.
    typings, todo = {main}, [main]
    while todo:
        todo += (new := set(todo.pop().inner.values()) - typings)
        typings |= new
    found = (getattr(x, "dtype", None) for one in typings for x in one.types.values())
    return {x for x in found if x is not None and dtypes.is_float(x) and x.itemsize < 4}


def _codes(program: Program) -> bool:
    return any(part in node.op for node in program.walk() for part in _QUANTISED)


def _models(
    a: Program, b: Program | DType, feeds: Mapping[str, Any], limits: Limits
) -> tuple[Model, Model, Sample]:
    ours, theirs = aligned(a, b, feeds, limits, lambda _: None)
    return ours, theirs, [feeds.get(name) for name in ours.inputs]


def _overflow(
    a: Program, b: Program | DType, feeds: Mapping[str, Any], limits: Limits, command: str
) -> list[str]:
    _, theirs, sample = _models(a, b, feeds, limits)
    with np.errstate(all="ignore"):
        _, peaks = find_peaks(theirs, sample, None, lambda _: None, first_only=True)
    return [
        f"{node} gives {amount(peak.value)}, which overflows {dtypes.name_of(peak.dtype)} and"
        f" changes an output; `refgraph compare {command}` says more"
        for node, peak in peaks.items()
        if peak.reaches_output
    ][:1]


def values_by_meaning(
    a: Program, b: Program, feeds: Mapping[str, Any], names: Collection[str], limits: Limits
) -> dict[str, Value]:
    """B's values for these names of A. Where B uses a name for something else, it is the value
    that stands for A's, or none."""
    with np.errstate(all="ignore"), _quietly():
        ours, theirs, sample = _models(a, b, feeds, limits)
        pairing = Pairing(ours, theirs, sample)
        execute(theirs.steps, values := theirs.start(sample), theirs.interpreter())
        meanings = {pair.b: pair.a for pair in pairing.pairs.values()}
        found = {}
        for name in names:
            value, expected = values.get(name), pairing.values.get(name)
            if (pair := pairing.pairs.get(name)) and pair.b != name:
                partner = pair.decode(values[pair.b], expected)
                if 2 * metrics.error(expected, partner) < metrics.error(expected, value):
                    value = partner
            elif ours.position(meanings.get(name, name)) > ours.position(name):
                continue  # a later node was folded into it; one that was dropped would be a fault
            if value is not None:
                found[name] = value
    return found
