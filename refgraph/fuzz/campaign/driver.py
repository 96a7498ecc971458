"""The course of a campaign: hand out batches, and add their records to the state in order."""

import heapq
import math
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait

from refgraph.fuzz.campaign.batches import GRACE, Batch, Record
from refgraph.fuzz.campaign.pools import Job, Pool
from refgraph.fuzz.campaign.state import Campaign
from refgraph.fuzz.like.survey import Survey

BATCH = 32
"""The most graphs in one."""
_LEAST_COMPILED = 16
"""A compiler gets no fewer, even if that leaves some workers idle in the first rounds."""
SAVING = 1
"""Seconds between saves, and so about the most work that a kill undoes."""


def run(
    state: Campaign,
    pool: Pool,
    seconds: float = math.inf,
    graphs: float = math.inf,
    progress: Callable[[Campaign], None] = lambda _: None,
    model: Survey | None = None,
) -> None:
    """Goes on for `seconds` more, or until the campaign has had `graphs` in all."""
    start = saved = time.monotonic()
    earlier, end = state.seconds, start + seconds
    queue = _Queue(state, graphs)
    jobs: dict[Job, range] = {}
    waiting: dict[int, Record] = {}
    token = uuid.uuid4().hex
    try:
        while time.monotonic() < end + (2 * GRACE if jobs else 0) and not state.is_exhausted:
            while len(jobs) < pool.width() and (left := end - time.monotonic()) > 0:
                if not (some := queue.take(pool.width())):
                    break
                guide = next(guide for stop, guide in state.rounds if some.start < stop)
                batch = Batch(
                    token, state.plan, some, guide, frozenset(state.findings), left, model
                )
                jobs[pool.submit(batch)] = some
            if not jobs:
                break
            for job in wait(jobs, SAVING, FIRST_COMPLETED).done:
                records = pool.records(job)
                queue.give_back(jobs.pop(job)[len(records) :])
                waiting.update((record.graph, record) for record in records)
            if waiting and not state.next_graph:
                state.save()  # only now, so that a mistyped name leaves no campaign behind
            while state.next_graph in waiting:
                state.add(waiting.pop(state.next_graph))
            state.seconds = earlier + time.monotonic() - start
            if time.monotonic() > saved + SAVING:
                state.save()
                saved = time.monotonic()
            progress(state)
        state.save()
    finally:
        for graph in sorted(waiting):
            state.keep_finding(waiting[graph])


class _Queue:
    """The graphs that may be begun: those of the two rounds whose guides are fixed."""

    def __init__(self, state: Campaign, most: float) -> None:
        self._state, self._most, self._fresh = state, most, state.next_graph
        self._returned: list[tuple[int, int]] = []

    def take(self, width: int) -> range:
        if self._returned:
            return range(*heapq.heappop(self._returned))
        ends = [end for end, _ in self._state.rounds]
        least = _LEAST_COMPILED if self._state.plan.compiles else 1
        start, size = self._fresh, min(max((ends[1] - ends[0]) // width, least), BATCH)
        stop = next((end for end in ends if end > start), start)
        self._fresh = max(int(min(start + size, stop, self._most)), start)
        return range(start, self._fresh)

    def give_back(self, graphs: range) -> None:
        if graphs:
            heapq.heappush(self._returned, (graphs.start, graphs.stop))
