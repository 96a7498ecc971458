"""Getting a system to show the values inside a graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from refgraph.backends.failure import Kind
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, System
from refgraph.errors import RunError
from refgraph.ir.analysis import live_in
from refgraph.ir.graphs import Node
from refgraph.ir.values import Map, Opt, Seq, Tensor, Value, shapes_differ
from refgraph.oracle.results import as_value, tensors_in

BATCH_BYTES = 2**28
"""About how much one run of the system is asked to show."""

RETRIES = 16
"""How often a batch that the system refuses is split, in all. One odd value may be the cause."""

Group: TypeAlias = Sequence[Node]


def show(
    case: Case, groups: Sequence[Group], system: System, settings: Settings
) -> Iterator[tuple[Group, dict[str, Value]]]:
    """Each group in turn, with the system's values of what it reads and of what it hands on.

    They come from one run of the system. Those that it would not give are missing, and so are
    those of a group that the device under test left to the CPU.
    """
    waiting = list(_batches(case, groups, settings))[::-1]
    retries = RETRIES
    while waiting:
        batch = waiting.pop()
        settings.progress(f"running it to see {sum(map(len, batch))} nodes")
        shown, outcome = _shown(case, batch, system)
        hung = outcome.failure and outcome.failure.kind is Kind.HUNG
        if shown is None and len(batch) > 1 and retries and not hung:
            retries -= 1
            waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            continue
        values = shown or case.given
        on_cpu = {node.outputs for node in outcome.on_cpu}
        for group in batch:
            yield group, case.given if all(node.outputs in on_cpu for node in group) else values


def as_operands(case: Case, shown: Mapping[str, object]) -> dict[str, Value]:
    """Those of a system's values that fit the graph, and the case's own inputs and constants."""
    types = case.main.types
    typed = {name: _as_declared(x, types[name]) for name, x in shown.items() if name in types}
    return {name: value for name, value in typed.items() if value is not None} | case.given


def _as_declared(result: object, declared: Value | None) -> Value | None:
    """A backend's value as an operand, or None if it is not even of the right kind and dtype."""
    if isinstance(declared, Map):
        try:
            maps = Map.of(result, declared) if isinstance(result, list | dict) else None
        except ValueError:
            return None
        return maps if maps and maps.is_sequence == declared.is_sequence else None
    value = as_value(result)
    if isinstance(declared, Opt):
        inner = _as_declared(result, declared.element)
        if isinstance(inner, Tensor | Seq):
            return Opt(inner, present=True)
        return Opt(declared.element, present=False) if value is None else None
    if isinstance(declared, Seq) and isinstance(value, Seq):
        dtype = declared.element.dtype
        fits = all(item.dtype == dtype for item in value.items or ())
        return Seq(Tensor(dtype, None), value.items) if fits else None
    if isinstance(declared, Tensor) and isinstance(value, Tensor):
        fits = value.dtype == declared.dtype and not shapes_differ(value.shape, declared.shape)
        return value if fits else None
    return None


def as_result(value: Value) -> object:
    """The reverse, without a copy."""
    if isinstance(value, Opt):
        return as_result(value.element) if value.present else None
    if isinstance(value, Map):
        return value.as_python()
    arrays = [x.array for x in tensors_in(value)]
    return arrays if isinstance(value, Seq) else arrays[0]


def _batches(case: Case, groups: Sequence[Group], settings: Settings) -> Iterator[list[Group]]:
    try:
        sizes = case.sizes(settings)
    except RunError:
        return
    batch: list[Group] = []
    total = 0
    for group in groups:
        size = sum(sizes[name] for name in case.live_out(group))
        if batch and total + size > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(group)
        total += size
    if batch:
        yield batch


def _shown(
    case: Case, batch: list[Group], system: System
) -> tuple[dict[str, Value] | None, Outcome]:
    """The values are None if the system gave no results."""
    boundaries = ((*live_in(group), *case.live_out(group)) for group in batch)
    exposed = extract.with_outputs(
        case, (n for names in boundaries for n in names if n not in case.given)
    )
    # With hundreds of outputs of unknown shape, a compiler can take minutes and gigabytes.
    outcome, ports = system.run(extract.sized(exposed)), exposed.program.main.outputs
    if outcome.results is None or len(outcome.results) != len(ports):
        return None, outcome
    shown = {port.name: x for port, x in zip(ports, outcome.results, strict=True)}
    return as_operands(case, shown), outcome
