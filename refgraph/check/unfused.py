"""What each large stretch read and gave while its nodes were judged one by one.

If a stretch gets the same operands with its inner values hidden, and gives the same bits, then no
fusion has changed it. Its nodes have been judged, so it needs no run of the reference.
"""

from collections import defaultdict
from collections.abc import Mapping

from refgraph.check.case import Case
from refgraph.check.extract import is_static
from refgraph.check.intermediates import BATCH_BYTES, Group
from refgraph.check.stretches import fusable, is_computed_float
from refgraph.ir.analysis import live_in, producers
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.results import are_identical

LARGE = 2**14
"""The bytes that a stretch reads and gives. With fewer it is cheap to judge."""

KEPT_BYTES = 2 * BATCH_BYTES


class Unfused:
    def __init__(self, case: Case) -> None:
        self._case, self._maker = case, producers(case.computing)
        self.cuts = list(fusable(case))
        self.operands: dict[Node, dict[str, Tensor]] = {}
        """By a stretch's first node, the values that it is to be fed."""
        self._ending_at: dict[Node, list[Group]] = defaultdict(list)
        for group in (group for cut in self.cuts for group in cut if len(group) > 1):
            self._ending_at[group[-1]].append(group)
        self._run: Mapping[str, Value] = {}
        self._sound: set[Node] = set()  # of that run of the system
        self._seen: dict[Node, dict[str, Tensor]] = {}
        self._legal: dict[Tensor, list[Value]] = {}  # each value seen, and its fused forms
        self._bytes = 0

    def note(self, node: Node, values: Mapping[str, Value]) -> None:
        """For each node that is not wrong, in the graph's order."""
        if values is not self._run:
            self._run, self._sound = values, set()
        self._sound.add(node)
        for group in filter(self._sound.issuperset, self._ending_at.get(node, ())):
            self._keep(group, values)
        if node is self._case.computing[-1]:
            self._run = {}

    def vouches_for(self, group: Group, values: Mapping[str, Value]) -> bool:
        """Whether these are operands and results that have been judged."""
        seen, made = self._seen.get(group[0]), self._case.live_out(group)
        return self._has_same_operands(group, values) and all(
            seen and any(are_identical(values.get(name), x) for x in self._legal[seen[name]])
            for name in made
        )

    def add_fused(self, group: Group, values: Mapping[str, Value]) -> None:
        """Results that conform as a whole. A longer stretch may end with the same ones."""
        if self._has_same_operands(group, values):
            for name in self._case.live_out(group):
                self._legal[self._seen[group[0]][name]].append(values[name])

    def _has_same_operands(self, group: Group, values: Mapping[str, Value]) -> bool:
        if (seen := self._seen.get(group[0])) is None:
            return False
        pairs = ((values.get(name), seen[name]) for name in live_in(group) if name in seen)
        return all(x is y or are_identical(x, y) for x, y in pairs)

    def _keep(self, group: Group, values: Mapping[str, Value]) -> None:
        read = [name for name in live_in(group) if name not in self._case.given]
        names = (*read, *self._case.live_out(group))
        seen = {name: x for name in names if isinstance(x := values.get(name), Tensor)}
        new = sum(x.array.nbytes for x in seen.values() if x not in self._legal)
        is_large = sum(x.array.nbytes for x in seen.values()) >= LARGE
        if len(seen) < len(names) or not is_large or self._bytes + new > KEPT_BYTES:
            return
        self._bytes += new
        self._seen[group[0]] = seen
        self._legal.update({x: [x] for x in seen.values() if x not in self._legal})
        self.operands[group[0]] = {name: seen[name] for name in read if self._may_be_fed(name)}

    def _may_be_fed(self, name: str) -> bool:
        """What comes of integers or constants alone, such as a dequantised value, stays in the
        graph: a backend may fuse the node that makes it although it is shown."""
        types = self._case.main.types
        reads = self._maker[name].reads
        return not is_static(types[name]) and any(is_computed_float(types[x]) for x in reads)
