"""A reusable process for code under test, so that a crash or a hang is a result like any other."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from refgraph.errors import InputError

START_SECONDS = 120
"""Importing a backend is not held to the limit for a run."""


class Died(Exception):
    """The process crashed, or was stopped at a limit."""


@dataclass
class Worker:
    """Starts on first use, and again after it has died."""

    setup: Any
    """What `serving.py` needs in order to find the function."""
    seconds: float
    memory: int
    _process: subprocess.Popen[bytes] | None = None

    def call(self, request: Any) -> Any:
        if self._process is None:
            self._start()
        return self._exchange(request, self.seconds)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            # The group holds whatever the backend started, too.
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
        process.wait()
        self._log.close()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # lives as long as the process
        search_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), *sys.path]))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "refgraph.check.serving"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": search_path},
            start_new_session=True,
        )
        try:
            problem = self._exchange(self.setup, max(self.seconds, START_SECONDS))
        except Died as died:
            problem = f"cannot start the backend: {died}"
        if problem:
            self.close()
            raise InputError(problem)

    def _exchange(self, message: Any, seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        replies: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        streams = (process.stdin, process.stdout)
        threading.Thread(target=_talk, args=(*streams, message, replies), daemon=True).start()
        deadline = time.monotonic() + seconds
        try:
            while True:
                with contextlib.suppress(queue.Empty):
                    if reply := replies.get(timeout=0.02):
                        return reply[0]
                if process.poll() is not None:
                    raise Died(
                        f"it {_ending(process.returncode)}: {self._last_words()}".rstrip(": ")
                    )
                if time.monotonic() > deadline:
                    raise Died(f"it hung: no answer in {seconds:g} s")
                if _resident_bytes(process.pid) > self.memory:
                    raise Died(f"it ran out of memory: more than {self.memory:,} bytes")
        except BaseException:
            self.close()
            raise

    def _last_words(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2_000, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else ""


def _talk(to: IO[bytes], back: IO[bytes], message: Any, replies: queue.SimpleQueue[Any]) -> None:
    try:
        pickle.dump(message, to, pickle.HIGHEST_PROTOCOL)
        to.flush()
        replies.put([pickle.load(back)])
    except (OSError, EOFError, ValueError, pickle.UnpicklingError):
        for stream in (to, back):
            with contextlib.suppress(OSError):
                stream.close()


def _ending(code: int) -> str:
    if code < 0 and -code in signal.valid_signals():
        return f"died of {signal.strsignal(-code) or -code} (signal {-code})"
    return f"exited with code {code}"


def _resident_bytes(pid: int) -> int:
    """0 where the system has no /proc. A limit on address space would break GPU runtimes."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    except (OSError, IndexError):
        return 0
