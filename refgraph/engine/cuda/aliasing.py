"""The rule that a written buffer shares memory with no other, for arrays on a GPU."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from refgraph.errors import InputError
from refgraph.ir.values import Buffer
from refgraph.semantics import rules
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typing


def check_buffers(main: Typing, fed: Mapping[str, Any]) -> None:
    """`fed` has the inputs that are on a GPU, as CuPy arrays."""
    ports = main.block.region.inputs
    written = {name for name, writes in main.accesses.items() if writes}
    spans = {}
    for name in (x.name for x in ports if isinstance(x.type, Buffer) and x.name in fed):
        array = fed[name]
        if array.flags.c_contiguous:  # any other is copied, and so shares nothing
            spans[name] = range(array.data.ptr, array.data.ptr + array.nbytes)
        elif name in written:
            raise InputError(f"the buffer {name!r} is written, and so has to be contiguous")
    for (a, first), (b, second) in combinations(spans.items(), 2):
        shared = max(first.start, second.start) < min(first.stop, second.stop)
        if shared and (a in written or b in written):
            found = f"the buffers {a!r} and {b!r} share memory"
            raise RuleViolation(rules.NO_ALIASING, found).as_error(InputError)
