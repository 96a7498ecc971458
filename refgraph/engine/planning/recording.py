"""What a fast engine did in one real run, node by node. The viewer shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refgraph.engine.planning.lowering import Launch
from refgraph.engine.planning.plan import Call, Group, Kind, Path, Placement, Segment
from refgraph.engine.planning.specialisation import is_static
from refgraph.engine.planning.tracer import placement
from refgraph.ir.sizes import value_of
from refgraph.ir.values import Buffer, Tensor, Value, type_of
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Operands


class SegmentRecord(NamedTuple):
    """One of the main graph's segments. It may be empty, as between two breaks."""

    start: int
    stop: int
    """The position of the node that breaks the graph, or the number of nodes."""
    reason: str | None
    compiled: bool
    """False if a kernel gave up, so that the reference ran it."""


class KernelRecord(NamedTuple):
    kind: str
    """A value of `Kind`, such as "matmul", "view" or "reference"."""
    nodes: tuple[Path, ...]
    """All the nodes that it serves, in order."""


@dataclass
class NodeRecord:
    """A node that runs several times is described by its first run, and timed over all."""

    placement: Placement
    static: bool
    """Its results were computed while planning."""
    literals: tuple[str, ...]
    """The static inputs of a node on the device."""
    types: tuple[Value, ...]
    segment: int | None
    """Among the main graph's; None for a node that breaks that graph, and for those inside it."""
    reason: str | None = None
    """Why it breaks the graph or the body that it is in."""
    kernels: list[KernelRecord] = field(default_factory=list)
    """A composite can have several, and a node with nothing to do has none."""
    seconds: float = 0.0
    """A kernel's time goes to the first of its nodes. A node on the host includes its bodies'."""
    runs: int = 0


@dataclass
class Recording:
    outputs: list[Any] = field(default_factory=list)
    segments: list[SegmentRecord] = field(default_factory=list)
    nodes: dict[Path, NodeRecord] = field(default_factory=dict)
    """By path. A function's nodes are copies here; their outputs tell which they are."""

    def segment(
        self,
        outer: Path,
        segment: Segment,
        solution: Sequence[int],
        launches: Sequence[Launch] | None,
        seconds: list[float],
    ) -> None:
        """A segment ran. `solution` has its open sizes. `launches` is None if it gave up."""
        number = None if outer else len(self.segments)
        if not outer:
            compiled = launches is not None
            self.segments.append(
                SegmentRecord(segment.start, segment.stop, segment.reason, compiled)
            )
        if launches is None:
            return
        for calls, body in _bodies(outer, segment):
            for path, step, operands, results in body.nodes:
                where = placement(step, operands)
                self._note(calls + path, where, operands, results, number, solution)
            for group in body.instructions:
                if isinstance(group, Group):
                    paths = tuple(dict.fromkeys(calls + op.path for op in group.ops))
                    for record in (self.nodes[path] for path in paths):
                        if record.runs == 1:
                            record.kernels.append(KernelRecord(group.kind.value, paths))
        for launch, time in zip(launches, seconds, strict=True):
            if launch.group:
                self.nodes[outer + launch.outer + launch.group.ops[0].path].seconds += time

    def node(
        self,
        path: Path,
        step: Step,
        operands: Operands,
        results: Sequence[Value],
        reason: str | None,
        seconds: float,
    ) -> None:
        """A node ran on the host, outside any segment."""
        number = len(self.segments) - 1 if len(path) == 1 and not reason else None
        record = self._note(path, placement(step, operands), operands, results, number)
        record.reason, record.literals = reason, ()
        record.seconds += seconds
        if not step.bodies:
            record.kernels = [KernelRecord(Kind.REFERENCE.value, (path,))]

    def _note(
        self,
        path: Path,
        where: Placement,
        operands: Operands,
        results: Sequence[Value],
        segment: int | None,
        solution: Sequence[int] = (),
    ) -> NodeRecord:
        if path not in self.nodes:
            static = all(map(is_static, results))
            named = zip(path[-1].inputs, operands, strict=True)
            literals = [name for name, x in named if is_static(x) and where == "device"]
            types = tuple(_type_in_run(x, solution) for x in results)
            self.nodes[path] = NodeRecord(where, static, tuple(literals), types, segment)
        self.nodes[path].runs += 1
        return self.nodes[path]


def _type_in_run(x: Value, solution: Sequence[int]) -> Value:
    bare = type_of(x)
    if isinstance(bare, Tensor | Buffer) and bare.shape and solution:
        return type(bare)(bare.dtype, tuple(value_of(size, solution) for size in bare.shape))
    return bare


def _bodies(path: Path, segment: Segment) -> Iterator[tuple[Path, Segment]]:
    yield path, segment
    for one in segment.instructions:
        if isinstance(one, Call):
            yield from _bodies(path + one.path, one.body)
