"""The reference interpreter. What it computes is what a graph means. See `spec/evaluation.md`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from refgraph.errors import LimitError, RefgraphError, RunError
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.primitives import compute
from refgraph.ir.graphs import Node, Region
from refgraph.ir.values import Tensor, Value, map_tensors
from refgraph.semantics import table
from refgraph.semantics.choices import SHADOWING
from refgraph.semantics.compose import Ops
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator
from refgraph.semantics.rules import Broken
from refgraph.semantics.verify import bind, possible_results

Scope: TypeAlias = Mapping[str, Value | None]

Watcher: TypeAlias = Callable[[Sequence[Node], Operands, Sequence[Value]], None]
"""Hears of each finished node: the path to it, its operands and its results."""


class Interpreter:
    """One run of a verified program."""

    def __init__(
        self, policy: Canonical, limits: Limits | None = None, watch: Watcher | None = None
    ) -> None:
        self.policy, self.limits = policy, limits or Limits()
        self._watch = watch
        self.entered = 0

    def run(self, block: Block, arguments: Operands) -> list[Value]:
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
        operands = [values[name] if name else None for name in step.node.inputs]
        bodies = {key: _Body(self, block, values) for key, block in step.bodies.items()}
        self.policy.path.append(step.node)
        try:
            results = self.apply(step.operator, operands, {**step.attributes, **bodies})
            if step.operator.form is not Form.STRUCTURAL:
                results = [map_tensors(result, self.policy.round) for result in results]
            if self._watch:
                self._watch(self.policy.path, operands, results)
            return results
        except Broken as broken:
            raise broken.as_error(RunError).at(str(step.node)) from None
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
                choose = {"choose": self.policy} if "choose" in operator.signature.context else {}
                answer = operator.meaning(*operands, **attributes, **choose)
                return answer if isinstance(answer, list) else [answer]
            types = operator.result_types(operands, attributes) if operator.infer else []
            for result in types:
                self.limits.check_size(result)
            if operator.form is Form.PRIMITIVE:
                return compute(operator, operands, attributes, types, self.policy)
            ops = Ops(self.apply, table.newest, self.policy)
            return ops.expand(operator, operands, attributes)
        except Broken as broken:
            operator.claim(broken)
            raise

    def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
        """Runs a branch, one iteration of a loop, or a function."""
        self.entered += 1
        self.limits.check_steps(self.entered)
        if block.hides:
            self.policy.note(SHADOWING)
        return self.evaluate(
            block, arguments, {name: outer[name] for name in block.region.captures}
        )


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
