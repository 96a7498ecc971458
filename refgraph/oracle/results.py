"""Lining up a result that may be a sequence, an optional or a map with the values of a run."""

import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes, torch_tensors
from refgraph.ir.values import Buffer, Cell, Map, Opt, Seq, Tensor, Value, holds_maps
from refgraph.oracle.blocks import BLOCK, blocks, loops


def as_value(result: Any) -> Value | None:
    """What a backend gave, in whatever container; None for an empty optional."""
    if result is None:
        return None
    if holds_maps(result):
        with suppress(ValueError):  # or else it counts as objects, which no run gives
            return Map.of(result)
    if isinstance(result, list | tuple):
        items = tuple(map(_as_tensor, result))
        return Seq(Tensor(items[0].dtype if items else dtypes.FLOAT32, None), items)
    return _as_tensor(result)


def _as_tensor(result: Any) -> Tensor:
    array = np.asarray(torch_tensors.as_array(result))
    if array.dtype.kind in "USTO":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
        array = np.array([*texts, None], object)[:-1].reshape(array.shape)
    return Tensor.of(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder()))


def tensors_in(value: Value | None) -> list[Tensor]:
    match value:
        case Tensor():
            return [value]
        case Seq(items=items):
            return list(items or ())
        case Opt(element, present=True):
            return tensors_in(element)
        case Map(_, element) if element.array.size:
            return [value.in_order().element]
        case Buffer(cell=Cell(contents)):
            return [contents]
    return []


def floats_in(value: Value | None) -> list[dtypes.Array]:
    return [x.array for x in tensors_in(value) if dtypes.is_float(x.dtype)]


def outline(value: Value | None) -> str:
    """Kinds, dtypes and shapes. Two results can be compared only if these are equal."""
    if isinstance(value, Map):
        return _outline_of_maps(value)
    inner = value.element if isinstance(value, Opt) and value.present else value
    listing = ", ".join(map(str, tensors_in(value)))
    return f"a sequence [{listing}]" if isinstance(inner, Seq) else listing or "nothing"


def _outline_of_maps(maps: Map) -> str:
    """Maps are compared only if they have the same keys. A report may not quote those."""
    keys = maps.in_order().keys.array.tolist()
    listed = f"{len(keys)} keys (checksum {zlib.crc32(ascii(keys).encode()):08x})"
    if maps.is_sequence:
        count = len(maps.element.array)
        return f"a {maps} of {count} maps with {listed}" if count else "a sequence []"
    return f"a {maps} with {listed}" if keys else "an empty map"


def are_identical(a: Value | None, b: Value | None) -> bool:
    return outline(a) == outline(b) and all(map(_have_equal_bits, tensors_in(a), tensors_in(b)))


def largest_errors(got: Value | None, due: Value | None) -> tuple[float, float]:
    """The absolute and the relative one, among numbers. An expected zero has no relative error."""
    absolute = relative = 0.0
    for x, y in zip(tensors_in(got), tensors_in(due), strict=False):
        is_real = x.shape == y.shape and dtypes.TABLE[x.dtype].kind not in ("string", "complex")
        wide = np.float64, np.float64
        for parts in blocks(x.array, rounded(y).array, dtypes=wide) if is_real else ():
            gap, share = loops.largest_gaps(*parts)
            absolute, relative = max(absolute, gap), max(relative, share)
    return absolute, relative


def _have_equal_bits(a: Tensor, b: Tensor) -> bool:
    if a.dtype == dtypes.STRING:
        return np.array_equal(a.array, b.array)
    if a.array.size <= BLOCK or a.array.dtype != b.array.dtype:
        return a.array.tobytes() == b.array.tobytes()
    return all(x.tobytes() == y.tobytes() for x, y in blocks(a.array, b.array))
