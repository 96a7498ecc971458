"""What is judged: a program end to end, and a node or a stretch on given operands."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from refgraph.errors import InputError, RefgraphWarning
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Buffer, Shape, Tensor, Value, type_of
from refgraph.oracle.answers import Answering
from refgraph.oracle.judgement import Judgement
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import tensors_in
from refgraph.oracle.runs import Subject
from refgraph.oracle.sampled import Sampled
from refgraph.oracle.trial import Trial
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.link import Step
from refgraph.semantics.verify import Typing, possible_results, verify


def judge(
    program: Program,
    feeds: Mapping[str, Any],
    results: Sequence[Any],
    *,
    profile: str = "default",
    precision: str | None = None,
    accumulate: str | None = None,
    limits: Limits | None = None,
) -> Judgement:
    """Whether `results` are what some allowed execution of `program` gives for `feeds`.

    They are the outputs in order, then the final contents of each input buffer that is written.
    """
    if not isinstance(results, list | tuple):
        raise InputError(f"the results are given in a list, not as a {type(results).__name__}")
    subject = whole_program(verify(program), feeds)
    return Trial(subject, Profile(profile, precision, accumulate), limits).judge(results)


def result_names(main: Typing) -> list[str]:
    region, accesses = main.block.region, main.accesses
    written = [port.name for port in region.inputs if accesses.get(port.name)]
    return [*(port.name for port in region.outputs), *written]


def whole_program(main: Typing, feeds: Mapping[str, Any]) -> Subject:
    # A graph may list one value as several outputs, and each listing is judged.
    names = result_names(main)
    labels = [name if name not in names[:i] else f"{name} (#{i})" for i, name in enumerate(names)]

    admitted = cache(lambda: border.admit(main, feeds))
    has_buffers = any(isinstance(port.type, Buffer) for port in main.block.region.inputs)

    def run(interpreter: Interpreter) -> list[Value]:
        arguments = border.admit(main, feeds) if has_buffers else admitted()
        outputs = interpreter.run(main.block, arguments)
        return [*outputs, *border.written_buffers(main, arguments).values()]

    @cache
    def reach(source: Node | str) -> list[str]:
        reached = {source} if isinstance(source, str) else set()
        for step in main.block.steps:
            if step.node is source or not reached.isdisjoint(step.reads):
                buffers = (name for name in step.reads if isinstance(main.types[name], Buffer))
                reached.update(step.node.outputs, buffers)
        return [label for label, name in zip(labels, names, strict=True) if name in reached]

    @cache
    def types() -> list[Value]:
        return possible_results(main.block, [x and type_of(x) for x in admitted()], {})

    # A graph of one operator is that node, and is held to its own allowance.
    steps = [step for step in main.block.steps if step.reads or step.bodies]
    end_to_end = len(steps) > 1 or any(step.bodies for step in steps)
    return Subject(labels, run, reach, partial(_shape_at, types), end_to_end, not end_to_end)


def _shape_at(types: Callable[[], Sequence[Value]], position: int) -> Shape:
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        found = types()[position : position + 1]
    return found[0].shape if found and isinstance(found[0], Tensor) else None


def one_node(step: Step, operands: Mapping[str, Value], computed: frozenset[str]) -> Subject:
    """`computed` names the operands that the backend made itself. It shows them rounded, but may
    have kept more of a 16-bit value for its own use."""
    names = [name for name in step.node.outputs if name]
    moves = step.operator.allowance is MOVED and not step.bodies

    def seen(name: str, x: Value, policy: object) -> Value:
        return x if moves or name not in computed else _unrounded(x, policy)

    def run(interpreter: Interpreter) -> list[Value]:
        values = {name: seen(name, operands[name], interpreter.policy) for name in step.reads}
        policy = interpreter.policy
        read = policy.with_defaults(step) if isinstance(policy, Answering) else step
        results = zip(step.node.outputs, interpreter.execute(read, values), strict=False)
        return [value for name, value in results if name]

    def reach(source: Node | str) -> list[str]:
        return [source] if isinstance(source, str) else names

    @cache
    def types() -> list[Value]:
        if step.bodies or not step.operator.infer:
            return []
        inputs = [operands[name] if name else None for name in step.node.inputs]
        found = step.operator.result_types(inputs, step.attributes)
        return [x for name, x in zip(step.node.outputs, found, strict=False) if name]

    def inherits_nan() -> bool:
        made = (x.array for name in computed & set(step.reads) for x in tensors_in(operands[name]))
        return any(dtypes.is_float(x.dtype) and np.any(x != x) for x in made)

    def on(change: Callable[[Value], Value]) -> Subject:
        read = {x: change(operands[x]) if x in computed else operands[x] for x in step.reads}
        return one_node(step, read, computed)

    shapes, is_plain = partial(_shape_at, types), not step.bodies
    return Subject(
        names, run, reach, shapes, False, is_plain, inherits_nan, on if is_plain else None
    )


def several_nodes(
    whole: Subject, main: Typing, operands: Mapping[str, Value], computed: frozenset[str]
) -> Subject:
    """A stretch, as the graph `main`, whose subject is `whole`. The rest is as for one node."""

    def run(interpreter: Interpreter) -> list[Value]:
        policy, names = interpreter.policy, (port.name for port in main.block.region.inputs)
        seen = [_unrounded(operands[x], policy) if x in computed else operands[x] for x in names]
        return interpreter.run(main.block, seen)

    def on(change: Callable[[Value], Value]) -> Subject:
        read = {port.name: change(operands[port.name]) for port in main.block.region.inputs}
        return several_nodes(whole, main, read, computed)

    return replace(whole, run=run, end_to_end=False, on=on)


def _unrounded(x: Value, policy: object) -> Value:
    if isinstance(policy, Sampled) and isinstance(x, Tensor) and dtypes.is_float(x.dtype):
        return policy.unrounded(x)
    return x
