"""A tensor that lies on a GPU."""

import math

from refgraph.engine.cuda.gpu import Gpu, Memory
from refgraph.engine.planning.plan import Sizes, sizes_of
from refgraph.interpreter.feeds import Foreign
from refgraph.interpreter.policies import rounded
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor


class Resident(Foreign):
    """Dense, and never written once it is made. Its contents come to the host when something asks
    for them, so a node that breaks the graph fetches what it reads, and not what it hands on."""

    gpu: Gpu
    memory: Memory
    borrowed: bool
    """The memory is the caller's."""
    _fetched: Array | None

    def __init__(
        self, dtype: DType, shape: Sizes, gpu: Gpu, memory: Memory, borrowed: bool = False
    ) -> None:
        fields = {"dtype": dtype, "shape": shape, "symbolic": None, "_fetched": None}
        for name, value in (fields | {"gpu": gpu, "memory": memory, "borrowed": borrowed}).items():
            object.__setattr__(self, name, value)

    @property
    def data(self) -> Array | None:
        if self._fetched is None:
            object.__setattr__(self, "_fetched", self.fetch())
        return self._fetched

    @property
    def nbytes(self) -> int:
        return math.prod(sizes_of(self)) * self.dtype.itemsize

    def fetch(self) -> Array:
        """A new array."""
        return (
            self.gpu.download(self.memory.ptr, self.nbytes).view(self.dtype).reshape(sizes_of(self))
        )

    def copied_to(self, gpu: Gpu) -> "Resident":
        memory = gpu.allocate(self.nbytes)
        gpu.copy(memory.ptr, self.gpu, self.memory.ptr, self.nbytes)
        return Resident(self.dtype, sizes_of(self), gpu, memory)


def resident(x: Tensor, gpu: Gpu) -> Resident:
    """`x` on this GPU, copied only if it is elsewhere."""
    if isinstance(x, Resident):
        return x if x.gpu is gpu else x.copied_to(gpu)
    array = rounded(x).array
    uploaded = Resident(x.dtype, array.shape, gpu, gpu.allocate(array.nbytes))
    gpu.upload(uploaded.memory.ptr, array)
    object.__setattr__(uploaded, "_fetched", array)
    return uploaded
