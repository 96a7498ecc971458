"""Memory for packed weights. NumPy asks for huge pages only for a large array, and a product with
one row runs faster on those, so smaller weights are cut from large blocks."""

from refgraph.engine.planning.memory import ALIGNMENT, aligned_bytes
from refgraph.ir.dtypes import Array

LARGE, LARGEST_BLOCK = 2**22, 2**26
"""In bytes."""


class Arena:
    """A block lives as long as any piece of it, and is no larger than all that came before it."""

    def __init__(self) -> None:
        self._free, self._taken = aligned_bytes(0), 0

    def take(self, size: int) -> Array:
        if size >= LARGE:
            return aligned_bytes(size)
        if size > len(self._free):
            block = min(self._taken, LARGEST_BLOCK) if self._taken >= LARGE else size
            self._free = aligned_bytes(block)
        piece, self._free = self._free[:size], self._free[size + -size % ALIGNMENT :]
        self._taken += size
        return piece
