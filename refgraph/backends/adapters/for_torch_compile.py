"""`torch.compile`, with inductor or any other of its backends."""

from typing import Any

import torch

from refgraph.pytorch import compilers
from refgraph.pytorch.calls import Runnable

VERSION = str(torch.__version__)


def check_setup(backend: Any = "inductor", **options: Any) -> None:
    if "fullgraph" in options:
        raise ValueError("a check always compiles the whole graph")
    how = compilers.compile_arguments(options)
    if isinstance(backend, str) and backend not in (known := torch.compiler.list_backends(())):
        raise ValueError(
            f"it is neither one of refgraph's nor of torch.compile's: {', '.join(known)}"
        )
    torch.compile(lambda: None, backend=backend, **how)


def prepare(
    runnable: Runnable, /, backend: Any = "inductor", fullgraph: bool = True, **options: Any
) -> compilers.Run:
    how = compilers.compile_arguments(options)
    return compilers.compiled(runnable, backend, fullgraph=fullgraph, **how)
