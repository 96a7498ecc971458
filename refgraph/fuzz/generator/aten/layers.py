"""Recipes for products, normalisations and operators on images."""

import math
import re
from typing import Any

from refgraph.data.elements import POSITIVE, Interval
from refgraph.fuzz.generator.aten import draw
from refgraph.fuzz.generator.aten.draw import emit, flag, require
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL

_EPSILONS = (1e-5, 1e-6, 1e-3, 0.1)


def _product(s: Context) -> None:
    rank = 3 if s.op.endswith("bmm") else 2
    a = s.data((rank,))
    b = s.operand(a.dtype, (*a.shape[:-2], a.shape[-1], s.size()))
    if not s.has("beta"):
        emit(s, a, b)
        return
    addend = s.weight(a, *s.narrowed((a.shape[0], b.shape[1])))
    factors = {name: draw.number(s, a.dtype) for name in ("beta", "alpha") if s.chance(0.3)}
    emit(s, addend, a, b, **factors)


def _linear(s: Context) -> None:
    x, width = s.data((2, 3, 1), empty=False), s.size()
    emit(s, x, s.weight(x, width, x.shape[-1]), s.optional(x, width))


def _convolution(s: Context) -> None:
    x, transposed = s.data((4, 3, 4, 5), empty=False), s.chance(0.25)
    require(dtypes.is_float(x.dtype))
    channels, *sizes = x.shape[1:]
    groups = s.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    filters = s.integer(1, 3)
    stride, dilation = ([s.choice([1, 1, 2]) for _ in sizes] for _ in range(2))
    kernel = [s.integer(1, min((n - 1) // d + 1, 3)) for n, d in zip(sizes, dilation, strict=True)]
    shape = (channels, filters) if transposed else (groups * filters, channels // groups)
    emit(
        s,
        x,
        s.weight(x, *shape, *kernel),
        s.optional(x, groups * filters),
        stride=stride,
        padding=[s.integer(0, (taps - transposed) // 2) for taps in kernel],
        dilation=dilation,
        transposed=transposed,
        output_padding=[s.integer(0, step - 1) * transposed for step in stride],
        groups=groups,
    )


def _attention(s: Context) -> None:
    query, length = s.data((4,), Interval(-4, 4), empty=False), s.size()
    batch, heads, queries, width = query.shape
    shared = s.has("enable_gqa") and s.chance(0.3)
    key, value = (s.weight(query, batch, 1 if shared else heads, length, width) for _ in range(2))
    kind = s.choice([None, query.dtype] + [BOOL] * s.has("enable_gqa"))
    mask = None if kind is None else s.operand(kind, (queries, length))
    options = {"is_causal": mask is None and flag(s), "scale": s.maybe(0.3)}
    emit(s, query, key, value, mask, **options, **({"enable_gqa": True} if shared else {}))


def _distances(s: Context) -> None:
    x = s.data((2, 3) if s.has("x2") else (2,), empty=False)
    require(x.dtype.itemsize >= 4)
    others = [s.weight(x, s.size(), x.shape[-1])] if s.has("x2") else []
    emit(s, x, *others, p=s.choice([2.0, 1.0, 3.0, math.inf, 0.0]))


def _over_last_axes(s: Context) -> None:
    x = s.data((2, 3, 1, 4), empty=False)
    shape = x.shape[-s.source.early(range(1, x.rank + 1)) :]
    factors = [s.optional(x, *shape) for _ in filter(s.has, ("weight", "bias"))]
    results = s.choice([1, 1, len(s.signature.outputs)])
    emit(s, x, *factors, results=results, normalized_shape=shape, eps=s.choice(_EPSILONS))


def _over_channels(s: Context) -> None:
    x = s.data((4, 3, 2), empty=False)
    batch, channels, *sizes = x.shape
    vectors = [s.optional(x, channels) for _ in range(2)]
    given: dict[str, Any] = {"momentum": 0.1} | ({"training": True} if s.has("training") else {})
    if s.has("group"):
        group = s.choice([n for n in range(1, channels + 1) if channels % n == 0])
        given = {"N": batch, "C": channels, "HxW": math.prod(sizes), "group": group}
    elif s.has("running_mean"):
        vectors += [s.weight(x, channels), s.weight(x, channels, interval=POSITIVE)]
    require(x.array.size > channels or not s.has("training"))
    results = s.choice([1, len(s.signature.outputs)])
    emit(s, x, *vectors, results=results, eps=s.choice(_EPSILONS), **given)


def _image(s: Context, *, batched: bool = False) -> tuple[Variable, tuple[int, ...]]:
    """With the sizes of the axes that the operator's name counts."""
    count = int(re.findall(r"(\d)d", s.op)[0])
    x = s.data((count + 2,) if batched else (count + 2, count + 1), empty=False)
    require(dtypes.is_float(x.dtype))
    return x, x.shape[-count:]


def _pool(s: Context) -> None:
    x, sizes = _image(s, batched="max_pool3d" in s.op)  # or some strides are refused
    require(x.dtype.itemsize >= 4 or "avg_pool3d" not in s.op)
    kernel = [s.integer(1, min(size, 3)) for size in sizes]
    own = {
        "kernel_size": kernel,
        "stride": s.maybe([s.integer(1, 2) for _ in sizes]),
        "padding": s.maybe([s.integer(0, taps // 2) for taps in kernel]),
        "dilation": [1 + (2 * k - 1 <= n and flag(s)) for k, n in zip(kernel, sizes, strict=True)],
        "ceil_mode": flag(s),
        "count_include_pad": flag(s),
        "divisor_override": s.choice([None, None, 3]),
    }
    results = s.integer(1, len(s.signature.outputs))
    emit(s, x, results=results, **{name: own[name] for name in filter(s.has, own)})


def _adaptive_pool(s: Context) -> None:
    x, sizes = _image(s)
    require(x.dtype.itemsize >= 4 or len(sizes) < 3)  # that kernel adds up in 16 bits
    emit(s, x, output_size=[s.integer(1, size + 1) for size in sizes])


def _col2im(s: Context) -> None:
    kernel, blocks = ([s.integer(1, 3) for _ in range(2)] for _ in range(2))
    step = s.integer(1, 2)
    x = s.shaped(s.integer(1, 2), s.integer(1, 2) * math.prod(kernel), math.prod(blocks))
    require(dtypes.is_float(x.dtype))
    image = [(count - 1) * step + taps for count, taps in zip(blocks, kernel, strict=True)]
    window = {"dilation": [1, 1], "padding": [0, 0], "stride": [step, step]}
    emit(s, x, output_size=image, kernel_size=kernel, **window)


def _upsample(s: Context) -> None:
    x, sizes = _image(s, batched=True)
    given: dict[str, Any] = {"align_corners": flag(s)} if s.has("align_corners") else {}
    if flag(s):
        given["output_size"] = [s.integer(1, 2 * size + 1) for size in sizes]
    else:
        given["scale_factors"] = [s.choice([2.0, 1.5, 3.0] + [0.5] * (n > 1)) for n in sizes]
    emit(s, x, **given)


def _grid_sampler(s: Context) -> None:
    x, _ = _image(s, batched=True)
    require(x.dtype.itemsize >= 4)  # the kernel computes coordinates in 16 bits
    grid = s.weight(x, x.shape[0], s.size(), s.integer(1, 3), 2, interval=Interval(-1.5, 1.5))
    modes = {"interpolation_mode": s.integer(0, 2), "padding_mode": s.integer(0, 2)}
    emit(s, x, grid, align_corners=flag(s), **modes)


_BATCH_NORMS = (".no_stats", "_no_training", "_functional")
_RESIZES = "nearest1d nearest2d nearest3d linear1d bilinear2d trilinear3d bicubic2d"

RECIPES: dict[str, Recipe] = {
    **each("mm bmm addmm", _product),
    "linear": _linear,
    "convolution": _convolution,
    **each("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", _attention),
    **each("_cdist_forward _pdist_forward", _distances),
    **each("native_layer_norm rms_norm", _over_last_axes),
    "native_group_norm": _over_channels,
    **{f"_native_batch_norm_legit{kind}": _over_channels for kind in _BATCH_NORMS},
    **each("max_pool2d_with_indices max_pool3d_with_indices", _pool),
    **each("avg_pool1d avg_pool2d avg_pool3d", _pool),
    **each("adaptive_avg_pool1d _adaptive_avg_pool2d _adaptive_avg_pool3d", _adaptive_pool),
    "col2im": _col2im,
    **{f"upsample_{kind}.vec": _upsample for kind in _RESIZES.split()},
    "grid_sampler_2d": _grid_sampler,
}
