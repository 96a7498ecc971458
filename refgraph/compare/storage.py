"""How B holds a value of A: in another float type, or as integer codes with a scale."""

from dataclasses import dataclass, replace

import numpy as np

from refgraph.compare.metrics import is_float, wide
from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, Array, DType
from refgraph.ir.edit import map_nested
from refgraph.ir.graphs import Node, Program, Region
from refgraph.ir.values import Tensor


@dataclass(frozen=True)
class Storage:
    dtype: DType
    """Of B's tensor."""
    rounding: DType
    """The type whose values it can hold. In a prediction, float32 tensors hold 16-bit values."""
    scale: float | None = None
    zero_point: int = 0
    clamp: float | None = None
    """The magnitude that B has in place of what is out of range, where a converter clamped a
    constant, as it does an attention mask's."""

    @property
    def is_code(self) -> bool:
        return self.scale is not None

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = dtypes.bounds(self.rounding)
        scale = self.scale or 1
        return (low - self.zero_point) * scale, (high - self.zero_point) * scale

    def encode(self, x: Tensor) -> Tensor:
        if not is_float(x) or x.dtype == self.rounding:
            return x
        data = wide(x)
        if self.scale is not None:
            # QuantizeLinear divides in the scale's type, and a tie depends on that.
            steps = np.rint(np.nan_to_num(data / self.scale).astype(FLOAT32)) + self.zero_point
            data = np.clip(steps, *dtypes.bounds(self.rounding))
            return Tensor.of(np.asarray(data).astype(self.dtype))
        if self.clamp is not None:
            outside = np.isfinite(data) & (np.abs(data) > self.bounds[1])
            data = np.where(outside, np.copysign(self.clamp, data), data)
        return Tensor.of(dtypes.round_to(data, self.rounding).astype(self.dtype, copy=False))

    def decode(self, x: Tensor, dtype: DType) -> Tensor:
        if self.scale is not None:
            return Tensor.of(np.asarray((wide(x) - self.zero_point) * self.scale).astype(dtype))
        return x if x.dtype == dtype else Tensor.of(x.array.astype(dtype))


def with_stored_constants(program: Program, precision: DType) -> Program:
    """Each float32 constant as a converter would store it, though still held in float32."""

    def node(one: Node) -> Node:
        changed: dict[str, object] = {}
        for key, x in one.attributes.items():
            if isinstance(x, np.ndarray):
                changed[key] = _stored(x, precision)
            elif one.op == "Constant" and key.startswith("value_float"):
                found = _stored(np.array(x, FLOAT32), precision)
                changed[key] = tuple(found.tolist()) if found.ndim else float(found)
        return replace(one, attributes={**one.attributes, **changed}) if changed else one

    def region(one: Region) -> Region:
        constants = {name: _stored(x, precision) for name, x in one.constants.items()}
        return replace(one, constants=constants, nodes=tuple(map(node, one.nodes)))

    return replace(program, main=map_nested(program.main, region))


def _stored(x: Array, precision: DType) -> Array:
    """Converters clamp: a finite element stays finite, and one that is not zero stays so."""
    if x.dtype != FLOAT32:
        return x
    least = dtypes.smallest_normal(precision) * 2 * dtypes.unit_roundoff(precision)
    sizes = np.clip(np.abs(x), np.float32(least), np.float32(dtypes.bounds(precision)[1]))
    clamped = np.where(np.isfinite(x) & (x != 0), np.copysign(sizes, x), x)
    return clamped.astype(precision).astype(FLOAT32)
