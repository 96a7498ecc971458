"""A reusable process for code under test, so that a crash or a hang is a result like any other."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from refgraph.backends import guard
from refgraph.backends.failure import Failure, Kind
from refgraph.backends.worker_main import Answer, Request
from refgraph.deadline import check_time
from refgraph.errors import InputError

START_SECONDS = 120
"""Importing a backend is not held to the limit for a run."""

_SERVE = """
import sys
sys.path[:], sys.argv[1:] = sys.argv[1:], []
from refgraph.backends.worker_main import main
main()
"""
"""The search path goes in the arguments: in PYTHONPATH it would reach the backend's children."""


class Died(Exception):
    """The process crashed, or was stopped at a limit. Its argument is the `Failure`."""


class StartError(InputError):
    """The code under test cannot be loaded, whatever the case."""


class Worker:
    """Starts again after it has died. `setup` is how `worker_main.py` finds the function."""

    def __init__(self, setup: Any, seconds: float, memory: int) -> None:
        self._setup, self.seconds, self._memory = setup, seconds, memory
        self._process: _Process | None = None
        self._greeting: _Exchange | None = None
        self._busy = False
        self.version: str | None = None
        """As the code under test states it, once it has loaded."""
        self.was_quick = False
        """Whether the latest call took less time than starting the process did."""

    def start(self) -> None:
        """Returns at once, so that the process gets ready while the caller does."""
        self._process = _SPARE.take(self._setup)
        if self._process is None:
            self._process = _Process()
            seconds = max(self.seconds, START_SECONDS)
            self._greeting = _Exchange(self._process, self._setup, seconds, self._memory)

    def call(self, request: Request, meanwhile: Iterable[None] = ()) -> Answer:
        """Takes steps of `meanwhile` for as long as there is no answer."""
        if self._process is None:
            self.start()
        process, steps = self._process, iter(meanwhile)
        assert process
        self._busy = True
        try:
            greeting, self._greeting = self._greeting, None
            if greeting:
                process.version = _version(greeting, steps)
                process.start_seconds = greeting.seconds
            self.version = process.version
            sent = request._replace(artifact=None) if request.artifact is process.holds else request
            exchange = _Exchange(process, sent, self.seconds, self._memory)
            answer: Answer = exchange.answer(steps)
            process.holds = None if answer.failure or request.last else request.artifact
        except BaseException:
            self.close()
            raise
        finally:
            self._busy = False
        self.was_quick = exchange.seconds < process.start_seconds
        return answer

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def retire(self) -> None:
        """Like `close`, but leaves a healthy process for the next worker with the same setup."""
        if self._process and not self._greeting and not self._busy:
            _SPARE.put(self._setup, self._process)
            self._process = None
        self.close()


class _Spare:
    """At most one idle process, so that a test suite of many checks imports its backend once."""

    def __init__(self) -> None:
        self._held: list[tuple[Any, _Process]] = []
        atexit.register(self.clear)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._held.clear)

    def put(self, setup: Any, process: "_Process") -> None:
        self.clear()
        self._held.append((setup, process))

    def take(self, setup: Any) -> "_Process | None":
        with contextlib.suppress(IndexError):
            held_for, process = self._held.pop()
            if (held_for, process.world) == (setup, _world()) and process.poll() is None:
                return process
            process.close()
        return None

    def clear(self) -> None:
        self.take(None)


_SPARE = _Spare()


def _world() -> tuple[Any, ...]:
    """What a new process would inherit. pytest rewrites its own variable for every test."""
    variables = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
    return list(sys.path), variables


def _version(greeting: "_Exchange", meanwhile: Iterable[None]) -> str | None:
    try:
        problem, version = greeting.answer(meanwhile)
    except Died as died:
        problem = f"cannot start the code under test: {died.args[0].message}"
    if problem:
        raise StartError(problem)
    return version  # type: ignore[no-any-return]


class _Process(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        self.world = _world()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # lives as long as the process
        self.version: str | None = None
        self.start_seconds = 0.0
        self.holds: object = None  # the artifact that need not be sent again
        home, search_path = str(Path(__file__).parents[2]), [str(x) for x in sys.path if x]
        if home not in search_path:
            search_path.insert(0, home)
        super().__init__(
            [sys.executable, "-P", "-c", _SERVE, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._guard: subprocess.Popen[bytes] | None = None
        if os.name == "posix":
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(os.getpid()), str(self.pid)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # a signal to the command's group must spare it
            )

    def stop(self) -> None:
        if self._guard and self._guard.returncode is None:
            guard.kill_family(self.pid)
            self._guard.kill()
            self._guard.wait()
        self.kill()
        self.wait()

    def close(self) -> None:
        self.stop()
        for stream in filter(None, (self.stdin, self.stdout, self._log)):
            with contextlib.suppress(OSError):
                stream.close()

    def ending(self) -> Failure:
        code = self.returncode
        kind, how, label = Kind.EXITED, "exited with code", str(code)
        if code < 0 and -code in signal.valid_signals():
            kind, how = Kind.DIED, "died of"
            label = f"{signal.strsignal(-code) or -code} (signal {-code})"
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2_000, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        last = f": {lines[-1][:300]}" if lines else ""
        return Failure(kind, f"it {how} {label}{last}", label)

    def resident_bytes(self) -> int:
        """0 where the system has no /proc. A limit on address space would break GPU runtimes."""
        try:
            pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        except (OSError, IndexError):
            return 0
        return pages * os.sysconf("SC_PAGESIZE")


class _Exchange:
    """One message and its reply. One thread talks, and another holds the process to its limits."""

    def __init__(self, process: _Process, message: Any, seconds: float, memory: int) -> None:
        self._process = process
        self._reply: list[Any] = []
        self._answered = threading.Event()
        self._overstepped: Failure | None = None
        self.seconds = 0.0
        threading.Thread(target=self._talk, args=(message,), daemon=True).start()
        self._watcher = threading.Thread(target=self._watch, args=(seconds, memory), daemon=True)
        self._watcher.start()

    def answer(self, meanwhile: Iterable[None]) -> Any:
        for _ in meanwhile:
            if not self._watcher.is_alive():
                break
        while self._watcher.is_alive():
            check_time()
            self._watcher.join(0.05)
        if self._overstepped or not self._reply:
            raise Died(self._overstepped or self._process.ending())
        return self._reply[0]

    def _talk(self, message: Any) -> None:
        to, back = self._process.stdin, self._process.stdout
        assert to and back
        start = time.monotonic()
        with contextlib.suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
            pickle.dump(message, to, pickle.HIGHEST_PROTOCOL)
            to.flush()
            self._reply.append(pickle.load(back))
            self.seconds = time.monotonic() - start
            self._answered.set()

    def _watch(self, seconds: float, memory: int) -> None:
        process, deadline = self._process, time.monotonic() + seconds
        while not self._answered.wait(0.02):
            if process.poll() is not None:
                self._answered.wait(0.2)  # its last reply may still be in the pipe
                return None
            if time.monotonic() > deadline:
                self._overstepped = Failure(Kind.HUNG, f"it hung: no answer in {seconds:g} s")
            elif process.resident_bytes() > memory:
                message = f"it ran out of memory: more than {memory:,} bytes"
                self._overstepped = Failure(Kind.OUT_OF_MEMORY, message)
            if self._overstepped:
                return process.stop()
        return None
