"""Activations by name, for tensors."""

from collections.abc import Callable

from refgraph.nn import activation
from refgraph.trace import Tensor
from refgraph.trace.tensor import functional

__all__ = ["activation_function_from_name"]


def activation_function_from_name(name: str) -> Callable[[Tensor], Tensor]:
    return functional(activation.activation_function_from_name(name))
