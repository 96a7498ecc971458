"""Lists of modules."""

from typing import Any

from refgraph.experimental.nn.module import Module

__all__ = ["ModuleList", "Sequential"]


class ModuleList(list[Any], Module):
    """Modules named by their positions."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __repr__ = Module.__repr__


class Sequential(ModuleList):
    """Calls its modules in order."""

    def __init__(self, *modules: Any) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
