"""Calling the code under test on a case."""

import copy
import importlib.metadata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from refgraph.backends import resolve, worker_main
from refgraph.backends.failure import Failure, Kind
from refgraph.backends.recovery import Recovery
from refgraph.backends.resolve import Role
from refgraph.backends.worker import Worker
from refgraph.backends.worker_main import Answer
from refgraph.check.case import Case
from refgraph.check.counterexample import Outcome
from refgraph.check.report import Culprit
from refgraph.errors import GraphError, InputError
from refgraph.onnx.writer import to_proto
from refgraph.oracle.subjects import result_names

PROTOBUF_BYTES = 2**31


class Tool:
    """A backend or an optimiser. A name is run in a worker; a function is called directly."""

    def __init__(
        self, what: Any, role: Role, options: Mapping[str, str], seconds: float, memory: int
    ) -> None:
        if not seconds > 0 or not memory > 0:
            raise InputError(f"the limits must be above 0, not {seconds} s and {memory} bytes")
        self.role = role
        self.name: str = what if isinstance(what, str) else getattr(what, "__name__", repr(what))
        self._function: Callable[..., Any] | None = None
        self._worker: Worker | None = None
        if isinstance(what, str):
            self.target: resolve.Target | None = resolve.find(what, role, options)
            self._worker = Worker(self.target, seconds, memory)
            self._recovery = Recovery(self._worker)
            self._worker.start()
        else:
            self._function = resolve.as_function(what, self.name, role, options)
            self.target = resolve.home_of(what, self.name, role, options)

    @property
    def version(self) -> str | None:
        if self._worker and self._worker.version:
            return self._worker.version
        adapter = self.target and self.target.adapter
        try:
            return importlib.metadata.version(adapter.distribution) if adapter else None
        except importlib.metadata.PackageNotFoundError:
            return None

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Another limit for one run, for a while."""
        assert self._worker
        usual, self._worker.seconds = self._worker.seconds, seconds
        try:
            yield
        finally:
            self._worker.seconds = usual

    def call(self, case: Case, meanwhile: Iterable[None] = ()) -> Answer:
        adapter = self.target and self.target.adapter
        native = bool(adapter and adapter.native)
        try:
            program = case.program if native else case.in_standard_operators().program
        except GraphError as error:
            return Answer(Failure(Kind.DECLINED, str(error)))
        if sum(x.nbytes for x in program.main.constants.values()) >= PROTOBUF_BYTES:
            return Answer(
                Failure(Kind.DECLINED, "a model of 2 GiB or more does not fit in one protobuf")
            )
        own = case.original if program is case.program else None
        model: Path | bytes = own or to_proto(program).SerializeToString()
        fed = (port.name for port in program.main.inputs if port.name in case.feeds)
        feeds = {name: case.feeds[name] for name in fed} if self.role == "backend" else None
        buffers = result_names(case.main)[len(program.main.outputs) :] if native else []
        if self._function:
            return worker_main.answer(self._function, model, copy.deepcopy(feeds), buffers)
        request = model, feeds, buffers, bool(adapter and adapter.reads_files)
        operators = frozenset(node.op for node in program.walk())
        return self._recovery.call(request, operators, meanwhile)

    def renew(self) -> None:
        """The next case goes to a process that has raised no exception."""
        if self._worker:
            self._recovery.renew()

    def close(self) -> None:
        """A user's code gets a new process each time, since its file may have changed."""
        self.renew()
        if self._worker and self.target and self.target.adapter:
            self._worker.retire()
        elif self._worker:
            self._worker.close()


class Backend:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        failure, value, on_cpu = self._tool.call(case, meanwhile)
        return Outcome(value, failure, on_cpu=tuple(Culprit(*node) for node in on_cpu))
