"""What campaigns and the suite do differently for a backend that runs PyTorch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from refgraph.backends.adapters import BUILT_IN
from refgraph.backends.backend import Backend
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import judge_outcome
from refgraph.check.report import Report, Verdict
from refgraph.check.system import SystemUnderTest
from refgraph.fuzz.generator.aten import OPTIONS
from refgraph.ir.graphs import ATEN_DOMAIN

COMPILING = 120
"""The usual timeout of a compiler, in seconds. Its first run builds headers too."""


def runs_pytorch(subject: Any) -> bool:
    """Such a backend gets graphs of `aten`, and no others."""
    adapter = BUILT_IN["backend"].get(subject) if isinstance(subject, str) else None
    return bool(adapter and adapter.runs_pytorch)


def compiles(subject: Any) -> bool:
    return runs_pytorch(subject) and subject != "eager"


def overloads(names: Iterable[str]) -> list[str]:
    """`add` and `aten.add` stand for `aten.add.Tensor` and the other overloads. A name that is no
    operator's stays as it is."""

    def meant(name: str) -> list[str]:
        whole = f"{ATEN_DOMAIN}.{name.removeprefix(f'{ATEN_DOMAIN}.')}"
        if (bare := whole.removesuffix(".default")) != whole and bare in OPTIONS.operators:
            return [bare]
        return sorted(op for op in OPTIONS.operators if f"{op}.".startswith(f"{whole}."))

    return [one for name in names for one in meant(name) or [name]]


class Eager:
    """Eager PyTorch as a second opinion on a compiler's fault. It starts when it is first asked."""

    def __init__(self, settings: Settings, timeout: float, memory: int) -> None:
        self._settings, self._limits = settings, (timeout, memory)
        self._backend: Backend | None = None

    def verdict(self, case: Case) -> Verdict:
        settings = self._settings
        self._backend = self._backend or Backend("eager", "backend", {}, *self._limits)
        if (outcome := SystemUnderTest(self._backend, settings).run(case)).declined:
            return "unsupported"
        judgement, example = judge_outcome(case, outcome, case.trial(settings), settings)
        return example.verdict if example else judgement.verdict

    def close(self) -> None:
        if self._backend:
            self._backend.close()


def is_wrong(eager: Verdict | None) -> bool:
    return eager in ("violation", "crash")


def with_eagers(report: Report, eager: Verdict) -> Report:
    """Where eager fails too, the fault is its own or refgraph's, and not the compiler's."""
    also = f"{report.reason}; eager PyTorch disagrees with refgraph too"
    return replace(report, reason=also) if is_wrong(eager) else report
