"""A campaign's folder: its findings, and the file from which it resumes."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from refgraph.backends.failure import Kind
from refgraph.check import findings
from refgraph.check.counterexample import WRONG_RESULT, Symptom
from refgraph.check.folders import without_folders
from refgraph.check.report import Verdict
from refgraph.errors import InputError, printable
from refgraph.fuzz import on_pytorch
from refgraph.fuzz.campaign import support
from refgraph.fuzz.campaign.batches import Guide, Record
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.campaign.severity import Severity
from refgraph.fuzz.campaign.traits import Trait, TraitKind, Traits, of_kind
from refgraph.onnx.files import write_bytes

T = TypeVar("T")

FORMAT = 1
FILE = "campaign.json"
INDEX = "findings.txt"

_ROUND = (16, 2_048)
"""The fewest and the most graphs in a round. Between those, it adds an eighth to all before it."""
_REPEATS = 4
_SHARES = (0.01, 0.1)
"""A cause that was met `_REPEATS` times is avoided while it takes more than the first share of the
graphs, or more than its part of the second."""
_COSTS = {Kind.HUNG: 1_000, Kind.DIED: 20, Kind.EXITED: 20, Kind.OUT_OF_MEMORY: 100}
"""How many repeats of a wrong result one of these is worth in time."""
_MOST_ERRORS = 20
_OPTIONAL = ("added", "accumulate", "like", "domains")
"""The fields of a plan that are stored only if they are set."""


class _File(msgspec.Struct):
    """The fields of a `Campaign` as format 1 stores them."""

    plan: Plan
    next_graph: Annotated[int, msgspec.Meta(ge=0)]
    seconds: float
    endings: dict[str, int]
    accepted: set[Trait]
    declined: list[tuple[Traits, int]]
    covered: dict[Trait, int]
    hits: dict[str, int]
    errors: dict[str, int]
    rounds: Annotated[list[tuple[int, Guide]], msgspec.Meta(min_length=2, max_length=2)]
    changed: int | None = None


class KeptFinding(msgspec.Struct):
    """What a campaign reads of a finding's report."""

    cause: str
    needs: list[Trait]
    graph: int
    verdict: Verdict
    reason: str
    reproducer: str
    reproducer_nodes: int
    report: dict[str, Any]
    """The whole of it."""
    failure: Kind | None = None
    severity: Severity = Severity.SILENT
    eager: Verdict | None = None
    """Of eager PyTorch on the same case, if the subject compiles PyTorch."""

    def __post_init__(self) -> None:
        self.cause = without_folders(self.cause)  # a stored cause may name folders
        # This field is optional in format 1, where the cause's key begins with the same.
        kinds = (kind for kind in _COSTS if self.cause.startswith(Symptom(kind).key))
        self.failure = self.failure or next(kinds, None)
        if not self.cause.startswith(WRONG_RESULT.key):
            self.severity = Severity.LOUD

    @property
    def title(self) -> str:
        """A cause that is an error's message has gaps for its names and numbers."""
        if "#" in self.cause:
            return self.reason
        return self.cause + "; in eager PyTorch too" * on_pytorch.is_wrong(self.eager)


def _decoded(data: Any, into: type[T]) -> T:
    return msgspec.convert(data, into, dec_hook=lambda _, x: Trait.parse(str(x)))


