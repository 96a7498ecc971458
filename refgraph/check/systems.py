"""The systems that can be checked, each turned into one function from a case to an outcome."""

import copy
import importlib.metadata
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from refgraph.check import serving, targets
from refgraph.check.case import Case, Outcome, Settings
from refgraph.check.targets import Role
from refgraph.check.worker import Died, Worker
from refgraph.errors import GraphError, RefgraphWarning, RunError
from refgraph.interpreter import feeds as border
from refgraph.ir.graphs import Program
from refgraph.ir.values import Tensor, Value, join, shapes_differ
from refgraph.onnx import portable
from refgraph.onnx.files import model_with_data
from refgraph.onnx.reading import from_proto
from refgraph.onnx.writing import to_proto
from refgraph.oracle.subjects import result_names
from refgraph.semantics import rules, table


class Tool:
    """The code under test. A name is run in a worker; a function is called in this process."""

    def __init__(
        self, what: Any, role: Role, options: Mapping[str, str], seconds: float, memory: int
    ) -> None:
        self.role = role
        self.target = targets.find(what, role, options) if isinstance(what, str) else None
        self.name: str = what if self.target else getattr(what, "__name__", repr(what))
        self._worker = self.target and Worker(self.target, seconds, memory)
        self._function: Callable[..., Any] | None = None
        if self.target is None:
            self._function = targets.as_function(what, self.name, role, options)

    @property
    def version(self) -> str | None:
        adapter = self.target and self.target.adapter
        try:
            return importlib.metadata.version(adapter.requirement) if adapter else None
        except importlib.metadata.PackageNotFoundError:
            return None

    def call(self, case: Case, *, native: bool = False) -> tuple[Any, Any]:
        """A failure and its description, or None and the result."""
        model: Path | bytes
        try:
            program = case.program if native else in_standard_operators(case).program
        except GraphError as error:
            return "unsupported", str(error)
        own = case.original if program is case.program else None
        model = own or to_proto(program).SerializeToString()
        feeds = case.feeds if self.role == "backend" else None
        buffers = result_names(case.main)[len(program.main.outputs) :] if native else []
        if self._function:
            return serving.answer(self._function, model, copy.deepcopy(feeds), buffers)
        assert self._worker
        try:
            return self._worker.call((model, feeds, buffers))  # type: ignore[no-any-return]
        except Died as died:
            return "crash", str(died)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def in_standard_operators(case: Case) -> Case:
    if portable.is_portable(case.program):
        return case
    return Case(portable.lower(case.program), case.feeds)


class Backend:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._native = bool(tool.target and tool.target.adapter and tool.target.adapter.native)

    def run(self, case: Case) -> Outcome:
        failure, answer = self._tool.call(case, native=self._native)
        return Outcome(failure=failure, detail=answer) if failure else Outcome(answer)


class Optimizer:
    """Its model is run on the reference, so that no runtime is to blame."""

    def __init__(self, tool: Tool, settings: Settings) -> None:
        self._tool, self._settings = tool, settings

    def run(self, case: Case) -> Outcome:
        failure, answer = self._tool.call(case)
        if failure:
            return Outcome(failure=failure, detail=answer)
        try:
            other = from_proto(model_with_data(answer))
        except GraphError as error:
            return Outcome(failure="violation", detail=f"the new model is not valid: {error}")
        return run_in_place_of(in_standard_operators(case), other, self._settings)


def run_in_place_of(case: Case, other: Program, settings: Settings) -> Outcome:
    """The reference's results for a program that claims to be the same as the case's."""
    stand_in = Case(other, case.feeds)
    if change := _interface_change(case, other):
        return Outcome(failure="violation", detail=f"the interface differs: {change}")
    try:
        with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
            return Outcome([border.release(value) for value in stand_in.run(settings)])
    except RunError as error:
        return Outcome(failure="violation", detail=f"the new model fails: {error}")
    except GraphError as error:
        if error.rule == rules.KNOWN_OPERATOR.label and _leaves_the_standard(other):
            return Outcome(failure="unsupported", detail=f"the new model cannot be run: {error}")
        return Outcome(failure="violation", detail=f"the new model is not valid: {error}")


def _leaves_the_standard(program: Program) -> bool:
    nodes = (node for node in program.walk() if node.callee not in program.functions)
    return any(node.opset > table.NEWEST_OPSET.get(node.domain, 0) for node in nodes)


def _interface_change(case: Case, other: Program) -> str | None:
    old, new = case.program.main, other.main
    before, after = ([port.name for port in region.outputs] for region in (old, new))
    if before != after:
        return f"the outputs {before} became {after}"
    was, now = ({port.name: port.type for port in region.inputs} for region in (old, new))
    for name, declared in was.items():
        if name not in now:
            return f"the input {name!r} is gone"
        if _narrows(declared, now[name]):
            return f"the input {name!r} was {declared} and is {now[name]}"
        if name in old.constants and name not in new.constants:
            return f"the input {name!r} has lost its default"
    added = [name for name in now if name not in was and name not in new.constants]
    return f"the input {added[0]!r} is new" if added else None


def _narrows(old: Value | None, new: Value | None) -> bool:
    """Whether some value fits the old type and not the new."""
    if old is None or new is None or join(old, new) is None:
        return True
    if not isinstance(old, Tensor) or not isinstance(new, Tensor) or new.shape is None:
        return False
    if old.shape is None or shapes_differ(old.shape, new.shape):
        return True
    return any(isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape, strict=True))
