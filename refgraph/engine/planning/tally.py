"""Which nodes a fast engine has left to the reference, why, and how long they took."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refgraph.engine.planning.plan import Op, Path, sizes_of
from refgraph.engine.planning.support import MOST_AXES, tensors_of
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir import dtypes, sizes
from refgraph.ir.graphs import Node

GAVE_UP = "a kernel of its segment met an overflow or an index out of range"
NOTICEABLE_SECONDS = 0.02


class Fallback(NamedTuple):
    """A node that ran on the reference."""

    node: Node
    reason: str
    seconds: float
    share: float
    """Of the time of all the model's runs."""


class Tally:
    """Over all of a model's runs. It takes no lock, so runs at once may lose a little time."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._nodes: dict[Node, tuple[str, float]] = {}

    def add(self, path: Path, reason: Callable[[], str], seconds: float) -> None:
        """A node keeps its first reason."""
        why, before = self._nodes.get(path[-1]) or (reason(), 0.0)
        self._nodes[path[-1]] = why, before + seconds

    def fallbacks(self) -> list[Fallback]:
        entries = list(self._nodes.items())
        whole = max(self.seconds, sum(seconds for _, (_, seconds) in entries), 1e-9)
        found = [Fallback(node, why, seconds, seconds / whole) for node, (why, seconds) in entries]
        return sorted(found, key=lambda one: -one.seconds)


class TalliedRun(Interpreter):
    tally: Tally


def lack_of_kernel(op: Op) -> str:
    tensors = tensors_of(op)
    names = dict.fromkeys(dtypes.name_of(x.dtype) for x in tensors)
    if not tensors or any(x and x not in tensors for x in (*op.operands, *op.results)):
        return "it works on a sequence, an optional, a map or a buffer"
    if any(0 in map(sizes.example, sizes_of(x)) for x in tensors):
        return "one of its tensors is empty"
    if any(len(sizes_of(x)) > MOST_AXES for x in tensors):
        return f"one of its tensors has more than {MOST_AXES} axes"
    return f"no kernel takes this form of {op.name} on {' and '.join(names)}"


def remark(fallbacks: Sequence[Fallback]) -> str | None:
    """For a user, if they took most of the time, and that is long enough to notice."""
    share, seconds = sum(x.share for x in fallbacks), sum(x.seconds for x in fallbacks)
    if share <= 0.5 or seconds < NOTICEABLE_SECONDS:
        return None
    count, (node, reason, *_) = len(fallbacks), fallbacks[0]
    return (
        f"{count:,} node{'s' * (count > 1)} ran on the reference and took {share:.0%} of the time;"
        f" {'the slowest is ' if count > 1 else 'it is '}{node}, because {reason}"
    )
