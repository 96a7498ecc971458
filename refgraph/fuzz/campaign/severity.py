"""How much a fault matters: whether it is silent, and whether ordinary values show it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial

import numpy as np

from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, System, reproduces
from refgraph.check.reduce import tensors_of, with_tensors
from refgraph.errors import RefgraphError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle.results import tensors_in
from refgraph.semantics import table
from refgraph.semantics.operator import Operands

_LARGEST_OPERAND, _LARGEST_RESULT = 2**15, 2**24
_TINY = 1e-3
_DRAWS = 12


class Severity(StrEnum):
    """The gravest first. The values are part of a finding's format."""

    ORDINARY = "silent on ordinary values"
    SILENT = "silent"
    """For a finding that was stored without a rank."""
    EXTREME = "silent on extreme values"
    LOUD = "loud"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


def ranked(
    example: Counterexample, system: System, settings: Settings
) -> tuple[Severity, Counterexample]:
    """With a counterexample that bears the rank out. A fault is on ordinary values only if it has
    shown on some that were drawn anew, and so on no special number or tie of the generator's."""
    if example.symptom.kind:
        return Severity.LOUD, example
    for make in _ordinary_cases(example.case):
        with suppress(RefgraphError):
            found = _is_ordinary(case := make(), settings) and reproduces(case, system, settings)
            if found and not found.symptom.kind:
                # The reduced values are easier to read.
                return Severity.ORDINARY, example if _is_ordinary(example.case, settings) else found
    return Severity.EXTREME, example


def _ordinary_cases(case: Case) -> Iterator[Callable[[], Case]]:
    """A model's author picks its constants, so one of those is replaced only if it is extreme."""
    uses = [
        (x, table.is_setting(n, i)) for n in case.program.walk() for i, x in enumerate(n.inputs)
    ]
    settings = {name for name, is_setting in uses if is_setting}
    data = {name: x for name, x in tensors_of(case).items() if name not in settings}
    for number in range(_DRAWS):
        random = np.random.default_rng(number)
        drawn = {
            name: _redrawn(x, random, number % 3, name in case.feeds) for name, x in data.items()
        }
        yield partial(with_tensors, case, drawn)


def _redrawn(x: Array, random: np.random.Generator, style: int, is_fed: bool) -> Array:
    """Near the old values, or normal, or like the result of a Relu."""
    if not dtypes.is_float(x.dtype) and not dtypes.is_integer(x.dtype):
        return x
    old = x.astype(np.float64)
    is_tame = abs(old) <= _LARGEST_OPERAND
    if dtypes.is_integer(x.dtype):
        small = random.integers(1, 100, x.shape) * np.sign(old)
        return np.asarray(np.where(is_tame, old, small)).astype(x.dtype)
    normal = random.standard_normal(x.shape) * 2
    near = np.where(is_tame, old, normal)
    if is_fed:
        near = np.where(abs(near) < _TINY, normal, near * random.uniform(0.8, 1.2, x.shape))
        near = (near, normal, np.maximum(normal, 0))[style if x.size > 1 else style % 2]
    return np.asarray(near).astype(x.dtype)


def _is_ordinary(case: Case, settings: Settings) -> bool:
    """Whether every value in its run has elements, all finite and of moderate size."""
    found = []

    def watch(path: Sequence[Node], operands: Operands, results: Sequence[Value]) -> None:
        data = (x for i, x in enumerate(operands) if x and not table.is_setting(path[-1], i))
        for x in (x.array for value in (*data, *results) for x in tensors_in(value)):
            is_number = dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype)
            tame = not is_number or (abs(x.astype(np.float64)) < _LARGEST_RESULT).all()
            found.append(bool(x.size and tame) or not operands)

    case.run(settings, watch)
    return all(found)
