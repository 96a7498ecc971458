"""What a graph does with each integer input, found by following it through a trial run.

Only primitives are looked at, so composites, calls and loops need no rules of their own.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refgraph.errors import GraphError, LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.oracle.results import tensors_in
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Attributes, Form, Operands, Operator
from refgraph.semantics.verify import Typing, bind


@dataclass(eq=False)
class Role:
    bounds: list[int] = field(default_factory=list)
    """The sizes of the axes that it indexes."""
    cast: bool = False
    """It is turned into floats or truths."""
    other: bool = False


def find_roles(
    main: Typing, feeds: Mapping[str, Any], names: Iterable[str], limits: Limits
) -> dict[str, Role]:
    """`feeds` has zeros for these inputs, which is an index into any axis."""
    roles = {name: Role() for name in names}
    values = bind(main.block, admit(main, feeds), {})
    follower = _Follower(Canonical(), limits)
    for name, role in roles.items():
        follower.holds.update((x, {role}) for x in tensors_in(values[name]))
    unread = dict(main.block.readers)
    carriers = {name for name in roles if unread.get(name)}
    with suppress(RunError, LimitError, GraphError), np.errstate(all="ignore"):
        for step in main.block.steps:
            if not carriers:
                return roles
            made = dict(zip(step.node.outputs, follower.execute(step, values), strict=False))
            values.update(made)
            carriers.update(n for n, x in made.items() if follower.carried(x) and unread.get(n))
            for name in step.reads:
                unread[name] -= 1
                if not unread[name]:
                    carriers.discard(name)
                    del values[name]
        return roles
    for role in roles.values():
        role.other = True  # the run stopped, so what comes after is not known
    return roles


class _Follower(Interpreter):
    def __init__(self, policy: Canonical, limits: Limits) -> None:
        super().__init__(policy, limits)
        self.holds: dict[Tensor, set[Role]] = {}
        """The tensors that have elements of the inputs, only moved about."""

    def carried(self, value: Value | None) -> set[Role]:
        return {role for x in tensors_in(value) for role in self.holds.get(x, ())}

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        passed: set[Role] = set()
        for position, operand in enumerate(operands):
            roles = self.carried(operand) if operator.form is not Form.COMPOSITE else set()
            if roles and _note(roles, operator, operands, attributes, position):
                passed |= roles
        results = super().apply(operator, operands, attributes)
        for x in (x for value in results for x in tensors_in(value)) if passed else ():
            if dtypes.is_integer(x.dtype):
                self.holds[x] = self.holds.get(x, set()) | passed
        return results


def _note(
    roles: set[Role], operator: Operator, operands: Operands, attributes: Attributes, position: int
) -> bool:
    """Records one use of an operand, and says whether the operator hands its elements on."""
    slot, data = operator.signature.input(position), operands[0]
    if slot.name == "indices" and position and isinstance(data, Tensor):
        shape, axis = data.array.shape, attributes.get("axis")
        first = attributes.get("batch_dims", 0)
        tuples = tensors_in(operands[position])[0].array.shape[-1:] or (1,)
        for role in roles:
            role.bounds += shape[first : first + tuples[0]] if axis is None else [shape[axis]]
        return False
    if isinstance(target := attributes.get("to"), np.dtype):
        for role in roles:
            role.cast |= not dtypes.is_integer(target)
        return dtypes.is_integer(target)
    runs_a_body = any(map(callable, attributes.values()))
    if not runs_a_body and _reads_only_shapes(operator, operands, attributes):
        return False
    generic = slot.kind == "any" or slot.type in (one.type for one in operator.signature.outputs)
    moves = operator.allowance is MOVED and generic
    for role in roles:
        role.other |= not moves
    return moves and not runs_a_body  # a body shows its own moves


def _reads_only_shapes(operator: Operator, operands: Operands, attributes: Attributes) -> bool:
    if operator.infer is not operator.meaning or operator.has_effect:
        return False
    results = operator.result_types([x and type_of(x) for x in operands], attributes)
    return all(isinstance(x, Tensor) and x.data is not None for x in results)
