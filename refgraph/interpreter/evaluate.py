"""The reference interpreter. What it computes is what a graph means. See `spec/evaluation.md`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from refgraph.deadline import check_time
from refgraph.errors import LimitError, RefgraphError, RunError
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.primitives import compute
from refgraph.interpreter.work import ITERATION, Work
from refgraph.ir.graphs import Node, Region
from refgraph.ir.values import Tensor, Value, map_tensors, span
from refgraph.semantics import shapes, table
from refgraph.semantics.choices import SHADOWING
from refgraph.semantics.compose import Ops
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import bind, possible_results

Scope: TypeAlias = Mapping[str, Value | None]

Watcher: TypeAlias = Callable[[Sequence[Node], Operands, Sequence[Value]], None]
"""Hears of each finished node: the path to it, its operands and its results."""

_VAST = 2**16


class Interpreter:
    """One run of a verified program."""

    def __init__(
        self, policy: Canonical, limits: Limits | None = None, watch: Watcher | None = None
    ) -> None:
        self.policy, self.limits = policy, limits or Limits()
        self._watch = watch
        self.entered = 0
        self.work = Work() if self.limits.work < math.inf else None

    def run(self, block: Block, arguments: Operands) -> list[Value]:
        self.limits.check_steps(self.entered, block.calls)
        if self.work:
            self.work.weigh(block)
        with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
            return self.evaluate(block, arguments, {})

    def evaluate(self, block: Block, arguments: Operands, captured: Scope) -> list[Value]:
        """Runs every node once, each after those that it reads, and gives the outputs."""
        values = bind(block, arguments, captured)
        readers = dict(block.readers)
        for step in self.policy.order(block):
            results = self.execute(step, values)
            values.update(zip(step.node.outputs, results, strict=False))
            for name in step.reads:
                readers[name] -= 1
                if not readers[name]:
                    del values[name]
        outputs = (values[port.name] for port in block.region.outputs)
        return [value for value in outputs if value is not None]

    def execute(self, step: Step, values: Scope) -> list[Value]:
        """One node: its operator's meaning, rounded once."""
        check_time()
        operands = [values[name] if name else None for name in step.node.inputs]
        bodies = {key: _Body(self, block, values) for key, block in step.bodies.items()}
        if self.work:
            self.work.start(step, self.policy.path)
        self.policy.path.append(step.node)
        try:
            results = self.apply(step.operator, operands, {**step.attributes, **bodies})
            if step.operator.form is not Form.STRUCTURAL:
                results = [map_tensors(result, self.policy.round) for result in results]
            if self._watch:
                self._watch(self.policy.path, operands, results)
            return results
        except RuleViolation as violation:
            raise violation.as_error(RunError).at(str(step.node)) from None
        except RefgraphError as error:
            raise error.at(str(step.node)) from None
        except MemoryError:
            raise LimitError("there is not enough memory").at(str(step.node)) from None
        finally:
            self.policy.path.pop()

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        """An operator's meaning, not rounded. The steps of a composite come here too."""
        try:
            if operator.form is Form.STRUCTURAL:
                self._afford(operator, operands, attributes, [])
                choose = {"choose": self.policy} if "choose" in operator.signature.context else {}
                answer = operator.meaning(*operands, **attributes, **choose)
                results = answer if isinstance(answer, list) else [answer]
                for result in results if "body" in attributes else ():
                    self.limits.check_text(result)
                return results
            types = operator.result_types(operands, attributes) if operator.infer else []
            for result in types:
                self.limits.check_size(result)
            if types and (empty := _without_elements(operands, types)):
                return empty
            self._afford(operator, operands, attributes, types)
            if operator.form is Form.PRIMITIVE:
                results = compute(operator, operands, attributes, types, self.policy)
                for result in results:
                    self.limits.check_text(result)
                return results
            ops = Ops(self.apply, table.newest, self.policy)
            return ops.expand(operator, operands, attributes)
        except RuleViolation as violation:
            operator.attach_label(violation)
            raise

    def _afford(
        self, operator: Operator, operands: Operands, attributes: Attributes, types: list[Value]
    ) -> None:
        """Holds against the limits what the types of the results do not show."""
        iterations = operator.iterations(*operands, **attributes) if operator.iterations else 0
        if iterations:
            self.limits.check_steps(self.entered, iterations)
            self.entered += iterations
        if operator.result_bytes:
            self.limits.check_bytes(operator.result_bytes(*operands, **attributes))
        if self.work:
            self.work.spent += iterations * ITERATION
            self.work.add(operator, operands, attributes, types)
            self.limits.check_work(self.work.spent)

    def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
        """Runs a branch, one iteration of a loop, or a function."""
        self.entered += 1
        self.limits.check_steps(self.entered, block.calls)
        if self.work:
            self.work.enter(block, self.policy.path)
            self.limits.check_work(self.work.spent)
        if block.hides:
            self.policy.note(SHADOWING)
        return self.evaluate(
            block, arguments, {name: outer[name] for name in block.region.captures}
        )


def _without_elements(operands: Operands, types: list[Value]) -> list[Value] | None:
    """The results, if their types say all: they are empty. A meaning might walk along a vast axis
    to find that out. On small operands it runs all the same, and meets its open questions."""
    results: list[Value] = []
    for x in types:
        if not isinstance(x, Tensor) or 0 not in (x.shape or ()):
            return None
        if (sizes := shapes.all_known(x.shape)) is None:
            return None
        results.append(Tensor.of(np.empty(sizes, x.dtype)))
    tensors = (x for x in (*operands, *results) if isinstance(x, Tensor))
    return results if any(x.size == 0 and span(x.shape) > _VAST for x in tensors) else None


@dataclass(frozen=True)
class _Body:
    interpreter: Interpreter
    block: Block
    outer: Scope

    @property
    def region(self) -> Region:
        return self.block.region

    def __call__(self, *arguments: Value | None) -> list[Value]:
        return self.interpreter.enter(self.block, arguments, self.outer)

    def types(self, *arguments: Value | None) -> list[Value]:
        captured = {name: self.outer[name] for name in self.region.captures}
        return possible_results(self.block, arguments, captured)

    def afford(self, gathered: Tensor) -> None:
        self.interpreter.limits.check_size(gathered)
