"""Getting a system to show the values inside a graph."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TypeAlias

from refgraph.backends.failure import Kind
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, System
from refgraph.errors import RunError
from refgraph.ir.analysis import live_in
from refgraph.ir.graphs import Node, Port
from refgraph.ir.names import Names
from refgraph.ir.values import Map, Opt, Seq, Tensor, Value, shapes_differ
from refgraph.oracle.results import as_value, tensors_in

BATCH_BYTES = 2**28
"""About how much one run of the system is asked to show."""

RETRIES = 16
"""How often a batch that the system refuses is split, in all. One odd value may be the cause."""

_CHOICES = 64
"""How many groups are looked at for the end of a batch."""

Group: TypeAlias = Sequence[Node]
Operands: TypeAlias = Mapping[Node, Mapping[str, Tensor]]
"""Values for some of the names that a node reads. A group's are listed under its first node."""


def show(
    case: Case,
    groups: Sequence[Group],
    system: System,
    settings: Settings,
    operands: Operands | None = None,
) -> Iterator[tuple[Group, Mapping[str, Value]]]:
    """Each group in turn, with the system's values of what it reads and of what it hands on.

    They come from one run of the system. Those that it would not give are missing, and so are
    those of a group that the device under test left to the CPU. A group that has `operands` gets
    those from outside, in place of the values that the graph computes.
    """
    operands = operands or {}
    waiting = list(_batches(case, groups, settings))[::-1]
    retries, in_parts = RETRIES, len(waiting) > 1 or bool(operands)
    while waiting:
        batch = waiting.pop()
        settings.progress(f"running it to see {sum(map(len, batch))} nodes")
        fed = {node: operands[one[0]] for one in batch if one[0] in operands for node in one}
        shown, outcome = _shown(case, batch, system, fed, in_parts=in_parts)
        hung = outcome.failure and outcome.failure.kind is Kind.HUNG
        if shown is None and len(batch) > 1 and retries and not hung:
            retries -= 1
            waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            continue
        on_cpu = {node.outputs for node in outcome.on_cpu}
        for group in batch:
            if not shown or all(node.outputs in on_cpu for node in group):
                yield group, case.given
            else:
                yield group, {**shown, **fed[group[0]]} if group[0] in fed else shown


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

    def size(names: Iterable[str]) -> int:
        return sum(sizes.get(name, 0) for name in names)

    def crossing(at: int) -> list[str]:
        return live_in([node for group in groups[at : at + _CHOICES] for node in group])

    start, ends = 0, list(accumulate(size(case.live_out(group)) for group in groups))
    while start < len(groups):
        end = bisect_right(ends, (ends[start - 1] if start else 0) + BATCH_BYTES)
        if end < len(groups):
            # Where little crosses from one batch to the next, no stretch is cut in two.
            choices = range(max(end, start + 1), (start + end) // 2, -1)[:_CHOICES] or [start + 1]
            end = min(choices, key=lambda at: size(crossing(at)))
        yield list(groups[start:end])
        start = end


def _shown(
    case: Case, batch: list[Group], system: System, fed: Operands, *, in_parts: bool
) -> tuple[dict[str, Value] | None, Outcome]:
    """The values are None if the system gave no results. A graph that is shown `in_parts` is run
    only as far as the batch needs."""
    names = [
        name
        for group in batch
        for name in (*live_in(group), *case.live_out(group))
        if name not in case.given and name not in fed.get(group[0], ())
    ]
    exposed = extract.with_outputs(case, names)
    if in_parts:
        exposed = _only_as_far_as(_with_operands(exposed, fed), names)
    # With hundreds of outputs of unknown shape, a compiler can take minutes and gigabytes.
    outcome, ports = system.run(extract.sized(exposed)), exposed.program.main.outputs
    if outcome.results is None or len(outcome.results) != len(ports):
        return None, outcome
    shown = {port.name: x for port, x in zip(ports, outcome.results, strict=True)}
    return as_operands(case, shown), outcome


def _with_operands(case: Case, fed: Operands) -> Case:
    """The same graph, in which these nodes read these values from new inputs."""
    main, names = case.program.main, Names.beside(case.program.main)
    old = {x: name for values in fed.values() for name, x in values.items()}
    new = {x: names.fresh(f"{name}/fed") for x, name in old.items()}

    def renamed(node: Node) -> Node:
        values = fed[node]
        return replace(
            node, inputs=tuple(new[values[x]] if x in values else x for x in node.inputs)
        )

    nodes = tuple(renamed(node) if node in fed else node for node in main.nodes)
    ports = (Port(name, extract.declared_type(x)) for x, name in new.items())
    program = case.with_main(nodes=nodes, inputs=(*main.inputs, *ports)).program
    return Case(program, {**case.feeds, **{name: x.array for x, name in new.items()}})


def _only_as_far_as(case: Case, names: Sequence[str]) -> Case:
    """Also without the weights and inputs that nothing reads then."""
    main = extract.backward_slice(case, set(names)).program.main
    read = {*live_in(main.nodes), *names}
    inputs = tuple(port for port in main.inputs if port.name in read)
    constants = {name: x for name, x in main.constants.items() if name in read}
    program = replace(case.program, main=replace(main, inputs=inputs, constants=constants))
    return Case(program, {name: x for name, x in case.feeds.items() if name in read})
