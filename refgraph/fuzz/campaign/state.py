"""A campaign's folder: its findings, and the file from which it resumes."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from refgraph.check import findings
from refgraph.errors import InputError
from refgraph.fuzz.campaign import support
from refgraph.fuzz.campaign.batches import Guide, Record
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.campaign.support import Traits
from refgraph.onnx.files import write_bytes

FORMAT = 1
FILE = "campaign.json"

_ROUND = (16, 2_048)
"""The fewest and the most graphs in a round. Between those, it adds an eighth to all before it."""
_REPEATS = 4
_SHARES = (0.01, 0.1)
"""A cause that was met `_REPEATS` times is avoided while it takes more than the first share of the
graphs, or more than its part of the second."""
_COSTS = {"it hung": 1_000, "it died": 20, "it exited": 20, "it ran out": 100}
"""How many repeats of a wrong result one of these is worth in time."""
_MOST_ERRORS = 20


@dataclass
class State:
    """Records are added in the order of their graphs, so no state depends on who did the work."""

    folder: Path
    plan: Plan
    next_graph: int = 0
    seconds: float = 0
    endings: Counter[str] = field(default_factory=Counter)
    accepted: set[str] = field(default_factory=set)
    declined: Counter[Traits] = field(default_factory=Counter)
    covered: Counter[str] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)
    errors: dict[str, int] = field(default_factory=dict)
    """The first few of refgraph's own, each with its graph."""
    rounds: list[tuple[int, Guide]] = field(default_factory=list)
    """Where the current round and the next one end, and what guides them. The next one's guide is
    fixed already, so that workers need not wait at the border."""
    findings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each finding's report, by cause. They are read from their folders and not from the file."""

    def __post_init__(self) -> None:
        self.rounds = self.rounds or [(_ROUND[0], Guide()), (2 * _ROUND[0], Guide())]

    @property
    def unsupported(self) -> Traits:
        return support.unsupported(self.declined, self.accepted)

    @property
    def is_exhausted(self) -> bool:
        """Whether so much is avoided that most graphs could not be made."""
        return self.endings["exhausted"] >= max(_ROUND[0], self.next_graph // 2)

    def add(self, record: Record) -> None:
        assert record.graph == self.next_graph
        self.keep_finding(record)
        self.next_graph += 1
        self.endings[record.ending] += 1
        self.accepted |= record.accepted
        self.declined.update(record.declined)
        self.covered.update(record.covered)
        if record.ending in ("violation", "crash"):
            self.hits[record.detail] += 1
        if record.ending == "error" and len(self.errors) < _MOST_ERRORS:
            self.errors.setdefault(record.detail, record.graph)
        if self.next_graph == self.rounds[0][0]:
            self._next_round()

    def keep_finding(self, record: Record) -> None:
        if record.finding and record.detail not in self.findings:
            self._adopt(findings.store(self.folder, record.finding))

    def save(self) -> None:
        document = {
            "format": FORMAT,
            "plan": asdict(self.plan),
            "next_graph": self.next_graph,
            "seconds": self.seconds,
            "endings": self.endings,
            "accepted": self.accepted,
            "declined": list(self.declined.items()),
            "covered": self.covered,
            "hits": self.hits,
            "errors": self.errors,
            "rounds": [(end, vars(guide)) for end, guide in self.rounds],
        }
        write_bytes(self.folder / FILE, json.dumps(document, default=sorted).encode() + b"\n")

    @staticmethod
    def read(folder: Path) -> "State | None":
        """None if no campaign was begun there."""
        file = folder / FILE
        try:
            document = json.loads(file.read_bytes())
            if (found := document["format"]) == FORMAT:
                return State._from(folder, document)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"cannot resume from {file}: it is damaged ({error!r})") from None
        raise InputError(f"cannot resume from {file}: its format is {found}, and ours is {FORMAT}")

    @staticmethod
    def _from(folder: Path, document: dict[str, Any]) -> "State":
        state = State(
            folder,
            Plan(**document["plan"]),
            int(document["next_graph"]),
            float(document["seconds"]),
            Counter(document["endings"]),
            set(document["accepted"]),
            Counter({frozenset(traits): count for traits, count in document["declined"]}),
            Counter(document["covered"]),
            Counter(document["hits"]),
            dict(document["errors"]),
            [
                (int(end), Guide(frozenset(guide["avoided"]), frozenset(guide["accepted"])))
                for end, guide in document["rounds"]
            ],
        )
        for report in sorted(folder.glob("[!.]*/report.json")):
            state._adopt(report.parent)
        state.findings = dict(sorted(state.findings.items(), key=lambda one: one[1]["graph"]))
        return state

    def _adopt(self, folder: Path) -> None:
        try:
            report = json.loads((folder / "report.json").read_bytes())
        except (OSError, ValueError):
            return  # the cause will get a new folder when it is met again
        if isinstance(report, dict) and report.keys() >= {"cause", "needs", "graph"}:
            self.findings.setdefault(report["cause"], report | {"reproducer": str(folder)})

    def _next_round(self) -> None:
        # What is accepted explains no decline, and forgetting it keeps the state from growing.
        declined, self.declined = self.declined, Counter()
        for traits, count in declined.items():
            if left := traits - self.accepted:
                self.declined[left] += count
        start = self.rounds[1][0]
        size = min(max(start // 8, _ROUND[0]), _ROUND[1])
        guide = Guide(self.unsupported | self._tiresome(), frozenset(self.accepted))
        self.rounds = [self.rounds[1], (start + size, guide)]

    def _tiresome(self) -> set[str]:
        """What leads to the faults that are met so often that they crowd out the others."""
        share = min(_SHARES[0], _SHARES[1] / max(len(self.hits), 1))
        often = max(_REPEATS, share * self.next_graph)
        traits: set[str] = set()
        by_dtype: dict[str, list[int]] = defaultdict(list)
        for cause in self.hits.keys() & self.findings.keys():
            needs = self.findings[cause]["needs"]
            cost = next((cost for start, cost in _COSTS.items() if cause.startswith(start)), 1)
            traits.update(needs if self.hits[cause] * cost >= often else ())
            for pair in support.of_kind("pair", needs):
                by_dtype[f"dtype {pair.split()[1]}"].append(self.hits[cause])
        # A backend that is wrong on a dtype as such would give a finding for every operator.
        for dtype, hits in by_dtype.items():
            if len(hits) >= _REPEATS and sum(hits) >= max(often, self.covered[dtype] / 3):
                traits.add(dtype)
        return traits


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps any other campaign out of it. If it stays empty, it goes."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        findings.usable(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    with _locked(folder) if os.name == "posix" else nullcontext():
        try:
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system takes the lock away when the process dies, so a kill leaves none behind."""
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another campaign is running in {folder}") from None
        yield
    finally:
        os.close(handle)