@dataclass
class Campaign:
    """Records are added in the order of their graphs, so no state depends on who did the work."""

    folder: Path
    plan: Plan
    next_graph: int = 0
    seconds: float = 0
    endings: Counter[str] = field(default_factory=Counter)
    accepted: set[Trait] = field(default_factory=set)
    declined: Counter[Traits] = field(default_factory=Counter)
    covered: Counter[Trait] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)
    errors: dict[str, int] = field(default_factory=dict)
    """The first few of refgraph's own, each with its graph."""
    rounds: list[tuple[int, Guide]] = field(default_factory=list)
    """Where the current round and the next one end, and what guides them. The next one's guide is
    fixed already, so that workers need not wait between them."""
    findings: dict[str, KeptFinding] = field(default_factory=dict)
    """By the keys of their causes. They are read from their folders and not from the file."""
    changed: int | None = 0
    """How many of the graphs that got a verdict an optimiser changed. None if that is not known."""

    def __post_init__(self) -> None:
        self.rounds = self.rounds or [(_ROUND[0], Guide()), (2 * _ROUND[0], Guide())]

    @property
    def unsupported(self) -> Traits:
        return support.unsupported(self.declined, self.accepted)

    @property
    def ranked(self) -> list[KeptFinding]:
        return sorted(self.findings.values(), key=lambda one: one.severity.rank)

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
        if self.changed is not None and record.covered:
            self.changed += record.changed
        if record.cause:
            self.hits[record.cause.key] += 1
        if record.ending == "error" and len(self.errors) < _MOST_ERRORS:
            self.errors.setdefault(record.error, record.graph)
        if self.next_graph == self.rounds[0][0]:
            self._next_round()

    def keep_finding(self, record: Record) -> None:
        if record.finding and record.cause and record.cause.key not in self.findings:
            self._adopt(findings.store(self.folder, record.finding))
            write_bytes(self.folder / INDEX, self._index().encode())

    def _index(self) -> str:
        rows = (f"{x.severity:<27}{Path(x.reproducer).name}  {x.title}" for x in self.ranked)
        return "".join(f"{printable(row)}\n" for row in rows)

    def save(self) -> None:
        fields = {name: getattr(self, name) for name in _File.__struct_fields__}
        fields["declined"] = list(self.declined.items())
        if self.plan.role != "optimizer":
            del fields["changed"]
        document = msgspec.to_builtins(fields, enc_hook=str, order="deterministic")
        for name in (name for name in _OPTIONAL if not getattr(self.plan, name)):
            document["plan"].pop(name, None)  # so that any reader of format 1 can resume
        write_bytes(self.folder / FILE, json.dumps({"format": FORMAT, **document}).encode() + b"\n")

    @staticmethod
    def read(folder: Path) -> "Campaign | None":
        """None if no campaign was begun there."""
        file = folder / FILE
        try:
            document = _decoded(json.loads(file.read_bytes()), dict[str, Any])
            stored = _decoded(document, _File) if document.get("format") == FORMAT else None
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"cannot resume from {file}: it is damaged: {error}") from None
        if stored is None:
            formats = f"its format is {document.get('format')}, and ours is {FORMAT}"
            raise InputError(f"cannot resume from {file}: {formats}")
        fields = msgspec.structs.asdict(stored)
        for name in ("endings", "declined", "covered"):
            fields[name] = Counter(dict(fields[name]))
        fields["hits"] = Counter()
        for cause, count in stored.hits.items():
            fields["hits"][without_folders(cause)] += count
        fields["errors"] = dict(sorted(stored.errors.items(), key=lambda one: one[1]))
        campaign = Campaign(folder, **fields)
        for report in sorted(folder.glob("[!.]*/report.json")):
            campaign._adopt(report.parent)
        campaign.findings = dict(sorted(campaign.findings.items(), key=lambda one: one[1].graph))
        return campaign

    def _adopt(self, folder: Path) -> None:
        """A cause whose report is damaged gets a new folder when it is met again."""
        with suppress(OSError, TypeError, ValueError, msgspec.ValidationError):
            report = json.loads((folder / "report.json").read_bytes()) | {"reproducer": str(folder)}
            found = _decoded(report | {"report": report}, KeptFinding)
            self.findings.setdefault(found.cause, found)

    def _next_round(self) -> None:
        # What is accepted explains no decline, and forgetting it keeps the state from growing.
        declined, self.declined = self.declined, Counter()
        for traits, count in declined.items():
            if left := traits - self.accepted:
                self.declined[left] += count
        start = self.rounds[1][0]
        size = min(max(start // 8, _ROUND[0]), _ROUND[1])
        guide = Guide(self.unsupported | self._too_frequent(), frozenset(self.accepted))
        self.rounds = [self.rounds[1], (start + size, guide)]

    def _too_frequent(self) -> set[Trait]:
        """What leads to the faults that are met so often that they crowd out the others."""
        share = min(_SHARES[0], _SHARES[1] / max(len(self.hits), 1))
        often = max(_REPEATS, share * self.next_graph)
        traits: set[Trait] = set()
        by_dtype: dict[Trait, list[int]] = defaultdict(list)
        for cause in self.hits.keys() & self.findings.keys():
            found = self.findings[cause]
            cost = _COSTS.get(found.failure, 1) if found.failure else 1
            traits.update(found.needs if self.hits[cause] * cost >= often else ())
            for pair in of_kind(TraitKind.PAIR, found.needs):
                by_dtype[Trait(TraitKind.DTYPE, pair.values[1])].append(self.hits[cause])
        # A backend that is wrong on a dtype as such would give a finding for every operator.
        for dtype, hits in by_dtype.items():
            if len(hits) >= _REPEATS and sum(hits) >= max(often, self.covered[dtype] / 3):
                traits.add(dtype)
        return traits


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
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
