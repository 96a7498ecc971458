"""Judging every node on the backend's own inputs to it, where no earlier error can blur it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from refgraph.check import excerpts
from refgraph.check.case import Case, Evidence, Settings, System, convict, is_constant
from refgraph.errors import RunError
from refgraph.ir.graphs import Node
from refgraph.ir.values import Opt, Seq, Tensor, Value, shapes_differ
from refgraph.oracle.judging import Judgement, Trial
from refgraph.oracle.results import as_value, tensors_in
from refgraph.oracle.subjects import one_node
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Operands

BATCH_BYTES = 2**29
"""About how much one run of the backend is asked to show."""

CONTEXT = (0, 2, 6, 16)
"""How many earlier nodes go with a suspect, try by try, in case the fault needs them."""


@dataclass(frozen=True)
class Suspect:
    """A node whose result is wrong for the operands that the backend showed."""

    path: tuple[Node, ...]
    judgement: Judgement
    evidence: Evidence | None
    """A case that is wrong end to end because of it. Without one the suspicion proves nothing: a
    backend may compute a value twice, and show the copy that the node did not use."""


@dataclass
class Survey:
    total: int = 0
    judged: int = 0
    suspect: Suspect | None = None
    """The first one with evidence, or else the first."""

    @property
    def settled(self) -> bool:
        return bool(self.suspect and self.suspect.evidence)


def survey(case: Case, system: System, settings: Settings) -> Survey:
    found = Survey()
    _survey(case, (), system, settings, found)
    return found


def _survey(
    case: Case, path: tuple[Node, ...], system: System, settings: Settings, found: Survey
) -> None:
    found.total += len(case.computing)
    given = case.given()
    for batch in _batches(case, settings):
        settings.progress(f"running the backend to see {len(batch)} nodes")
        values = given | _shown(case, batch, given, system)
        for step in batch:
            settings.progress(f"judging node {found.judged + 1} of {found.total}")
            judgement = judge_node(step, values, given, settings)
            if judgement is None:
                continue
            if step.bodies and not judgement.undefined:
                for inner in excerpts.interiors(case.program, step, values, settings):
                    _survey(inner, (*path, step.node), system, settings, found)
                    if found.settled:
                        return
            if judgement.verdict == "violation":
                evidence = _confirm(case, step.node, values, system, settings)
                if evidence or not found.suspect:
                    found.suspect = Suspect((*path, step.node), judgement, evidence)
                found.judged += bool(evidence)
            found.judged += judgement.verdict == "conforms"
            if found.settled:
                return


def judge_node(
    step: Step, values: Mapping[str, Value], given: Mapping[str, Value], settings: Settings
) -> Judgement | None:
    """None if the backend did not show all that the node reads and makes."""
    made = [name for name in step.node.outputs if name]
    if not all(name in values for name in (*step.reads, *made)):
        return None
    subject = one_node(step, values, frozenset(name for name in step.reads if name not in given))
    results = [_plain(values[name]) for name in made]
    return Trial(subject, settings.profile, settings.limits).judge(results)


def as_declared(result: object, declared: Value | None) -> Value | None:
    """A backend's value as an operand, or None if it is not even of the right type."""
    value = as_value(result)
    if isinstance(declared, Opt):
        inner = as_declared(result, declared.element)
        present = inner is not None
        return Opt(inner or declared.element, present) if present or value is None else None  # type: ignore[arg-type]
    if isinstance(declared, Seq) and isinstance(value, Seq):
        dtype = declared.element.dtype
        fits = all(item.dtype == dtype for item in value.items or ())
        return Seq(Tensor(dtype, None), value.items) if fits else None
    if isinstance(declared, Tensor) and isinstance(value, Tensor):
        fits = value.dtype == declared.dtype and not shapes_differ(value.shape, declared.shape)
        return value if fits else None
    return None


def _plain(value: Value) -> object:
    if isinstance(value, Opt):
        return _plain(value.element) if value.present else None
    arrays = [x.array for x in tensors_in(value)]
    return arrays if isinstance(value, Seq) else arrays[0]


def _batches(case: Case, settings: Settings) -> Iterator[list[Step]]:
    sizes: dict[Node, int] = {}

    def measure(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
        sizes[path[0]] = sum(x.array.nbytes for value in results for x in tensors_in(value))

    try:
        case.run(settings, measure)
    except RunError:
        return
    batch: list[Step] = []
    total = 0
    for step in case.main.block.steps:
        if is_constant(step.node):
            continue
        if batch and total + sizes[step.node] > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(step)
        total += sizes[step.node]
    if batch:
        yield batch


def _shown(
    case: Case, batch: list[Step], given: Mapping[str, Value], system: System
) -> dict[str, Value]:
    names = (name for step in batch for name in (*step.reads, *step.node.outputs))
    exposed = excerpts.exposing(case, dict.fromkeys(n for n in names if n and n not in given))
    results = system.run(exposed).results
    ports = exposed.program.main.outputs
    if results is None or len(results) != len(ports):
        return {}
    pairs = zip(ports, results, strict=True)
    values = {port.name: as_declared(x, case.main.types[port.name]) for port, x in pairs}
    return {name: x for name, x in values.items() if x is not None and name not in given}


def _confirm(
    case: Case, node: Node, shown: Mapping[str, Value], system: System, settings: Settings
) -> Evidence | None:
    settings.progress(f"confirming a fault at {node}")
    tried = 0
    for count in CONTEXT:
        nodes = _with_ancestors(case, node, count)
        if len(nodes) == tried:
            break
        tried = len(nodes)
        missing = [name for name in excerpts.crossing(nodes) if name not in shown]
        values = {**shown, **case.values(missing, settings)}
        evidence = convict(excerpts.excerpt(case, nodes, values), system, settings)
        if evidence and evidence.verdict == "violation":
            return evidence
    # Some faults need the rest of the model around them.
    evidence = convict(excerpts.detached(case, node, shown), system, settings)
    return evidence if evidence and evidence.judgement.output in node.outputs else None


def _with_ancestors(case: Case, node: Node, count: int) -> list[Node]:
    """The node and its nearest ancestors, in the graph's order."""
    maker = {name: other for other in case.computing for name in other.outputs}
    nearest = [node]
    for reader in nearest:
        nearest += [maker[n] for n in reader.reads if n in maker and maker[n] not in nearest]
        if len(nearest) > count:
            break
    chosen = set(nearest[: count + 1])
    return [other for other in case.computing if other in chosen]
