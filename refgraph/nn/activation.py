"""Functions of each element that have no weights."""

from collections.abc import Callable
from functools import partial

from refgraph.errors import InputError
from refgraph.graph import TensorValue, ops
from refgraph.trace import composites

__all__ = ["activation_function_from_name", "clamp"]

_ACTIVATIONS: dict[str, Callable[[TensorValue], TensorValue]] = {
    "gelu": ops.gelu,
    "gelu_quick": partial(ops.gelu, approximate="quick"),
    "gelu_tanh": partial(ops.gelu, approximate="tanh"),
    "quick_gelu": partial(ops.gelu, approximate="quick"),
    "relu": ops.relu,
    "sigmoid": ops.sigmoid,
    "silu": ops.silu,
    "swish": ops.silu,
    "tanh": ops.tanh,
}


def activation_function_from_name(name: str) -> Callable[[TensorValue], TensorValue]:
    if name not in _ACTIVATIONS:
        raise InputError(f"{name!r} is none of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def clamp(x: TensorValue, min: float | None = None, max: float | None = None) -> TensorValue:
    return composites.clip(x, min=min, max=max)
