"""Layers that only pass values on."""

from typing import Any

from refgraph.nn.layer import LayerList, Module

__all__ = ["Identity", "Sequential"]


class Sequential(LayerList):
    """Calls its layers in order."""


class Identity(Module):
    def __call__(self, x: Any) -> Any:
        return x
