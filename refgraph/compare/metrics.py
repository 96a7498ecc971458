"""How far a value of B is from the value of A."""

import math
from collections.abc import Sequence

import numpy as np

from refgraph.compare.report import OutputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.results import tensors_in


def is_float(x: Value | None) -> bool:
    return isinstance(x, Tensor) and dtypes.is_float(x.dtype)


def wide(x: Tensor) -> Array:
    return x.array.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def norm(x: Array) -> float:
    """The 2-norm, also of elements whose squares would leave float64's range."""
    found = float(np.linalg.norm(x.ravel()))
    if 1e-140 < found < 1e140 or not 0 < (top := peak(x)) < math.inf:
        return found
    return top * float(np.linalg.norm(x.ravel() / top))


def peak(x: Array) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(x)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def relative(a: Array, b: Array) -> float:
    """|b - a| / |a| in the 2-norm, over the elements that are finite in `a`."""
    if not (finite := np.isfinite(a)).all():
        a, b = a[finite], b[finite]
    difference, size = norm(b - a), norm(a)
    if not difference:
        return 0.0
    return difference / size if size and math.isfinite(difference) else math.inf


def error(a: Value | None, b: Value | None) -> float:
    """The relative error of floats. Of integers, booleans and strings, the share that differs."""
    if a is b:
        return 0.0
    if (both := _elements(a, b)) is None:
        return math.inf
    if _is_measured(both[0]):
        return relative(*both)
    return float(np.mean(both[0] != both[1])) if both[0].size else 0.0


def output_error(name: str, a: Value, b: Value, has_classes: bool) -> OutputError:
    found = error(a, b)
    if (both := _elements(a, b)) is None:
        return OutputError(name, found, "shape")
    if not _is_measured(both[0]):
        return OutputError(name, found, "share")
    finite = np.isfinite(both[0])
    x, y = both[0][finite], both[1][finite]
    broken = int(np.count_nonzero(~np.isfinite(y)))
    sizes = norm(x), norm(y)
    cosine = None
    if all(sizes) and not broken:
        cosine = min(float(np.vdot(x / sizes[0], y / sizes[1]).real), 1.0) if found else 1.0
    largest = math.inf if broken else peak(y - x)
    rows, agreeing = _top_classes(a, b) if has_classes else (0, 0)
    ignored = finite.size - x.size
    return OutputError(name, found, "norm", cosine, largest, rows, agreeing, broken, ignored)


def is_all_lost(outputs: Sequence[Value]) -> bool:
    """Whether there are elements, and every one is infinite or NaN."""
    arrays = [x.array for value in outputs for x in tensors_in(value) if x.array.size]
    return bool(arrays) and all(_is_measured(x) and not np.isfinite(x).any() for x in arrays)


def _top_classes(a: Value, b: Value) -> tuple[int, int]:
    """How many rows along the last axis there are, and how many have their largest element in the
    same place. Ranks above 3 are images, whose last axis holds no classes."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or not is_float(a):
        return 0, 0
    x, y = wide(a), wide(b)
    if not 1 <= x.ndim <= 3 or x.shape[-1] < 2 or not x.size:
        return 0, 0
    usable = ~np.isnan(x).any(-1)
    same = (x.argmax(-1) == y.argmax(-1)) & ~np.isnan(y).any(-1) & usable
    return int(np.count_nonzero(usable)), int(np.count_nonzero(same))


def _is_measured(x: Array) -> bool:
    return dtypes.is_float(x.dtype) or x.dtype.kind == "c"


def _elements(a: Value | None, b: Value | None) -> tuple[Array, Array] | None:
    """All the elements of each, in one array; None if the shapes differ."""
    xs, ys = tensors_in(a), tensors_in(b)
    if [x.array.shape for x in xs] != [y.array.shape for y in ys]:
        return None

    def joined(items: list[Tensor]) -> Array:
        flat = [wide(x).ravel() for x in items if _is_measured(x.array)]
        flat = flat or [x.array.ravel() for x in items]
        return flat[0] if len(flat) == 1 else np.concatenate(flat or [np.zeros(0)])

    return joined(xs), joined(ys)
