"""PyTorch code through PyTorch's own exporter, to an ONNX file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from refgraph.pytorch.calls import Runnable
from refgraph.pytorch.tracing import gist, quietly

_DECLINES = ("TorchExportError", "DispatchError", "NotImplementedError")
"""It cannot trace the code, or has no translation for an operator."""


def export(runnable: Runnable, feeds: Mapping[str, Any], file: Path) -> None:
    """The file's inputs and outputs are the program's, in their order."""
    ports = runnable.main.inputs

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, given: list[Any]) -> list[Any]:
            pairs = zip(ports, given, strict=True)
            arguments = [x.clone() if port.name in runnable.written else x for port, x in pairs]
            return list(map(_as_tensor, runnable.on(runnable.call.function, arguments)))

    flat, arguments = Flat().eval(), runnable.arguments(feeds)
    flat.model = runnable.call.owner
    axes = [dict.fromkeys(runnable.dynamic_axes(port), Dim.AUTO) or None for port in ports]
    axes = [x if torch.is_tensor(one) else Dim.AUTO for x, one in zip(axes, arguments, strict=True)]
    shapes = None if all(x is None for x in axes) else (axes,)
    try:
        with quietly():
            torch.onnx.export(
                flat, (arguments,), file, dynamo=True, dynamic_shapes=shapes, verbose=False
            )
    except Exception as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        if any(type(x).__name__ in _DECLINES for x in causes):
            raise NotImplementedError(f"the exporter declines it: {gist(causes[-1])}") from None
        raise causes[-1] from None


def _as_tensor(x: Any) -> Any:
    if torch.is_tensor(x):
        return x
    if isinstance(x, bool | torch.SymBool):
        return torch.scalar_tensor(x, dtype=torch.bool)
    return torch.scalar_tensor(
        x, dtype=torch.int64 if isinstance(x, int | torch.SymInt) else torch.float64
    )
