"""What a fast engine did in one real run, node by node. The viewer shows it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refgraph.engine.planning.lowering import Launch
from refgraph.engine.planning.plan import Call, Group, Kind, Path, Placement, Segment
from refgraph.engine.planning.specialisation import is_static
from refgraph.engine.planning.tracer import placement
from refgraph.ir.sizes import value_of
from refgraph.ir.values import Buffer, Tensor, Value, type_of
from refgraph.semantics import costs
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
    """The nodes whose operations it runs, in order."""
    absorbed: tuple[Path, ...] = ()
    """The nodes whose work it does too, because a rewrite took their operations away."""


@dataclass
class NodeRecord:
    """A node that runs several times is described by its first run. Its time and FLOPs are sums."""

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
    absorbed_by: list[KernelRecord] = field(default_factory=list)
    seconds: float = 0.0
    """A kernel's time goes to the first of its nodes. A node on the host includes its bodies'."""
    flops: int | None = 0
    """None if some run has no count."""
    runs: int = 0

    def count(self, flops: int | None) -> None:
        self.runs += 1
        self.flops = None if flops is None or self.flops is None else self.flops + flops


@dataclass
class Recording:
    outputs: list[Any] = field(default_factory=list)
    segments: list[SegmentRecord] = field(default_factory=list)
    nodes: dict[Path, NodeRecord] = field(default_factory=dict)
    """By path. A function's nodes are copies here; their outputs tell which they are."""
    _work: dict[Hashable, list[tuple[NodeRecord, int | None]]] = field(default_factory=dict)
    """The nodes of each segment with their FLOPs, so that a loop works them out once."""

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
        if (key := (outer, segment, *solution)) not in self._work:
            self._work[key] = list(self._describe(outer, segment, number, solution))
        for record, flops in self._work[key]:
            record.count(flops)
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
        record.count(_flops(step, operands, results, ()))
        if not step.bodies:
            record.kernels = [KernelRecord(Kind.REFERENCE.value, (path,))]

    def _describe(
        self, outer: Path, segment: Segment, number: int | None, solution: Sequence[int]
    ) -> Iterator[tuple[NodeRecord, int | None]]:
        for calls, body in _bodies(outer, segment):
            for path, step, operands, results in body.nodes:
                where = placement(step, operands)
                record = self._note(calls + path, where, operands, results, number, solution)
                yield record, _flops(step, operands, results, solution)
            for group, absorbed in _absorbed(body).items():
                own = tuple(dict.fromkeys(calls + op.path for op in group.ops))
                kernel = KernelRecord(group.kind.value, own, tuple(calls + x for x in absorbed))
                for path in (*own, *kernel.absorbed):
                    if not (record := self.nodes[path]).runs:
                        (record.kernels if path in own else record.absorbed_by).append(kernel)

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
        return self.nodes[path]


def _absorbed(body: Segment) -> dict[Group, list[Path]]:
    """For each kernel, the nodes that a rewrite absorbed into it, in order.

    An absorbed node has no operation, and no operation reads its result. Its work is done by the
    kernels of the nodes that read that result in the graph.
    """
    groups = [one for one in body.instructions if isinstance(one, Group)]
    own: dict[Path, Group] = {}
    real: set[Value | None] = {*body.outputs.values()}
    real.update(x for one in body.instructions if isinstance(one, Call) for x in one.operands)
    for group in groups:
        for op in group.ops:
            real.update(op.operands, op.results)
            if op.path not in own or own[op.path].kind in (Kind.VIEW, Kind.ONCE):
                own[op.path] = group
    readers: dict[Value | None, dict[Group, None]] = {}
    absorbed: dict[Group, list[Path]] = {group: [] for group in groups}
    for path, step, operands, results in reversed(body.nodes):
        if path in own:
            homes = {own[path]: None}
        else:
            made = () if step.bodies or not operands else results
            gone = (x for x in made if x not in real and x not in operands and not is_static(x))
            homes = {group: None for x in gone for group in readers.get(x, ())}
            for group in homes:
                absorbed[group].insert(0, path)
        for x in operands:
            readers.setdefault(x, {}).update(homes)
    return absorbed


def _flops(
    step: Step, operands: Operands, results: Operands, solution: Sequence[int]
) -> int | None:
    given, made = ([x and _type_in_run(x, solution) for x in xs] for xs in (operands, results))
    flops = costs.flops(step.operator, given, step.attributes, made)
    return flops if isinstance(flops, int) else None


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
