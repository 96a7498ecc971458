"""Why a stretch has the error that it has, in words."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refgraph.compare import metrics
from refgraph.compare.metrics import is_float, peak, wide
from refgraph.compare.mixed import Mixed, Stretch
from refgraph.compare.models import Values
from refgraph.compare.pairing import Pair
from refgraph.compare.report import Reason, amount, percent
from refgraph.errors import RunError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor
from refgraph.semantics.link import Step

_OUTLIER = 4
"""How many times larger than 99% of the elements one must be. For normal values it is under 2."""

_MINOR = 0.25
"""A reason whose error is under this share of the largest is not given."""

_VERBS = {"clamped": "is clamped", "flushed": "is flushed", "overflow": "overflows"}


class _Found(NamedTuple):
    error: float
    kind: str
    text: str


def reasons(model: Mixed, stretch: Stretch) -> tuple[Reason, ...]:
    """The likeliest first, by the error of the tensor that each concerns."""
    found = [
        _Found(math.inf, kind, f"the constant {name!r} {_VERBS[kind]} from {old:.3g} to {new:.3g}")
        for name, kind, old, new in altered_constants(model, stretch)
    ]
    for pair in _worst_turn(model, stretch):
        try:
            held = model.in_b(pair, model.values)
        except RunError as error:
            return (Reason("other", f"B's nodes fail on A's values: {error}"),)
        found += [*_activations(model, pair, held), *_weights(model, stretch, pair, held)]
        found += _floats(model, stretch, pair, held)
    found = [one for one in found if one.kind == "overflow"] or found
    found.sort(key=lambda one: -one.error)
    largest = max((one.error for one in found if math.isfinite(one.error)), default=0)
    given = [Reason(kind, text) for error, kind, text in found if error > _MINOR * largest]
    ours = sorted({step.node.op for step in stretch.steps} - {"Identity"})
    theirs = sorted({step.node.op for x in stretch.pairs for step in x.steps} - {"Identity"})
    if ours == theirs:
        other = "it has other attributes or constants in B"
    else:
        other = f"B has {', '.join(theirs) or 'nothing'} in place of {', '.join(ours)}"
    return tuple(dict.fromkeys(given)) or (Reason("other", other),)


def _worst_turn(model: Mixed, stretch: Stretch) -> list[Pair]:
    """A loop's turns would each give the same reasons with other figures."""
    if len(stretch.pairs) <= 2:
        return stretch.pairs
    return [max(stretch.pairs, key=lambda pair: model.local[pair.a])]


def altered_constants(model: Mixed, stretch: Stretch) -> Iterator[tuple[str, str, float, float]]:
    """Each float constant of which B's type cannot hold an element: its name, the kind of
    reason, and the element in A and in B."""
    for name, x, y in _constant_pairs(model, stretch):
        dtype = model.b.rounding(y.dtype)
        if not is_float(y) or dtypes.TABLE[dtype].bits >= dtypes.TABLE[x.dtype].bits:
            continue
        a, b = wide(x).ravel(), wide(y).ravel()
        off = np.isfinite(a) & ~(np.abs(b - a) <= 0.1 * np.abs(a))
        if (large := off & (np.abs(a) > 1)).any():
            at = int(np.where(large, np.abs(a), 0).argmax())
            yield name, "clamped" if np.isfinite(b[at]) else "overflow", a[at], b[at]
        # Beside ordinary weights, tiny ones do not matter.
        elif metrics.norm(a[off]) > 0.01 * metrics.norm(a[np.isfinite(a)]):
            at = int(np.where(off, np.abs(a), 0).argmax())
            yield name, "clamped" if b[at] else "flushed", a[at], b[at]


def _constant_pairs(model: Mixed, stretch: Stretch) -> Iterator[tuple[str, Tensor, Tensor]]:
    """A's float constants, each with the likeliest of those that B's nodes read."""
    read = (name for pair in stretch.pairs for step in pair.steps for name in step.reads)
    theirs = {name: x for name in read if isinstance(x := model.constants.get(name), Tensor)}
    for name, x in model.weights(stretch.steps).items():
        shapes = x.array.shape, x.array.shape[::-1]
        fitting = {key: _oriented(y, x) for key, y in theirs.items() if y.array.shape in shapes}
        if name in fitting:
            yield name, x, fitting[name]
        elif x.array.size > 1 or _has_same_operators(stretch):  # or it might be any scale
            errors = {y: _weight_error(x, y) for y in fitting.values() if is_float(y) or y.rank}
            if errors:
                yield name, x, min(errors, key=errors.__getitem__)


def _has_same_operators(stretch: Stretch) -> bool:
    ops = {step.node.op for step in stretch.steps} | {"Cast", "Identity"}
    return all(step.node.op in ops for pair in stretch.pairs for step in pair.steps)


