"""A generated kernel, and the pieces of CUDA C++ that all generators write.

Sizes and strides are literals, so the compiler turns each division into a multiplication. Addresses
are arguments, so the layers of a model share their kernels.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.plan import Sizes
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType

BLOCK = 256
"""Threads in a block, unless a kernel needs another number."""

PACK_BYTES = 16
"""The most that one instruction moves. Every storage is aligned to it."""

TYPES = {
    dtypes.BOOL: "bool",
    dtypes.INT8: "signed char",
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "long long",
    dtypes.UINT8: "unsigned char",
    dtypes.UINT16: "unsigned short",
    dtypes.UINT32: "unsigned",
    dtypes.UINT64: "unsigned long long",
    FLOAT16: "Half",
    BFLOAT16: "BFloat",
    FLOAT32: "float",
    dtypes.FLOAT64: "double",
}

_NARROW_INDEX = 2**30
"""Below it, an index fits 32 bits with room for a block's overhang and for padding."""


class Kernel(NamedTuple):
    name: str
    """Kernels with the same name have the same source."""
    source: str
    blocks: int
    threads: int
    views: tuple[Strided, ...]
    """Its arguments, after the flag by which it gives up."""


def kernel(
    kind: str,
    lines: Iterable[str],
    reads: Sequence[Strided],
    writes: Sequence[Strided],
    total: int,
    threads: int = BLOCK,
) -> Kernel:
    """`total` threads run `lines`, which see the pointers `in0`... and `out0`... Setting `spilled`
    gives up. An `Index` counts, and an `Offset` may be negative."""
    views = (*reads, *writes)
    reach = max(total, *(max(x.size, x.storage.size // x.dtype.itemsize) for x in views))
    offset = "int" if reach < _NARROW_INDEX else "long long"
    parameters = [
        "int* trouble",
        *(f"const {TYPES[x.dtype]}* __restrict__ in{i}" for i, x in enumerate(reads)),
        *(f"{TYPES[x.dtype]}* __restrict__ out{i}" for i, x in enumerate(writes)),
    ]
    body = [
        f"typedef unsigned {offset} Index;",
        f"typedef {offset} Offset;",
        "bool spilled = false;",
        *lines,
        "if (spilled) *trouble = 1;",
    ]
    text = "\n".join(block(f"({', '.join(parameters)})", body))
    name = f"{kind}_{hashlib.sha256(f'{threads}{text}'.encode()).hexdigest()[:20]}"
    source = f'extern "C" __global__ void __launch_bounds__({threads})\n{name}{text}\n'
    return Kernel(name, source, -(-total // threads), threads, views)


def program(kernels: Iterable[Kernel]) -> str:
    """All that the compiler is given."""
    return "\n".join([_prelude(), *dict.fromkeys(one.source for one in kernels)])


@cache
def _prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def each(size: int, count: int = 1) -> list[str]:
    """Gives a thread the `count` positions from `at` on, of `size` in all."""
    return [
        f"Index at = ((Index)blockIdx.x * {BLOCK} + threadIdx.x) * {count};",
        f"if (at >= {size}) return;",
    ]


def coordinates(position: str, shape: Sequence[int]) -> list[str]:
    """Those of a row-major position."""
    found = []
    for axis, size in enumerate(shape):
        inner = math.prod(shape[axis + 1 :])
        text = f"{position} / {inner}" if inner > 1 else position
        found.append("0" if size == 1 else f"({text} % {size})" if axis else f"({text})")
    return found


def offset_at(x: Strided, where: Sequence[str]) -> str:
    """Of the element with these coordinates. Unsigned arithmetic wraps into a negative one."""
    pairs = [(one, step) for one, step in zip(where, x.strides, strict=True) if step and one != "0"]
    return f"(Offset)({' + '.join(f'{one} * {step}' for one, step in pairs) or 0})"


def offset_of(x: Strided, position: str) -> str:
    """Of the element at a row-major position."""
    runs = x.runs()
    merged = x.with_axes([size for size, _ in runs], [stride for _, stride in runs])
    return offset_at(merged, coordinates(position, merged.shape))


def pack_size(views: Iterable[Strided], length: int) -> int:
    """How many of `length` neighbouring elements a thread takes."""
    return math.gcd(length, 8, PACK_BYTES // max(x.dtype.itemsize for x in views))


def is_aligned(x: Strided, count: int) -> bool:
    """Whether each of its elements lies at a multiple of `count`."""
    return all(number % count == 0 for number in (x.offset, *(step for _, step in x.runs())))


def raw(x: Strided) -> Strided:
    """For a kernel that only moves bits, of any dtype."""
    return replace(x, dtype=np.dtype(f"u{x.dtype.itemsize}"))


def split(x: Strided, axis: int) -> tuple[Strided, Strided]:
    """The axes before `axis`, and the rest."""
    axes = range(len(x.shape))
    return x.transposed(axes[:axis]), x.transposed(axes[axis:])


def lane(dtype: DType) -> DType:
    """The type in which a register holds it."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def rounded(value: str, dtype: DType) -> str:
    """A register's value, rounded to `dtype`."""
    return value if lane(dtype) == dtype else f"widened(narrowed<{TYPES[dtype]}>({value}))"


def stored(value: str, dtype: DType, inner: bool = False) -> str:
    """A register's value as memory holds it. That of a composite's inner step has to fit."""
    if inner and lane(dtype) != dtype:
        value = f"checked(spilled, {rounded(value, dtype)}, {value})"
    return f"narrowed<{TYPES[dtype]}>({value})"


def literal(number: float, dtype: DType) -> str:
    dtype = lane(dtype)
    if not dtypes.is_float(dtype):
        return f"(({TYPES[dtype]}){int(number) % 2**64}ull)"
    if not math.isfinite(number):
        text = "INFINITE" if number > 0 else "-INFINITE" if number < 0 else "NOT_A_NUMBER"
        return f"(({TYPES[dtype]}){text})"
    if abs(number) > dtypes.bounds(dtype)[1]:
        raise GaveUp
    digits = np.format_float_scientific(dtype.type(number), trim="0")
    return f"({digits}{'f' if dtype == FLOAT32 else ''})"


def columns_last(columns: Sizes, rank: int) -> Sizes:
    """An order of axes. `columns` are counted from the end."""
    last = [rank + axis for axis in columns]
    return (*(axis for axis in range(rank) if axis not in last), *last)
