"""Ends a worker, and all that it started, once the process that it works for is gone.

It runs as a process of its own, since a worker that is stuck in native code runs no Python. It
imports only the standard library, so that it starts at once.
"""

import contextlib
import os
import signal
import sys
import time


def kill_family(leader: int) -> None:
    """Kills the leader's process group, and on Linux also its descendants that left the group."""
    for pid in (*_descendants(leader), -leader):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _descendants(leader: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    family = [leader]
    for member in family:
        family += children.pop(member, [])
    return family[1:]


if __name__ == "__main__":
    owner, worker = map(int, sys.argv[1:])
    # PR_SET_PDEATHSIG would fire as soon as the thread that started the worker ends. A pipe would
    # be held open by any fork of the owner.
    while os.getppid() == owner:
        time.sleep(0.2)
    kill_family(worker)
