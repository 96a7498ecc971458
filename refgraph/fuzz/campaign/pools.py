"""Where batches are worked: in this process, in several on this machine, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TypeAlias

from refgraph.errors import InputError, RefgraphError
from refgraph.fuzz.campaign import batches
from refgraph.fuzz.campaign.batches import Batch, Record

Job: TypeAlias = Future[list[Record]]

_USUAL_JOBS = 4
"""Unless more are asked for. Each has a backend of its own in memory."""
_CONNECTING = 10
"""Seconds to wait for a scheduler."""
_LOSSES = 20
"""How many batches in a row may be lost with their workers before the campaign gives up."""


class Pool:
    """This process. Its batch is done by the time that `submit` returns."""

    def width(self) -> int:
        """How many batches to keep under way."""
        return 1

    def submit(self, batch: Batch) -> Job:
        job: Job = Future()
        job.set_result(batches.work(batch))
        return job

    def records(self, job: Job) -> list[Record]:
        """Those of a finished job; none if its worker was lost, and it has to be done again."""
        return job.result()

    def close(self) -> None:
        batches.release()


def choose(jobs: int | None, scheduler: str | None) -> Pool:
    if scheduler is not None:
        return Cluster(scheduler)
    jobs = jobs or min(_processors(), _USUAL_JOBS)
    return Processes(jobs) if jobs > 1 else Pool()


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Processes(Pool):
    def __init__(self, count: int) -> None:
        self._count, self._losses = count, 0
        self._start()

    def width(self) -> int:
        return self._count + 1

    def submit(self, batch: Batch) -> Job:
        try:
            with _interrupts_held():
                return self._executor.submit(batches.work, batch)
        except BrokenExecutor:
            self.close()
            self._start()
            return self.submit(batch)

    def records(self, job: Job) -> list[Record]:
        lost = isinstance(job.exception(), BrokenExecutor)
        self._losses = self._losses + 1 if lost else 0
        if self._losses > _LOSSES * self.width():
            raise InputError("the processes of --jobs keep dying; is there memory for so many?")
        return [] if lost else job.result()

    def close(self) -> None:
        self._lifeline.close()
        self._executor.shutdown(cancel_futures=True)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        their_end, self._lifeline = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(self._count, context, _serve, (their_end,))


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process that starts meanwhile inherits this, so Ctrl-C spares it even as it imports."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(lifeline: Connection) -> None:
    """A process leaves when the line closes, be that at the campaign's end or by its death."""

    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv()
        batches.release()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Cluster(Pool):
    """Dask itself gives a dead worker's batches to the others."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask; run: pip install 'refgraph[cluster]'"
            ) from None
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=_CONNECTING, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._address, self._executor = address, self._client.get_executor(pure=False)

    def width(self) -> int:
        """Workers may come and go."""
        return 2 * max(self._client.scheduler_info(n_workers=0).get("n_workers", 0), 1)

    def submit(self, batch: Batch) -> Job:
        return self._executor.submit(batches.work, batch)  # type: ignore[no-any-return]

    def records(self, job: Job) -> list[Record]:
        from distributed import KilledWorker

        try:
            return job.result()
        except KilledWorker:
            return []
        except RefgraphError:
            raise
        except (Exception, CancelledError) as error:
            raise InputError(f"the cluster at {self._address} failed: {error!r}") from None

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone
            self._executor.shutdown(wait=False)
            self._client.run(batches.release, callback_timeout=_CONNECTING)
        self._client.close()
