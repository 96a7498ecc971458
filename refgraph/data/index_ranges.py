"""What a graph does with each integer input, found by following it through a trial run.

Only primitives are looked at, so composites, calls and loops need no rules of their own.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refgraph.errors import GraphError, LimitError, RunError
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.oracle.results import tensors_in
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Attributes, Form, Operands, Operator
from refgraph.semantics.verify import Typing, bind


@dataclass(eq=False)
class Use:
    bounds: list[int] = field(default_factory=list)
    """The sizes of the axes that it indexes."""
    cast: bool = False
    """It is turned into floats or truths."""
    other: bool = False


def find_uses(
    main: Typing, feeds: Mapping[str, Any], names: Iterable[str], limits: Limits
) -> dict[str, Use]:
    """`feeds` has zeros for these inputs, which is an index into any axis."""
    uses = {name: Use() for name in names}
    values = bind(main.block, border.admit(main, feeds), {})
    follower = _Follower(Canonical(), limits)
    for name, use in uses.items():
        follower.holds.update((x, {use}) for x in tensors_in(values[name]))
    unread = dict(main.block.readers)
    carriers = {name for name in uses if unread.get(name)}
    with suppress(RunError, LimitError, GraphError), np.errstate(all="ignore"):
        for step in main.block.steps:
            if not carriers:
                return uses
            made = dict(zip(step.node.outputs, follower.execute(step, values), strict=False))
            values.update(made)
            carriers.update(n for n, x in made.items() if follower.carried(x) and unread.get(n))
            for name in step.reads:
                unread[name] -= 1
                if not unread[name]:
                    carriers.discard(name)
                    del values[name]
        return uses
    for use in uses.values():
        use.other = True  # the run stopped, so what comes after is not known
    return uses


class _Follower(Interpreter):
    def __init__(self, policy: Canonical, limits: Limits) -> None:
        super().__init__(policy, limits)
        self.holds: dict[Tensor, set[Use]] = {}
        """The tensors that have elements of the inputs, only moved about."""

    def carried(self, value: Value | None) -> set[Use]:
        return {use for x in tensors_in(value) for use in self.holds.get(x, ())}

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        passed: set[Use] = set()
        for position, operand in enumerate(operands):
            uses = self.carried(operand) if operator.form is not Form.COMPOSITE else set()
            if uses and _note(uses, operator, operands, attributes, position):
                passed |= uses
        results = super().apply(operator, operands, attributes)
        for x in (x for value in results for x in tensors_in(value)) if passed else ():
            if dtypes.is_integer(x.dtype):
                self.holds[x] = self.holds.get(x, set()) | passed
        return results


def _note(
    uses: set[Use], operator: Operator, operands: Operands, attributes: Attributes, position: int
) -> bool:
    """Records one use of an operand, and says whether the operator hands its elements on."""
    slot, data = operator.signature.input(position), operands[0]
    if slot.name == "indices" and position and isinstance(data, Tensor):
        shape, axis = data.array.shape, attributes.get("axis")
        first = attributes.get("batch_dims", 0)
        tuples = tensors_in(operands[position])[0].array.shape[-1:] or (1,)
        for use in uses:
            use.bounds += shape[first : first + tuples[0]] if axis is None else [shape[axis]]
        return False
    if isinstance(target := attributes.get("to"), np.dtype):
        for use in uses:
            use.cast |= not dtypes.is_integer(target)
        return dtypes.is_integer(target)
    runs_a_body = any(map(callable, attributes.values()))
    if not runs_a_body and _reads_only_shapes(operator, operands, attributes):
        return False
    generic = slot.kind == "any" or slot.type in (one.type for one in operator.signature.outputs)
    moves = operator.allowance is MOVED and generic
    for use in uses:
        use.other |= not moves
    return moves and not runs_a_body  # a body shows its own moves


def _reads_only_shapes(operator: Operator, operands: Operands, attributes: Attributes) -> bool:
    if operator.infer is not operator.meaning or operator.has_effect:
        return False
    results = operator.result_types([x and type_of(x) for x in operands], attributes)
    return all(isinstance(x, Tensor) and x.data is not None for x in results)
