"""What a long run says while it goes on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from refgraph.cli.reports import note
from refgraph.errors import printable

PATIENCE = 3.0
"""Seconds for which a run stays silent."""


@contextmanager
def noting_a_long_run(steps: int, animated: bool) -> Iterator[None]:
    """After a while, one note on stderr. A terminal then keeps counting, if `animated`."""
    from refgraph.interpreter.limits import reporting_steps

    done, taken = threading.Event(), 0

    def count(so_far: int) -> None:
        nonlocal taken
        taken = so_far

    def status() -> str:
        return f"{taken:,} of at most {steps:,} loop iterations and calls"

    def watch() -> None:
        if done.wait(PATIENCE):
            return
        note(f"still running after {PATIENCE:g} s, at {status()}; --max-steps sets that bound")
        if animated:
            _show_until(done, status)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with reporting_steps(count):
            yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """For work that says what it is doing. A terminal shows the latest; a log gets a line now and
    then, at ever longer intervals."""
    from rich.console import Console
    from rich.text import Text

    if (console := Console(stderr=True)).is_terminal:
        with console.status("starting") as status:
            yield lambda text: status.update(Text(printable(text)))
        return
    start, due, latest = time.monotonic(), PATIENCE, "starting"
    done = threading.Event()

    def log(text: str) -> None:
        nonlocal due, latest
        latest = text
        if (spent := time.monotonic() - start) >= due:
            due = spent + min(2 * spent, 60)
            note(f"after {spent:.0f} s, {text}")

    def watch() -> None:  # one step of the work may take minutes
        while not done.wait(1):
            log(latest)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield log
    finally:
        done.set()
        watcher.join()


def _show_until(done: threading.Event, status: Callable[[], str]) -> None:
    from rich.console import Console
    from rich.live import Live

    if (console := Console(stderr=True, highlight=False)).is_terminal:
        with Live(get_renderable=status, console=console, transient=True, redirect_stdout=False):
            done.wait()
