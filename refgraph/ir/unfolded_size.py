"""How large a program is with its calls opened, found without opening them."""

from refgraph.ir.extent import EXTENT
from refgraph.ir.graphs import FunctionId, Program, Region


def unfolded_size(program: Program) -> int:
    """Each node once for each call that reaches it. A call that is recursive, or nests too deep,
    counts as one node: those are refused elsewhere."""
    sizes: dict[FunctionId, int] = {}

    def size(region: Region, depth: int) -> int:
        total = 0
        for node in region.walk():
            callee = node.callee
            if callee in program.functions and callee not in sizes and depth:
                sizes[callee] = 0
                sizes[callee] = size(program.functions[callee].body, depth - 1)
            total += 1 + sizes.get(callee, 0)
        return total

    return size(program.main, EXTENT.get().call_depth)
