"""A backend or an optimiser, and its sessions."""

import copy
import importlib.metadata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from refgraph.backends import resolve
from refgraph.backends.recovery import Recovery
from refgraph.backends.worker import Worker
from refgraph.backends.worker_main import Answer, Request, Server
from refgraph.errors import InputError
from refgraph.formats import Artifact


class Session(NamedTuple):
    """One model, which the first run sends and compiles. A backend holds only its latest session,
    and none after a failure; then the next run does so again."""

    ask: Callable[[Request, frozenset[str], Iterable[None]], Answer]
    request: Request
    operators: frozenset[str]

    def run(
        self, feeds: Mapping[str, Any] | None, meanwhile: Iterable[None] = (), last: bool = False
    ) -> Answer:
        """An optimiser gets no feeds. After the `last` run, the compiled model is let go."""
        return self.ask(self.request._replace(feeds=feeds, last=last), self.operators, meanwhile)


class Loaded(NamedTuple):
    """Code under test that runs in this process."""

    target: resolve.Target
    code: Callable[..., Any] | resolve.Compiler
    version: str | None = None


class Backend:
    """One that is given by name runs in a worker, and a function is called directly."""

    def __init__(
        self,
        what: Any,
        role: resolve.Role,
        options: Mapping[str, str],
        seconds: float,
        memory: int,
        precision: str | None = None,
    ) -> None:
        """`what` may be a `Target` that is found already, or a `Loaded` one."""
        if not seconds > 0 or not memory > 0:
            raise InputError(f"the limits must be above 0, not {seconds} s and {memory} bytes")
        self.seconds = seconds
        self._worker: Worker | None = None
        self._stated: str | None = None
        self.local_code = what.code if isinstance(what, Loaded) else None
        if isinstance(what, Loaded):
            self.target, self._server, self._stated = what.target, Server(what.code), what.version
        elif isinstance(what, str | resolve.Target):
            found = resolve.find(what, role, options, precision) if isinstance(what, str) else what
            self.target = found
            self._worker = Worker(self.target, seconds, memory)
            self._recovery = Recovery(self._worker)
            self._worker.start()
        else:
            name = getattr(what, "__name__", repr(what))
            self._server = Server(resolve.as_function(what, name, role, options))
            self.target = resolve.home_of(what, name, role, options)
        self.name = self.target.name

    @property
    def version(self) -> str | None:
        if self._worker and self._worker.version:
            return self._worker.version
        if self._stated:
            return self._stated
        adapter = self.target.adapter
        try:
            return importlib.metadata.version(adapter.distribution) if adapter else None
        except importlib.metadata.PackageNotFoundError:
            return None

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Another limit for one run, for a while."""
        assert self._worker
        self._worker.seconds = seconds
        try:
            yield
        finally:
            self._worker.seconds = self.seconds

    def prepare(
        self, artifact: Artifact, operators: Iterable[str] = (), buffers: Sequence[str] = ()
    ) -> Session:
        """The model's `operators` tell `Recovery` which failures are alike."""
        return Session(self._ask, Request(artifact, buffers), frozenset(operators))

    def _ask(self, request: Request, operators: frozenset[str], steps: Iterable[None]) -> Answer:
        if self._worker:
            return self._recovery.call(request, operators, steps)
        return self._server.answer(request._replace(feeds=copy.deepcopy(request.feeds)))

    def renew(self) -> None:
        """The next case goes to a process that has raised no exception."""
        if self._worker:
            self._recovery.renew()

    def restart(self) -> bool:
        """The next case goes to a new process. Says whether it does: a function has none."""
        if self._worker:
            self._worker.close()
        return self._worker is not None

    def close(self) -> None:
        """A user's code gets a new process each time, since its file may have changed."""
        self.renew()
        if self._worker and self.target.adapter:
            self._worker.retire()
        elif self._worker:
            self._worker.close()
