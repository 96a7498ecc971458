"""Noticing a random node that has not drawn. The oracle sees one node, and needs many draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from refgraph.check.case import Settings
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Canonical
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.link import Step

MANY = 20
"""If the reference's draw differs from an array in so many places, no true draw equals it."""


@dataclass
class Draws:
    settings: Settings
    _earlier: list[tuple[str, Array, Array]] = field(default_factory=list)
    """Each random node so far, with the system's draw and the reference's."""

    def copied(self, step: Step, values: Mapping[str, Value]) -> str | None:
        """What the node's result merely repeats: one number, an operand, or another node's draw."""
        with np.errstate(all="ignore"):
            due = Interpreter(Canonical(), self.settings.limits).execute(step, values)[0]
        got = values.get(step.node.outputs[0])
        if not isinstance(got, Tensor) or not isinstance(due, Tensor) or not got.array.size:
            return None
        operands = (x.array for name in step.reads if isinstance(x := values[name], Tensor))
        constant = np.full_like(got.array, got.array.flat[0])
        twins = [("one number", constant, constant), *(("its operand", x, x) for x in operands)]
        twins += self._earlier
        self._earlier.append((f"the draw of {step.node}", got.array, due.array))
        for what, theirs, ours in twins:
            is_copy = np.array_equal(got.array, theirs) and ours.shape == due.shape
            if is_copy and np.count_nonzero(due.array != ours) >= MANY:
                return what
        return None
