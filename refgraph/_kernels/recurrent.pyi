from refgraph._kernels.executor import Kernel

ROWS_AHEAD: int

ACTIVATIONS: dict[str, int]

class Recur(Kernel): ...
