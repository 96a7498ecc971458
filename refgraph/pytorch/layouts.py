"""Where and how an argument lies in memory. It changes no meaning, but compilers depend on it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true

from refgraph.ir import torch_tensors
from refgraph.ir.dtypes import Array
from refgraph.pytorch.ports import DEVICE, REQUIRES_GRAD, STRIDES


def metadata_of(x: Any) -> dict[str, str]:
    """Of a real tensor, or of a fake one whose sizes have examples."""
    found = {DEVICE: str(x.device)} | ({REQUIRES_GRAD: "yes"} if x.requires_grad else {})
    *shape, offset = map(_example, (*x.shape, x.storage_offset()))
    strides = [_example(n) for n in x.stride()]
    if None not in (*shape, *strides) and (offset or strides != _dense(shape)):
        found[STRIDES] = json.dumps([shape, strides, offset or 0])
    return found


def is_dense(x: Any) -> bool:
    """Whether it is certain to be contiguous, and to start its storage."""
    return is_contiguous_or_false(x) and statically_known_true(x.storage_offset() == 0)  # type: ignore[no-any-return]


def placement(array: Array, metadata: Mapping[str, str]) -> tuple[list[int], int] | None:
    """The strides and the offset for this array; None for the usual ones. If it has another shape
    than the argument had, its axes keep their order, and a gap after them if they had one."""
    if STRIDES not in metadata or not array.size:
        return None
    shape, strides, offset = json.loads(metadata[STRIDES])
    if len(shape) != array.ndim:
        return None
    if tuple(shape) == array.shape and _holds(array, strides):
        return strides, offset
    new, due, reach = [0] * array.ndim, 1, 1
    for axis in sorted(range(array.ndim), key=lambda axis: (strides[axis], -axis)):
        if strides[axis] or not np.array_equal(array, array.take([0] * array.shape[axis], axis)):
            new[axis] = reach * (2 if strides[axis] > due else 1)
            due, reach = max(strides[axis] * shape[axis], 1), new[axis] * array.shape[axis]
    return new, min(offset, 1)


def storage(array: Array, strides: list[int], offset: int) -> Array:
    """A vector that has the array's elements at those places, and zeros between them."""
    last = sum((size - 1) * step for size, step in zip(array.shape, strides, strict=True))
    flat = np.zeros(offset + last + 1, array.dtype)
    _view(flat[offset:], array, strides)[...] = array
    return flat


def tensor_for(array: Array, metadata: Mapping[str, str], device: str) -> Any:
    """A new tensor, laid out as the argument was."""
    place = placement(array, metadata)
    contents = storage(array, *place) if place else np.array(array, order="C")
    tensor = torch_tensors.as_tensor(contents).to(metadata.get(DEVICE, device), copy=True)
    return tensor.as_strided(array.shape, *place) if place else tensor


def _holds(array: Array, strides: list[int]) -> bool:
    """Elements that share a place have to be equal."""
    return _view(storage(array, strides, 0), array, strides).tobytes() == array.tobytes()


def _view(flat: Array, like: Array, strides: list[int]) -> Array:
    steps = [step * flat.itemsize for step in strides]
    return np.ndarray(like.shape, flat.dtype, flat.view(np.uint8).data, strides=steps)


def _dense(shape: list[Any]) -> list[int]:
    return list(torch.empty(shape, device="meta").stride())


def _example(size: Any) -> Any:
    return size if isinstance(size, int) else size.node.hint
