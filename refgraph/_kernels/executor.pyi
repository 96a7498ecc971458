from collections.abc import Sequence
from typing import Any

THREAD_LIMIT: int
AXIS_LIMIT: int

class Kernel:
    tasks: int
    scratch: int
    def __init__(self, *arguments: Any) -> None: ...

class Placed(Kernel): ...

class Places:
    def __init__(self, storages: Sequence[Any]) -> None: ...

def scratch_for(kernels: tuple[object, ...], threads: int) -> int: ...
def execute(
    kernels: tuple[object, ...],
    start: int,
    stop: int,
    arrays: Sequence[Any],
    scratch: Any,
    threads: int,
    seconds: list[float] | None = None,
    offsets: tuple[int, ...] = (),
) -> bool: ...
