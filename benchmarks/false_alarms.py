"""Whether the oracle convicts a correct backend, on many generated graphs.

    python -m benchmarks.false_alarms [--graphs N] [--seed N] [--state F.json] [BACKEND ...]

The backends are `honest`, from `backends/honest.py`, and `refgraph-cpu`. They run in this process.
With `--state` it resumes. It exits with 1 after any alarm, and names the seed of each, for
`case(seed, OPTIONS)`.
"""

import argparse
import copy
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import refgraph
from benchmarks.backends import honest
from refgraph import fuzz
from refgraph.backends.failure import Failure, Kind
from refgraph.check.case import Case
from refgraph.check.counterexample import Outcome, judge_outcome
from refgraph.fuzz.campaign.plan import Plan
from refgraph.ir.values import Chain
from refgraph.onnx.files import write_bytes
from refgraph.oracle.subjects import result_names
from refgraph.semantics.verify import Typing

BACKENDS: dict[str, Callable[[Case, dict[str, Any]], list[Any]]] = {
    "honest": lambda case, feeds: honest.run_verified(case.main, feeds),
    "refgraph-cpu": lambda case, feeds: refgraph.compile(case.program, "cpu").run(feeds),
}
OPTIONS = fuzz.Options(operators=[*fuzz.OPERATORS, *fuzz.DOMAINS])
SETTINGS = Plan("", "backend", 0).settings


def outcome(backend: str, case: Case) -> Outcome:
    feeds = copy.deepcopy(dict(case.feeds))
    buffers = result_names(case.main)[len(case.program.main.outputs) :]
    try:
        return Outcome([*BACKENDS[backend](case, feeds), *(feeds[name] for name in buffers)])
    except Exception as error:
        return Outcome(failure=Failure(Kind.RAISED, f"it raised {error!r}"))


def orders_of_effects(typing: Typing) -> int:
    """0 for no effects, 1 if each block has one order for its own, and 2 if some block has more."""
    after: dict[str, set[int]] = {}  # the effects that each value waits for
    effects, orders = 0, 0
    for step in typing.block.steps:
        earlier = set().union(*(after.get(name, ()) for name in step.reads))
        chained = any(isinstance(typing.types.get(name), Chain) for name in step.node.outputs)
        if chained and step.node.op not in ("ChainStart", "ChainMerge"):
            orders = max(orders, 1 + (len(earlier) < effects))
            earlier, effects = earlier | {effects}, effects + 1
        after.update(dict.fromkeys(step.node.outputs, earlier))
    return max([orders, *map(orders_of_effects, typing.inner.values())])


def survey(seed: int, backends: Iterable[str], tally: Counter[str], alarms: list[str]) -> None:
    case = Case(*fuzz.case(seed, OPTIONS))
    orders = orders_of_effects(case.main)
    tally.update({"graphs": 1, "with effects": orders > 0, "several orders": orders > 1})
    trial = case.trial(SETTINGS)
    for backend in backends:
        judgement, example = judge_outcome(case, outcome(backend, case), trial, SETTINGS)
        verdict = example.verdict if example else judgement.verdict
        tally[f"{backend} {verdict}"] += 1
        if verdict in ("violation", "crash"):
            alarms.append(f"{backend}: a {verdict} at seed {seed}")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backends", nargs="*", metavar="BACKEND", default=list(BACKENDS))
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--state", type=Path)
    arguments = parser.parse_args()
    if not BACKENDS.keys() >= set(arguments.backends):
        parser.error(f"the backends are {', '.join(BACKENDS)}")
    file = arguments.state
    stored = json.loads(file.read_text()) if file and file.exists() else defaultdict(list)
    tally, alarms = Counter(stored["tally"]), stored["alarms"]
    while (done := tally["graphs"]) < arguments.graphs:
        start, known = time.process_time(), len(alarms)
        for seed in range(done, min(done + 200, arguments.graphs)):
            survey(arguments.seed + seed, arguments.backends, tally, alarms)
        tally["CPU ms"] += round(1000 * (time.process_time() - start))
        print(*(f"{alarm}\n" for alarm in alarms[known:]), sep="", end="", flush=True)
        if file:
            write_bytes(file, json.dumps({"tally": tally, "alarms": alarms}).encode())
    print(f"{done:,} graphs in {tally['CPU ms'] / 1000:.0f} CPU seconds")
    for backend in arguments.backends:
        wrong = sum(alarm.startswith(backend) for alarm in alarms)
        definite = 1 - tally[f"{backend} inconclusive"] / done
        print(f"{backend}: {wrong} alarm(s); a definite verdict on {definite:.1%}")
    several = tally["several orders"] / max(tally["with effects"], 1)
    print(f"{tally['with effects']:,} have effects, and {several:.0%} of those several orders")
    return bool(alarms)


if __name__ == "__main__":
    raise SystemExit(main())
