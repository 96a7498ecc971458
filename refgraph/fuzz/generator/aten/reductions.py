"""Recipes for operators that work along axes."""

import math
from typing import Any

from refgraph.data.elements import ANY, Interval
from refgraph.fuzz.generator.aten import draw
from refgraph.fuzz.generator.aten.draw import emit, flag
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes
from refgraph.semantics import typesets

_WITH_AXES = (2, 3, 1, 2, 4, 3)
_MAY_BE_EMPTY = ("sum", "prod", "cum", "any", "mean")


def _axes(s: Context, x: Variable) -> dict[str, Any]:
    attribute = s.signature.attributes.get("dim")
    if attribute is None:
        return {}
    dim = s.axes(x.rank) if attribute.kind == "ints" else s.axis(x.rank)
    given = {"dim": dim if attribute.required or s.chance(0.85) else None}
    return given | ({"keepdim": flag(s)} if s.has("keepdim") else {})


def _reduction(s: Context) -> None:
    interval = Interval(-2, 2) if "prod" in s.op else ANY
    x = s.data(_WITH_AXES, interval, empty=draw.name(s).startswith(_MAY_BE_EMPTY))
    given = _axes(s, x)
    if s.has("dtype") and "mean" in s.op and not dtypes.is_float(x.dtype):
        given["dtype"] = draw.dtype(s, typesets.FLOATS)
    elif s.has("dtype") and s.chance(0.15):
        given["dtype"] = draw.dtype(s, typesets.FLOATS | (typesets.INDEX & {*s.result_dtypes()}))
    if s.has("correction"):
        given["correction"] = s.choice([0, None, 1, 0.5])
    for name in filter(s.has, ("unbiased", "descending")):
        given[name] = flag(s)
    if s.has("half_to_float"):
        given["half_to_float"] = False
    emit(s, x, results=len(s.signature.outputs), **given)


def _vector_norm(s: Context) -> None:
    x = s.data(_WITH_AXES, empty=False)
    emit(s, x, ord=s.choice([2, 1, 2.0, 3, math.inf, 0]), **_axes(s, x))


def _with_ties(s: Context) -> None:
    x = s.tied(_WITH_AXES, empty=False)
    order = {"stable": True, "descending": flag(s)} if s.has("stable") else {}
    emit(s, x, results=len(s.signature.outputs), **_axes(s, x), **order)


def _topk(s: Context) -> None:
    x = s.data(_WITH_AXES, empty=False)
    axis = s.axis(x.rank)
    emit(s, x, results=s.integer(1, 2), k=s.integer(1, x.shape[axis]), dim=axis, largest=flag(s))


def _fourier(s: Context) -> None:
    x = s.data((1, 2, 3), empty=False)
    draw.require(x.dtype.itemsize >= 4)
    axes = [axis % x.rank for axis in s.axes(x.rank)]
    length = 2 * x.shape[axes[-1]] - 1
    own = {"onesided": flag(s), "forward": flag(s), "last_dim_size": length}
    emit(s, x, dim=axes, normalization=s.integer(0, 2), **{k: own[k] for k in filter(s.has, own)})


def _view_as_complex(s: Context) -> None:
    x = s.shaped(*s.shape((1, 2)), 2)
    draw.require(x.dtype.itemsize >= 4)
    emit(s, x)


RECIPES: dict[str, Recipe] = {
    **each("sum.dim_IntList mean mean.dim amax amin any any.dim any.dims", _reduction),
    **each("prod prod.dim_int cumsum cumprod var.dim var.correction", _reduction),
    **each("var_mean.correction _softmax _log_softmax sort max min", _reduction),
    **each("argmax argmin max.dim min.dim sort.stable", _with_ties),
    "linalg_vector_norm": _vector_norm,
    "topk": _topk,
    **each("_fft_r2c _fft_c2c _fft_c2r", _fourier),
    "view_as_complex": _view_as_complex,
    "view_as_real": lambda s: emit(s, s.data()),
}
