"""The rule that a written buffer shares memory with no other, for arrays on a GPU."""

from collections.abc import Mapping
from typing import Any

from refgraph.errors import InputError
from refgraph.ir.values import Buffer
from refgraph.semantics import rules
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typing


def check_buffers(main: Typing, fed: Mapping[str, Any]) -> set[str]:
    """`fed` has the inputs that are on a GPU, as CuPy arrays. It gives the written buffers whose
    memory no tensor has either, and which can so be changed while the run goes on."""
    written = {name for name, writes in main.accesses.items() if writes and name in fed}
    if not written:
        return written
    buffers = {x.name for x in main.block.region.inputs if isinstance(x.type, Buffer)}
    spans = []
    for name, array in fed.items():
        if array.flags.c_contiguous:  # any other is copied, and so shares nothing
            spans += [(array.data.ptr, array.nbytes, name)] if array.size else []
        elif name in written:
            raise InputError(f"the buffer {name!r} is written, and so has to be contiguous")
    spans.sort()
    exclusive = set(written)
    for i, (start, size, a) in enumerate(spans, 1):
        for other, _, b in spans[i:]:
            if other >= start + size:
                break
            if {a, b} <= buffers and {a, b} & written:
                found = f"the buffers {a!r} and {b!r} share memory"
                raise RuleViolation(rules.NO_ALIASING, found).as_error(InputError)
            exclusive -= {a, b}
    return exclusive