def _oriented(y: Tensor, like: Tensor) -> Tensor:
    return y if y.shape == like.shape else Tensor.of(y.array.T)


def _weight_error(x: Tensor, y: Tensor) -> float:
    """For codes, what is left after the best scale and zero point for a tensor or a channel."""
    a, b = wide(x), wide(y)
    if is_float(y):
        return metrics.relative(a, b)

    def residual(b: Array, axes: tuple[int, ...]) -> float:
        u, v = a - a.mean(axes, keepdims=True), b - b.mean(axes, keepdims=True)
        scale = (u * v).sum(axes, keepdims=True) / np.maximum((v * v).sum(axes, keepdims=True), 1)
        return metrics.norm(u - scale * v) / (metrics.norm(a) or 1)

    every = tuple(range(a.ndim))
    spans = [every, every[1:], every[:-1]] if a.ndim > 1 else [every]
    spans = [axes for axes in spans if axes == every or math.prod(a.shape[i] for i in axes) > 4]
    layouts = [b, b.T] if b.ndim == 2 and b.shape[0] == b.shape[1] else [b]
    return min(residual(one, axes) for one in layouts for axes in spans)


def _weights(model: Mixed, stretch: Stretch, pair: Pair, held: Values) -> Iterator[_Found]:
    for step in pair.steps:
        if "block_size" in step.attributes and "bits" in step.attributes:
            bits, size = step.attributes["bits"], step.attributes["block_size"]
            text = f"its weights are rounded to {bits} bits, in blocks of {size}"
            yield _Found(stretch.local, "weights", text)
    for name, x, y in _constant_pairs(model, stretch):
        if not x.array.size or not 0 < (error := _weight_error(x, y)) < math.inf:
            continue
        maker = next((model.b.makers.get(key) for key in held if held[key] is y), None)
        codes = y if not is_float(y) else _codes_of(maker, model)
        if codes is None:
            dtype = model.b.rounding(y.dtype)
            rounded = dtype != x.dtype and error <= dtypes.unit_roundoff(dtype)
            how = f"is rounded to {dtypes.name_of(dtype)}" if rounded else "has other values"
            yield _Found(error, "weights", f"the constant {name!r} {how}, off by {percent(error)}")
            continue
        if dtypes.TABLE[codes.dtype].bits > 16 and error < 1e-3:
            continue
        count = int(np.ptp(wide(codes))) + 1
        levels = dtypes.name_of(codes.dtype) if is_float(codes) else f"{count} levels"
        text = f"the weight {name!r} is rounded to {levels}, off by {percent(error)}"
        outlier = _outlier(wide(x), f"the weight {name!r}")
        # With a scale for each channel, the other channels keep their levels.
        if outlier and _outlier(wide(codes) - np.median(wide(codes)), ""):
            yield _Found(error, "outlier", outlier)
        else:
            yield _Found(error, "weights", text)


def _codes_of(maker: Step | None, model: Mixed) -> Tensor | None:
    if not maker or maker.node.op != "DequantizeLinear":
        return None
    codes = model.constants[maker.reads[0]]
    return codes if isinstance(codes, Tensor) else None


def _activations(model: Mixed, pair: Pair, held: Values) -> Iterator[_Found]:
    """The values that are quantised on the way: the result, if it is a code, and any before it."""
    ours = model.values[pair.a]
    if pair.storage and pair.storage.scale and isinstance(ours, Tensor):
        yield from _grid("its result", wide(ours), *pair.storage.bounds, pair.storage.scale)
    for step in pair.steps:
        made, x = step.node.outputs, held.get(step.reads[0]) if step.reads else None
        if step.node.op == "DynamicQuantizeLinear":
            scale, zero = held.get(made[1]), held.get(made[2])
        elif step.node.op == "QuantizeLinear" and made[0] != pair.b:
            scale, zero = held[step.reads[1]], held.get((*step.node.inputs, "")[2])
        else:
            continue
        codes = held[made[0]]
        if not isinstance(x, Tensor) or not isinstance(codes, Tensor):
            continue
        what = "its result" if pair.a in model.a.outputs else "its input"
        if isinstance(scale, Tensor) and scale.array.size == 1 and not is_float(codes):
            size, offset = wide(scale).item(), wide(zero).item() if isinstance(zero, Tensor) else 0
            low, high = ((end - offset) * size for end in dtypes.bounds(codes.dtype))
            yield from _grid(what, wide(x), low, high, size)
        else:
            text = f"{what} is quantised to {dtypes.name_of(codes.dtype)}"
            yield _Found(model.local[pair.a], "rounding", text)


