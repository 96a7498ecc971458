"""The operators that have a kernel to themselves."""

from collections.abc import Callable
from typing import TypeAlias

from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.planning.plan import Kind, Op
from refgraph.engine.planning.support import by_operator
from refgraph.semantics import table

Whole: TypeAlias = tuple[Callable[[Op], bool], Callable[[LoopLowering, Op], None]]
"""Whether an operation can have the kernel, and how to launch it."""

_TABLE: dict[str, Whole] = {}

KERNELS = by_operator({name: (Kind.WHOLE, applies) for name, (applies, _) in _TABLE.items()})
LOWERINGS = {table.newest(name)[0]: lower for name, (_, lower) in _TABLE.items()}
