"""A generated kernel, and the pieces of CUDA C++ that all generators write.

Addresses, sizes, strides and scalars are arguments, and a kernel sees for itself what is aligned.
So its source depends on operators, dtypes and attributes alone, and a new shape compiles nothing.
"""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.plan import Sizes
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT64, DType
from refgraph.ir.sizes import computed

BLOCK, WARP = 256, 32
"""Threads, as in `prelude.cuh`."""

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

MOST_NUMBERS = 300
"""A kernel's arguments have to fit 4 KB. Any further number is written into its source."""

_RUNS = 3
"""An offset has at least so many terms, so that the source stays the same when axes merge."""

_TEAMS = (1, 2, 4, 8, 16, 128, 256, 512)
"""A row's team doubles when the row has more packs than one of these."""

Word: TypeAlias = Strided | int
"""An argument of 64 bits. A view stands for the address of its first element."""


class Kernel(NamedTuple):
    name: str
    """Kernels with the same name have the same source."""
    source: str
    blocks: int
    words: tuple[Word, ...]
    """Its arguments, after the flag by which it gives up."""


class Parameters:
    """Those of the kernel that is being written. Its methods give C++ that uses them."""

    def __init__(self) -> None:
        self._pointers: dict[str, Strided] = {}
        self._numbers: list[int] = []

    def reads(self, x: Strided) -> str:
        return self._pointer(f"const {TYPES[x.dtype]}* __restrict__ in", x)

    def writes(self, x: Strided) -> str:
        return self._pointer(f"{TYPES[x.dtype]}* __restrict__ out", x)

    def number(self, number: int) -> str:
        if len(self._numbers) == MOST_NUMBERS:
            return f"((Index){int(number) % 2**64}ull)"
        self._numbers.append(number)
        return f"n{len(self._numbers) - 1}"

    def scalar(self, number: float, dtype: DType) -> str:
        """A value in the register of `dtype`."""
        dtype = lane(dtype)
        if not dtypes.is_float(dtype):
            number = cast(int, number - 2**64 if dtype == UINT64 and number >= 2**63 else number)
            return f"(({TYPES[dtype]}){self.number(number)})"
        bits = self.number(_in_range(number, dtype).view(f"i{dtype.itemsize}").item())
        return f"__uint_as_float({bits})" if dtype == FLOAT32 else f"__longlong_as_double({bits})"

    def offset_of(self, x: Strided, position: str) -> str:
        """Of the element at a row-major position."""
        runs = x.runs()
        runs = [(1, 0)] * (_RUNS - len(runs)) + runs
        numbers = [*(number for run in runs[:0:-1] for number in run), runs[0][1]]
        return f"offset({position}, {', '.join(map(self.number, numbers))})"

    def offset_at(self, x: Strided, where: Sequence[str]) -> str:
        """Of the element with these coordinates."""
        pairs = zip(where, x.strides, strict=True)
        return " + ".join(f"{one} * {self.number(step)}" for one, step in pairs) or "0"

    def element(self, x: Strided, *where: str) -> str:
        """The one with these coordinates, in a register."""
        return f"widened({self.reads(x)}[{self.offset_at(x, where)}])"

    def unravel(self, position: str, names: Sequence[str], shape: Sequence[int]) -> list[str]:
        """Declares the coordinates of a row-major position."""
        (first, _), *rest = zip(names, shape, strict=True)
        taken = [f"const Index {name} = take({first}, {self.number(n)});" for name, n in rest[::-1]]
        return [f"Index {first} = {position};", *taken]

    def each(self, names: Sequence[str], shape: Sequence[int]) -> list[str]:
        """Gives a thread the position `at` in a shape, and its coordinates."""
        return [
            "const Index at = thread_number();",
            f"if (at >= {self.number(math.prod(shape))}) return;",
            *self.unravel("at", names, shape),
        ]

    def each_row(self, rows: int, team: int) -> list[str]:
        """Makes a thread a `member` of the `team` of a `row`. All threads have to reach each
        barrier, so those past the end do the last row again."""
        return [
            f"const int team = {self.number(team)}, member = threadIdx.x % team;",
            "const Index given = (Index)blockIdx.x * (BLOCK / team) + threadIdx.x / team;",
            f"const Index row = least(given, {self.number(rows - 1)});",
        ]

    def kernel(self, kind: str, lines: Iterable[str], threads: int) -> Kernel:
        """At least so many threads run `lines`. Setting `spilled` gives up."""
        numbers = (f"Index n{i}" for i in range(len(self._numbers)))
        head = f"({', '.join(['int* trouble', *self._pointers, *numbers])})"
        text = "\n".join(
            block(head, ["bool spilled = false;", *lines, "if (spilled) *trouble = 1;"])
        )
        name = f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
        source = f'extern "C" __global__ void __launch_bounds__(BLOCK)\n{name}{text}\n'
        words: tuple[Word, ...] = (*self._pointers.values(), *self._numbers)
        return Kernel(name, source, pieces(threads, BLOCK), words)

    def _pointer(self, declaration: str, x: Strided) -> str:
        declaration += str(len(self._pointers))
        self._pointers[declaration] = x
        return declaration.rpartition(" ")[2]


def program(kernels: Iterable[Kernel]) -> str:
    """All that the compiler is given."""
    return "\n".join([_prelude(), *dict.fromkeys(one.source for one in kernels)])


@cache
def _prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def named(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(count)]


def pieces(length: int, size: int) -> int:
    """How many of this size cover the length."""
    return (length + (size - 1)) // size


def pack_size(views: Iterable[Strided]) -> int:
    """How many elements a thread takes at once."""
    return min(8, PACK_BYTES // max(x.dtype.itemsize for x in views))


def team_for(packs: int) -> int:
    """How many threads share a row."""
    return computed(_team, packs)


def _team(packs: int) -> int:
    return 1 << bisect_left(_TEAMS, packs)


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
    digits = np.format_float_scientific(_in_range(number, dtype), trim="0")
    return f"({digits}{'f' if dtype == FLOAT32 else ''})"


def _in_range(number: float, dtype: DType) -> Any:
    """An expansion's literal is not yet rounded, and its type may not have the range."""
    if dtypes.bounds(dtype)[1] < abs(number) < math.inf:
        raise GaveUp
    return dtype.type(number)


def columns_last(columns: Sizes, rank: int) -> Sizes:
    """An order of axes. `columns` are counted from the end."""
    last = [rank + axis for axis in columns]
    return (*(axis for axis in range(rank) if axis not in last), *last)