def _grid(what: str, x: Array, low: float, high: float, step: float) -> Iterator[_Found]:
    if not (x := x[np.isfinite(x)]).size or not step > 0:
        return
    size, inside = metrics.norm(x) or 1, np.clip(x, low, high)
    if (outside := np.abs(x - inside) > step).any():
        worst = x[np.abs(x - inside).argmax()]
        text = (
            f"{percent(float(outside.mean()))} of {what} is clipped to [{low:.3g}, {high:.3g}];"
            f" it reaches {worst:.3g}"
        )
        yield _Found(metrics.norm(x - inside) / size, "clipping", text)
    error = metrics.norm(np.rint(inside / step) * step - inside) / size
    if (reach := max(-low, high)) > _OUTLIER * peak(x) > 0:
        text = f"the range of {what} goes to {reach:.3g}, but it reaches only {peak(x):.3g}"
        yield _Found(error, "range", text)
    elif outlier := _outlier(inside, what):
        yield _Found(error, "outlier", outlier)
    else:
        text = f"{what} is rounded to steps of {step:.3g}, off by {percent(error)}"
        yield _Found(error, "rounding", text)


def _outlier(x: Array, what: str) -> str | None:
    sizes = np.abs(x[np.isfinite(x) & (x != 0)])
    if not sizes.size:
        return None
    # In a small tensor, one element is more than 1%.
    usual = float(np.quantile(sizes, 0.99, method="lower"))
    if sizes.max() <= _OUTLIER * usual:
        return None
    return f"an outlier of {sizes.max():.3g} sets the scale of {what}; 99% is within {usual:.3g}"


def _floats(model: Mixed, stretch: Stretch, pair: Pair, held: Values) -> Iterator[_Found]:
    """What a narrow float type does to the result."""
    made = (held[name] for step in pair.steps for name in step.node.outputs if name)
    types = {model.b.rounding(x.dtype) for x in made if isinstance(x, Tensor) and is_float(x)}
    types |= {x.storage.rounding for x in pair.sources if x.storage and not x.storage.is_code}
    ours, theirs = model.values[pair.a], pair.decode(held[pair.b], model.values[pair.a])
    is_double = isinstance(ours, Tensor) and ours.dtype == dtypes.FLOAT64
    narrow = [dtype for dtype in types if dtype.itemsize < (8 if is_double else 4)]
    if not narrow or not isinstance(ours, Tensor) or not isinstance(theirs, Tensor):
        return
    dtype: DType = max(narrow, key=dtypes.unit_roundoff)
    name, top, local = dtypes.name_of(dtype), dtypes.bounds(dtype)[1], model.local[pair.a]
    for source in pair.sources:
        x = model.values[source.a]
        if isinstance(x, Tensor) and is_float(x) and peak(x.array) > top:
            if clamp := source.storage and source.storage.clamp:
                text = f"its input {source.a!r} is clamped from {peak(x.array):.3g} to {clamp:g}"
                yield _Found(local, "clamped", text)
            elif any(_has_infinity(held[key]) for key in held):
                text = f"its input {source.a!r} reaches {amount(peak(x.array))}, past {name}"
                yield _Found(math.inf, "overflow", text)
                return
    if not local or ours.shape != theirs.shape:
        return
    if not is_float(ours):
        yield _Found(local, "rounding", f"its inputs are rounded to {name}, which changes it")
        return
    a, b = wide(ours), wide(theirs)
    tiny = (a != 0) & (np.abs(a) < dtypes.smallest_normal(dtype))
    if (lost := np.isfinite(a) & ~np.isfinite(b)).any() and peak(a[lost]) > top / 2:
        yield _Found(
            math.inf, "overflow", f"its result reaches {amount(peak(a))}, too much for {name}"
        )
    elif lost.any():
        yield _Found(math.inf, "other", f"in {name} it gives an infinity or NaN")
    elif tiny.mean() > 0.1 and metrics.relative(a[tiny], b[tiny]) > 8 * dtypes.unit_roundoff(dtype):
        text = f"{percent(float(tiny.mean()))} of its result is too small for {name}"
        yield _Found(math.inf, "underflow", text)
    elif local > 8 * dtypes.unit_roundoff(dtype) and _is_only_rounded(model, stretch):
        times = local / dtypes.unit_roundoff(dtype)
        text = f"it amplifies the rounding of its inputs to {name}, {times:,.0f} times"
        yield _Found(local, "cancellation", text)
    else:
        error = min(local, dtypes.unit_roundoff(dtype))
        yield _Found(error, "rounding", f"it is rounded to {name}")


def _has_infinity(x: object) -> bool:
    return isinstance(x, Tensor) and is_float(x) and bool(np.isinf(x.array).any())


def _is_only_rounded(model: Mixed, stretch: Stretch) -> bool:
    """Whether B has the same nodes, and constants that differ only by their rounding."""
    return _has_same_operators(stretch) and all(
        is_float(y) and _weight_error(x, y) <= dtypes.unit_roundoff(model.b.rounding(y.dtype))
        for _, x, y in _constant_pairs(model, stretch)
    )
