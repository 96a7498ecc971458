"""An ONNX backend behind PyTorch's exporter, and telling which of the two is wrong."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from refgraph.backends import resolve
from refgraph.backends.backend import Backend, Loaded
from refgraph.backends.failure import Failed
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import judge_outcome
from refgraph.check.pytorch.given_export import MISTRANSLATED
from refgraph.check.report import Report
from refgraph.check.system import SystemUnderTest
from refgraph.errors import GraphError, InputError, RefgraphError, RunError
from refgraph.formats import format_of
from refgraph.interpreter.feeds import release
from refgraph.pytorch import onnx_export
from refgraph.pytorch.calls import Runnable
from refgraph.semantics.unknown import UnknownOperators


class BehindExporter(Backend):
    """The exporter runs in this process, and the runtime in its worker."""

    def __init__(self, runtime: Backend) -> None:
        self.runtime = runtime
        if not find_spec("onnxscript"):
            runtime.close()
            raise InputError("PyTorch's exporter needs onnxscript; run: pip install onnxscript")
        loaded = Loaded(replace(runtime.target, via="export"), resolve.Compiler(self._prepare))
        super().__init__(loaded, "backend", {}, runtime.seconds, 1)

    @property
    def version(self) -> str | None:
        return self.runtime.version

    def close(self) -> None:
        self.runtime.close()

    def _prepare(self, runnable: Runnable) -> Callable[[Mapping[str, Any]], list[Any]]:
        sessions: list[tuple[Case, Callable[..., Any]]] = []

        def run(feeds: Mapping[str, Any]) -> list[Any]:
            if not sessions:
                model = exported(runnable, feeds)
                sessions.append((model, SystemUnderTest(self.runtime, Settings()).prepare(model)))
            model, session = sessions[0]
            outcome = session(_by_position(runnable, feeds, model))
            if outcome.failure:
                raise Failed(outcome.failure)
            results = _Results(outcome.results)
            results.on_cpu = tuple((x.name, x.op_type, x.outputs) for x in outcome.on_cpu)
            return results

        return run


class _Results(list[Any]):
    on_cpu: tuple[tuple[str, str, tuple[str, ...]], ...] = ()


def exported(runnable: Runnable, feeds: Mapping[str, Any]) -> Case:
    """Its files last as long as it does."""
    folder = TemporaryDirectory()
    onnx_export.export(runnable, feeds, file := Path(folder.name, "model.onnx"))
    program, original = format_of(file).load(file)
    case = Case(program, _by_position(runnable, feeds, Case(program, {})), original)
    weakref.finalize(case, folder.cleanup)
    return case


def _by_position(runnable: Runnable, feeds: Mapping[str, Any], model: Case) -> dict[str, Any]:
    given, main = {**runnable.main.constants, **feeds}, model.program.main
    names = [port.name for port in main.inputs if port.name not in main.constants]
    return {name: given[port.name] for name, port in zip(names, runnable.main.inputs, strict=True)}


def attributed(report: Report, case: Case, backend: BehindExporter, settings: Settings) -> Report:
    """The exported model stands between the two. The exporter is wrong if that model does not mean
    what the case does, and the runtime if it does not compute what that model means."""
    settings.progress("telling the exporter from the runtime")
    try:
        model = exported(case.format.export(case.program, case.original).open(False), case.feeds)
    except Exception:  # as it did in the check
        return blaming_exporter(report, "it fails on this code")
    try:
        meant = [release(x) for x in model.run(settings)]
    except UnknownOperators:
        return report
    except (GraphError, RunError, InputError) as error:
        return blaming_exporter(report, f"the exported model is not valid: {error}")
    except RefgraphError:
        return report
    outcome = SystemUnderTest(backend.runtime, settings).run(model)
    if outcome.declined:
        return report
    judgement, example = judge_outcome(model, outcome, model.trial(settings), settings)
    is_mistranslated = case.trial(settings).judge(meant).verdict == "violation"
    if example and is_mistranslated:
        why = f"{MISTRANSLATED}, and {backend.name} does not compute what it means"
        return replace(report, at_fault="both", at_fault_since=why)
    if example:
        why = f"the ONNX model is right, and {backend.name} does not compute what it means"
        return replace(report, at_fault="runtime", at_fault_since=why)
    if is_mistranslated:
        return blaming_exporter(report, MISTRANSLATED)
    if judgement.open_questions:
        why = f"the exported model leaves a choice, and {backend.name} does not make PyTorch's"
        return replace(blaming_exporter(report, why), open_questions=judgement.open_questions)
    if judgement.verdict == "conforms":
        return blaming_exporter(report, "the exported model rounds more than the PyTorch code may")
    return report


def blaming_exporter(report: Report, why: str) -> Report:
    return replace(report, at_fault="exporter", at_fault_since=why)
