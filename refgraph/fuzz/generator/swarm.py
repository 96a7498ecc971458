"""What one whole graph is like.

Whatever is unusual gathers in a few graphs, where it then meets many operators. The others run on
any backend, and have results that are easy to judge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from refgraph.data import elements
from refgraph.fuzz.generator.constraints import Constraints
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType

_USUAL = {"float32": 120, "int64": 12, "int32": 12, "uint8": 4, "int8": 4, "bool": 3}
_SHARES = _USUAL | {"float64": 9, "float16": 14, "bfloat16": 4, "string": 2, "int16": 2}

_CHANCES = {
    "boundary_values": 0.3,
    "buffers": 0.1,
    "containers": 0.5,
    "defaults": 0.2,
    "devices": 0.3,
    "fed_parameters": 0.15,
    "random": 0.06,
    "reused_names": 0.7,
    "symbolic_dims": 0.3,
    "zero_dims": 0.08,
}
"""The share of graphs that may have a feature. One that is not listed may be in any."""

_FEW = 6
_WIDE_INTEGERS = "wide integers"
_BOUNDARIES = (*["not finite"] * 5, *[_WIDE_INTEGERS] * 7, "huge", "huge", "zeros", "extreme")


@dataclass(frozen=True)
class Swarm:
    features: frozenset[str]
    dtype: DType
    """Data has it wherever an operator allows."""
    flavour: str
    boundary: str
    """The flavour of most arrays, in a graph with boundary values."""
    wide: bool
    """Some axes have the sizes at which kernels change their path."""
    literal: bool
    """Many constants are nodes, and not initializers."""

    def __contains__(self, feature: str) -> bool:
        return feature in self.features


def draw_swarm(source: Source, constraints: Constraints, among: Sequence[DType]) -> Swarm:
    # Who asks for few features wants to see them.
    least = min(0.7, 2 / len(constraints.features)) if 0 < len(constraints.features) <= _FEW else 0
    features = frozenset(
        name
        for name in sorted(constraints.features)
        if name not in _CHANCES or source.chance(max(_CHANCES[name], least))
    )
    dtype = any_dtype(source, among)
    boundary = source.choice(_BOUNDARIES) if "boundary_values" in features else ""
    if boundary == _WIDE_INTEGERS:
        name = source.choice(["int64", "int64", "int32"])
        dtype = dtypes.BY_NAME[name] if name in constraints.options.dtypes else dtype
        boundary = "huge"
    flavour = source.choice(elements.FLAVOURS)
    return Swarm(features, dtype, flavour, boundary, source.chance(0.2), source.chance(0.15))


def ordinary(swarm: Swarm, among: Sequence[DType]) -> Swarm:
    """With the data that real models have."""
    dtype = next((x for x in (dtypes.FLOAT32, dtypes.UINT8) if x in among), swarm.dtype)
    features = swarm.features - {"boundary_values", "symbolic_dims", "zero_dims"}
    return replace(swarm, features=features, dtype=dtype, flavour="plain", boundary="")


def any_dtype(source: Source, allowed: Sequence[DType]) -> DType:
    return source.choice(_weighted(tuple(allowed), usual=False))


def usual_dtype(source: Source, allowed: Sequence[DType]) -> DType:
    """One that every backend has, if any such is allowed."""
    return source.choice(_weighted(tuple(allowed), usual=True))


@cache
def _weighted(allowed: tuple[DType, ...], usual: bool) -> list[DType]:
    names = [dtypes.name_of(dtype) for dtype in allowed]
    names = [name for name in names if usual and name in _USUAL] or names
    names.sort(key=lambda name: -_SHARES.get(name, 1))
    return [dtypes.BY_NAME[name] for name in names for _ in range(_SHARES.get(name, 1))]
