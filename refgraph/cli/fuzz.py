"""`refgraph fuzz`."""

from __future__ import annotations

import math
import re
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli.destinations import backend_files, check_destinations, model_files
from refgraph.cli.options import FILE, FOLDER, POSITIVE, Command, refuse_unused, sizes, with_backend
from refgraph.cli.reports import note, show_lines, write_json
from refgraph.cli.timeouts import timeout_for

if TYPE_CHECKING:
    from refgraph.fuzz.campaign.plan import Plan
    from refgraph.fuzz.campaign.state import Campaign
    from refgraph.fuzz.like.survey import Survey

SECONDS = 60
CAMPAIGNS = Path("refgraph-findings")
_LOGGING = 10
"""Seconds between lines of progress, where there is no terminal to redraw one."""


@click.command(cls=Command)
@with_backend(timeout=10)
@click.option("--seconds", type=POSITIVE, metavar="N", help="Stop after N seconds. Default 60.")
@click.option(
    "--graphs",
    type=click.IntRange(1),
    metavar="N",
    help="Stop after N graphs, counting earlier runs.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    help="The seed of the graphs. Give it to replay a campaign.",
)
@click.option("--like", metavar="MODEL", help="Make the graphs from parts of this model.")
@click.option(
    "--dim",
    multiple=True,
    callback=sizes,
    metavar="NAME=SIZE",
    help="The size of a dim in the model of --like.",
)
@click.option("--operators", metavar="A,B", help="Generate only these operators.")
@click.option("--without", metavar="A,B", help="Leave out operators, dtypes, opsets or features.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="The number of processes. Default: one for each core, up to 4.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster.")
@click.option(
    "--out",
    type=FOLDER,
    metavar="DIR",
    help="The folder for the findings. If it holds a campaign, that campaign resumes.",
)
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report as JSON.")
def fuzz(
    seconds: float | None,
    graphs: int | None,
    jobs: int | None,
    scheduler: str | None,
    out: Path | None,
    json_file: Path | None,
    like: str | None,
    dim: dict[str, int],
    **how: Any,
) -> int:
    """Hold a backend or an optimiser to generated graphs, and keep a small case of each fault.

    Exits with 0 for no finding, 1 for some, 2 for bad input, 3 if no graph got a verdict, and 130
    after Ctrl-C.
    """
    from refgraph.fuzz.campaign import driver, pools
    from refgraph.fuzz.campaign.state import FILE as STATE
    from refgraph.fuzz.campaign.state import Campaign, claimed

    if not like:
        refuse_unused("--dim", "is for the model of --like")
    if scheduler:
        refuse_unused("--jobs", "is for this machine; it cannot go with --scheduler")
    if math.isnan(seconds or 0) or math.isnan(how["timeout"]):
        raise click.UsageError("--seconds and --timeout must be numbers")
    how["timeout"] = timeout_for(click.get_current_context())
    plan = _plan(**how)
    if plan.is_aten:
        refuse_unused("--like", f"cuts ONNX graphs, which {plan.subject} does not run")
    folder = out or _new_folder(plan)
    check_destinations(
        {"--json": json_file, "the campaign": folder / STATE},
        backend_files(how[plan.role], plan.role, how["options"]),
        model_files(like),
        (
            ("a file of a finding", file)
            for one in folder.glob("*/report.json")
            for file in one.parent.rglob("*")
        ),
        folders={"--out": folder},
        made_first=folder,
    )
    model = _survey(like, dim, plan) if like else None
    plan = replace(plan, like=model.digest if model else "")
    with claimed(folder):
        state = _resumed(Campaign.read(folder), plan, how["seed"]) or Campaign(folder, plan)
        begun = "resuming at graph" if state.next_graph else "starting at graph"
        start = f"{begun} {state.next_graph:,} with seed {state.plan.seed}, in {folder}"
        try:
            with _interruptible() as heed, closing(pools.choose(jobs, scheduler)) as pool:
                note(start)
                with _progress(state, heed) as progress:
                    seconds = seconds or (math.inf if graphs else SECONDS)
                    driver.run(state, pool, seconds, graphs or math.inf, progress, model)
        except KeyboardInterrupt:
            # It may have come in the middle of an update. What is on disk is whole.
            _report(Campaign.read(folder) or state, json_file)
            raise
    return _report(state, json_file)


def _plan(backend: str | None, optimizer: str | None, seed: int | None, **how: Any) -> Plan:
    from refgraph.backends import resolve
    from refgraph.fuzz.campaign import support
    from refgraph.fuzz.campaign.plan import Plan

    if (backend is None) == (optimizer is None):
        raise click.UsageError("give exactly one of --backend and --optimizer")
    role: resolve.Role = "optimizer" if backend is None else "backend"
    target = resolve.find(backend or optimizer or "", role, how["options"])
    is_file = target.name.rpartition(":")[0].lower().endswith(".py")
    subject = f"{target.module}:{target.attribute}" if is_file else target.name
    only, without = (re.findall(r"[^,\s]+", how.pop(x) or "") for x in ("operators", "without"))
    seed = secrets.randbelow(10**6) if seed is None else seed
    if (plan := Plan(subject, role, seed, **how)).is_aten:
        return replace(plan, left_out=support.select_aten(only, without))
    left_out, added = support.select(only, without)
    return replace(plan, left_out=left_out, added=added, domains=not only)


def _survey(model: str, sizes: dict[str, int], plan: Plan) -> Survey:
    from refgraph.fuzz import DOMAINS
    from refgraph.fuzz.campaign import support
    from refgraph.fuzz.like import cases, survey

    found = survey.survey(model, sizes)
    added = frozenset(DOMAINS) if plan.domains else plan.added
    cases.case(found, 0, support.options_without(plan.left_out, added))  # which may refuse
    return found


def _new_folder(plan: Plan) -> Path:
    name = re.sub(r"\W+", "-", Path(plan.subject).name.replace(".py:", ":"))
    suffixes = (f"-{n}" if n > 1 else "" for n in count(1))
    folders = (CAMPAIGNS / f"{name}-{plan.seed}{suffix}" for suffix in suffixes)
    return next(folder for folder in folders if not folder.exists())


def _resumed(state: Campaign | None, plan: Plan, seed: int | None) -> Campaign | None:
    if state is None:
        return None
    plan = replace(plan, seed=state.plan.seed if seed is None else seed, domains=state.plan.domains)
    for name in (field.name for field in fields(plan) if field.compare):
        if (old := getattr(state.plan, name)) != (new := getattr(plan, name)):
            how = f"the {name} {old}, not {new}"
            how = "other --operators or --without" if name in ("left_out", "added") else how
            how = "another model for --like, or other --dim" if name == "like" else how
            raise click.UsageError(
                f"the campaign in {state.folder} has {how}; give another --out for a new one"
            )
    return replace(state, plan=plan)


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """A request to terminate is taken like Ctrl-C. Python drops the exception if it is raised in
    a finaliser, so the function that this gives raises it again."""
    requests: list[int] = []

    def heed() -> None:
        if requests:
            raise KeyboardInterrupt

    def handle(number: int, _: object) -> None:
        requests.append(number)
        heed()

    if threading.current_thread() is not threading.main_thread():
        yield heed
        return
    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield heed
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(state: Campaign, heed: Callable[[], None]) -> Iterator[Callable[[Campaign], None]]:
    from rich.console import Console
    from rich.text import Text

    from refgraph.fuzz.campaign import summary

    console = Console(stderr=True, soft_wrap=True)
    told, logged = set(state.findings), time.monotonic()

    def show(state: Campaign) -> None:
        nonlocal logged
        heed()
        for cause in [cause for cause in state.findings if cause not in told]:
            told.add(cause)
            console.print(Text(f"found {summary.finding_line(state.findings[cause])}"))
        status.update(line := Text(summary.status(state)))
        if not console.is_terminal and time.monotonic() > logged + _LOGGING:
            logged = time.monotonic()
            console.print(line)

    with console.status("starting", refresh_per_second=4) as status:
        yield show


def _report(state: Campaign, json_file: Path | None) -> int:
    from refgraph.check.report import EXIT_CODES
    from refgraph.fuzz.campaign import summary

    if json_file:
        write_json(json_file, summary.to_json(state))
    code = EXIT_CODES[summary.verdict(state)]
    show_lines(summary.lines(state), code)
    return code
