"""Every op against NumPy, with static and with symbolic dims, on the reference and onnxruntime."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from scipy import ndimage, signal, special

from refgraph.dtype import DType
from refgraph.graph import ops
from refgraph.graph.type import ConvInputLayout, FilterLayout
from tests.graph.support import (
    CPU,
    assert_close,
    build,
    evaluate,
    execute,
    floats,
    on_onnxruntime,
    portable,
    type_of,
)

f32 = np.float32
X, Y, V, W = floats(3, 4), floats(3, 4, seed=1), floats(4), floats(4, seed=1)
CUBE = floats(2, 3, 4)
POSITIVE, SMALL = np.abs(X) + f32(0.1), np.tanh(X) * f32(0.9)
A, B = np.array([7, -7, 7, -7, 0, 6], np.int32), np.array([2, 2, -2, -2, 5, -3], np.int32)
P, Q = np.array([True, True, False, False]), np.array([True, False, True, False])
HALVES = f32([0.5, 1.5, 2.5, -0.5, -1.5, -2.7])
ODD = f32([np.nan, np.inf, -np.inf, 1])
TIES = np.array([[1, 5, 5, 0], [-4, 1, -4, 0]], np.int32)
PLACES = np.array([[0, 2], [3, 3], [-1, 1]])
ROWS = np.array([[2], [0], [2]])
IMAGE, FILTER = floats(2, 7, 6, 4), floats(3, 2, 4, 5)
PLANES = floats(1, 1, 4, 6)
HALVING = np.array([[3, 3, 1, 0], [0, 1, 3, 3]]) / 7


class Case(NamedTuple):
    forward: object
    expected: object
    inputs: tuple
    symbolic: bool = True


def case(forward, expected, *inputs, symbolic=True):
    return Case(forward, expected, inputs, symbolic)


def kept(reduce, axis=-1):
    return lambda x: reduce(x, axis=axis, keepdims=True)


def normalised(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-3)


def scattered(combine):
    def apply(x, updates, indices):
        result = x.copy()
        for row, column in np.ndindex(indices.shape):
            place = row, indices[row, column]
            result[place] = combine(result[place], updates[row, column])
        return result

    return apply


def scattered_rows(combine):
    def apply(x, updates, indices):
        result = x.copy()
        for (row,), update in zip(indices, updates, strict=True):
            result[row] = combine(result[row], update)
        return result

    return apply


def windows(x, kernel, stride, dilation, pads, fill=0.0):
    """(batch, *positions, channels, *kernel) of a channels-last input."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    extent = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(padded, extent, range(1, x.ndim - 1))
    steps = [slice(None, None, step) for step in (1, *stride, 1, *dilation)]
    return views[tuple(steps)]


def convolved(x, filter, stride=(1, 1), dilation=(1, 1), pads=((0, 0), (0, 0))):
    patches = windows(x, filter.shape[:2], stride, dilation, pads)
    return np.einsum("nhwcrs,rscf->nhwf", patches, filter)


def deconvolved(x, filter):
    """Stride 2, with one row cropped at the top and two columns at the right."""
    result = np.zeros((2, 3, 2 * 6 + 3, 2 * 5 + 2), f32)
    for h, w in np.ndindex(7, 6):
        result[..., 2 * h : 2 * h + 3, 2 * w : 2 * w + 2] += np.einsum(
            "nc,rsfc->nfrs", x[:, h, w], filter
        )
    return result[..., 1:, :-2]


def folded(x):
    result = np.zeros((1, 2, 3, 4), f32)
    for block, (h, w) in enumerate(np.ndindex(2, 3)):
        result[..., h : h + 2, w : w + 2] += x[..., block].reshape(1, 2, 2, 2)
    return result


def zoomed(x, order):
    return ndimage.zoom(x, (1, 1, 2, 2), order=order, mode="nearest", grid_mode=True)


def cubic(x):
    """Doubling with Keys' kernel at -0.75 puts these weights on the four nearest pixels."""
    taps = np.array([-0.03515625, 0.26171875, 0.87890625, -0.10546875])
    for axis in (2, 3):
        size = x.shape[axis]
        matrix = np.zeros((2 * size, size))
        for i, k in np.ndindex(size, 4):
            matrix[2 * i, np.clip(i - 2 + k, 0, size - 1)] += taps[k]
            matrix[2 * i + 1, np.clip(i + 2 - k, 0, size - 1)] += taps[k]
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix.T, -1, axis)
    return x.astype(f32)


def masked(x, mask, updates):
    result = x.copy()
    result[:, mask] = updates.ravel()[: 3 * mask.sum()].reshape(3, -1)
    return result


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1]


def as_pairs(z):
    return np.stack([z.real, z.imag], axis=-1)


def twice(x):
    return [x.shape[0], x.shape[1], x.shape[2] * 2, x.shape[3] * 2]


def arange(*bounds, dtype=DType.int64, **options):
    return ops.range(*bounds, dtype=dtype, device=CPU, **options)


RAMP = f32(10 * np.arange(8)[:, None] + np.arange(8)).reshape(1, 8, 8, 1)
BOXES = f32([[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6], [0, 9, 1, 10]]])
COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

CASES = {
    "add": case(ops.add, np.add, X, V),
    "add bool": case(ops.add, np.add, P, Q),
    "sub": case(ops.sub, np.subtract, X, V),
    "mul": case(ops.mul, np.multiply, X, Y),
    "div": case(ops.div, np.divide, X, Y),
    "div int": case(ops.div, np.divide, A, B),
    "floor_div": case(ops.floor_div, np.floor_divide, X, Y),
    "floor_div int": case(ops.floor_div, np.floor_divide, A, B),
    "floor_div unsigned": case(lambda a: a // 3, lambda a: a // 3, A.astype(np.uint32)),
    "mod": case(ops.mod, np.mod, X, Y),
    "mod int": case(ops.mod, np.mod, A, B),
    "pow": case(ops.pow, np.power, POSITIVE, Y),
    "pow int8": case(lambda a: a**2, lambda a: a**2, A.astype(np.int8)),
    "max": case(ops.max, np.maximum, X, V),
    "min": case(ops.min, np.minimum, X, V),
    "equal": case(ops.equal, np.equal, A, np.abs(A)),
    "not_equal": case(ops.not_equal, np.not_equal, ODD, ODD),
    "greater": case(ops.greater, np.greater, X, Y),
    "greater bool": case(ops.greater, np.greater, P, Q),
    "greater_equal": case(ops.greater_equal, np.greater_equal, A, np.abs(A)),
    "logical_and": case(ops.logical_and, np.logical_and, P, Q),
    "logical_or": case(ops.logical_or, np.logical_or, P, Q),
    "logical_xor": case(ops.logical_xor, np.logical_xor, P, Q),
    "logical_not": case(ops.logical_not, np.logical_not, P),
    "where": case(ops.where, np.where, P, X, V),
    "abs": case(ops.abs, np.abs, X),
    "negate": case(ops.negate, np.negative, X),
    "negate unsigned": case(ops.negate, np.negative, A.astype(np.uint8)),
    "exp": case(ops.exp, np.exp, X),
    "log": case(ops.log, np.log, POSITIVE),
    "log1p": case(ops.log1p, np.log1p, SMALL),
    "log1p tiny": case(lambda x: ops.log1p(x) * 1e12, lambda x: x * f32(1e12), V * f32(1e-12)),
    "sqrt": case(ops.sqrt, np.sqrt, POSITIVE),
    "rsqrt": case(ops.rsqrt, lambda x: 1 / np.sqrt(x), POSITIVE),
    "sin": case(ops.sin, np.sin, X),
    "cos": case(ops.cos, np.cos, X),
    "acos": case(ops.acos, np.arccos, SMALL),
    "tanh": case(ops.tanh, np.tanh, X),
    "atanh": case(ops.atanh, np.arctanh, SMALL),
    "erf": case(ops.erf, special.erf, X),
    "floor": case(ops.floor, np.floor, HALVES),
    "ceil": case(ops.ceil, np.ceil, HALVES),
    "round": case(ops.round, np.round, HALVES),
    "trunc": case(ops.trunc, np.trunc, HALVES),
    "is_nan": case(ops.is_nan, np.isnan, ODD),
    "is_nan int": case(ops.is_nan, np.isnan, A),
    "is_inf": case(ops.is_inf, np.isinf, ODD),
    "cast": case(lambda x: ops.cast(x, DType.int32), lambda x: x.astype(np.int32), HALVES),
    "relu": case(ops.relu, lambda x: np.maximum(x, 0), X),
    "sigmoid": case(ops.sigmoid, special.expit, X),
    "silu": case(ops.silu, lambda x: x * special.expit(x), X),
    "gelu": case(ops.gelu, lambda x: x * special.ndtr(x), X),
    "gelu tanh": case(
        lambda x: ops.gelu(x, "tanh"),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        X,
    ),
    "gelu quick": case(lambda x: ops.gelu(x, "quick"), lambda x: x * special.expit(1.702 * x), X),
    "softmax": case(ops.softmax, lambda x: special.softmax(x, -1), X),
    "logsoftmax": case(lambda x: ops.logsoftmax(x, 0), lambda x: special.log_softmax(x, 0), X),
    "layer_norm": case(
        lambda x, g, b: ops.layer_norm(x, g, b, 1e-3),
        lambda x, g, b: normalised(x) * g + b,
        X,
        V,
        W,
    ),
    "rms_norm": case(
        lambda x, w: ops.rms_norm(x, w, 1e-3, weight_offset=1.0),
        lambda x, w: x / np.sqrt(kept(np.mean)(x * x) + 1e-3) * (w + 1),
        X,
        V,
    ),
    "group_norm": case(
        lambda x, g, b: ops.group_norm(x, g, b, 2, 1e-3),
        lambda x, g, b: normalised(x.reshape(3, 2, -1)).reshape(x.shape) * g[:, None] + b[:, None],
        floats(3, 4, 5),
        V,
        W,
    ),
    "sum": case(ops.sum, kept(np.sum), CUBE),
    "sum bool": case(ops.sum, kept(np.any), np.stack([P, P & ~P])),
    "sum int8": case(ops.sum, lambda x: np.int8([44]), np.int8([100, 100, 100])),
    "mean": case(lambda x: ops.mean(x, 1), kept(np.mean, 1), CUBE),
    "mean int": case(ops.mean, lambda x: np.int32([[2], [-1]]), TIES),
    "prod": case(lambda x: ops.prod(x, 0), kept(np.prod, 0), CUBE),
    "max along": case(lambda x: ops.max(x, axis=0), kept(np.max, 0), CUBE),
    "min along": case(ops.min, kept(np.min), CUBE),
    "argmax": case(ops.argmax, kept(np.argmax), TIES),
    "argmin": case(ops.argmin, kept(np.argmin), TIES),
    "cumsum": case(ops.cumsum, lambda x: np.cumsum(x, -1), X),
    "cumsum backward": case(
        lambda x: ops.cumsum(x, 0, exclusive=True, reverse=True),
        lambda x: np.cumsum(x[::-1], 0)[::-1] - x,
        X,
    ),
    "top_k": case(
        lambda x: ops.top_k(x, 2),
        lambda x: [np.int32([[5, 5], [1, 0]]), np.array([[1, 2], [1, 3]])],
        TIES,
    ),
    "bottom_k": case(
        lambda x: ops.bottom_k(x, 2, 0), lambda x: [np.sort(x, 0)[:2], np.argsort(x, 0)[:2]], X
    ),
    "argsort": case(ops.argsort, lambda x: np.argsort(x, stable=True), A),
    "argsort down": case(lambda x: ops.argsort(x, False), lambda x: np.argsort(-x), V),
    "nonzero": case(lambda x: ops.nonzero(x, "found"), np.argwhere, TIES),
    "reshape": case(lambda x: ops.reshape(x, [-1, x.shape[0]]), lambda x: x.reshape(12, 2), CUBE),
    "reshape empty": case(lambda x: x.reshape([2, 0]), lambda x: x.reshape(2, 0), floats(0, 3)),
    "rebind": case(lambda x: ops.rebind(x, ["rows", 4]), lambda x: x, X),
    "flatten": case(lambda x: ops.flatten(x, 1), lambda x: x.reshape(2, 12), CUBE),
    "flatten scalar": case(ops.flatten, np.ravel, np.array(2, f32)),
    "squeeze": case(lambda x: ops.squeeze(x, -1), np.ravel, ROWS),
    "unsqueeze": case(lambda x: ops.unsqueeze(x, -2), lambda x: x[:, None], X),
    "transpose": case(lambda x: ops.transpose(x, 0, -1), lambda x: x.swapaxes(0, -1), CUBE),
    "permute": case(lambda x: ops.permute(x, [1, -1, 0]), lambda x: x.transpose(1, 2, 0), CUBE),
    "broadcast_to": case(
        lambda v, x: ops.broadcast_to(v, x.shape), lambda v, x: np.broadcast_to(v, x.shape), V, X
    ),
    "broadcast_to a tensor": case(
        lambda v, sizes: ops.broadcast_to(v, sizes, ["rows", v.shape[0]]),
        np.broadcast_to,
        V,
        np.array([3, 4]),
        symbolic=False,
    ),
    "concat": case(lambda x, y: ops.concat([x, y]), lambda x, y: np.concatenate([x, y]), X, Y[:2]),
    "stack": case(lambda x, y: ops.stack([x, y], -1), lambda x, y: np.stack([x, y], -1), X, Y),
    "split": case(lambda x: ops.split(x, [1, x.shape[0] - 1]), lambda x: np.split(x, [1]), X),
    "chunk": case(lambda x: ops.chunk(x, 2, 1), lambda x: np.split(x, 2, 1), X, symbolic=False),
    "tile": case(lambda x: ops.tile(x, [2, x.shape[0]]), lambda x: np.tile(x, [2, 3]), X),
    "repeat_interleave": case(lambda x: ops.repeat_interleave(x, 2), lambda x: x.repeat(2), X),
    "repeat_interleave by a tensor": case(
        lambda x, n: ops.repeat_interleave(x, n, 0, "total"),
        lambda x, n: x.repeat(n, 0),
        X,
        np.int32([2, 0, 3]),
    ),
    "pad": case(
        lambda x: ops.pad(x, [1, 0, 0, 2], value=7),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=7),
        X,
    ),
    **{
        f"pad {mode}": case(
            lambda x, mode=mode: ops.pad(x, [0, 1, 2, 1], mode),
            lambda x, mode=mode: np.pad(x, [(0, 1), (2, 1)], mode),
            X,
        )
        for mode in ("reflect", "edge")
    },
    "slice_tensor": case(lambda x: ops.slice_tensor(x, [1, slice(1, None)]), lambda x: x[1, 1:], X),
    "shape_to_tensor": case(
        lambda x: ops.shape_to_tensor([x.shape[0] * x.shape[1] - 1, (x.shape[0] + 2) // 2, 7]),
        lambda x: np.array([11, 2, 7]),
        X,
    ),
    "gather": case(lambda x, i: ops.gather(x, i, 1), lambda x, i: x.take(i, 1), X, PLACES),
    "gather_nd": case(
        lambda x, i: ops.gather_nd(x, i, batch_dims=1),
        lambda x, i: x[np.arange(3), i[:, 0]],
        X,
        ROWS.astype(np.int32),
    ),
    "scatter": case(ops.scatter, scattered(lambda _, new: new), X, Y[:, :1].copy(), ROWS),
    "scatter_nd": case(ops.scatter_nd, scattered_rows(lambda _, new: new), X, Y[:2], ROWS[:2]),
    **{
        f"scatter_{name}": case(
            getattr(ops, f"scatter_{name}"), scattered(combine), X, floats(3, 2), PLACES
        )
        for name, combine in COMBINE.items()
    },
    **{
        f"scatter_nd_{name}": case(
            getattr(ops, f"scatter_nd_{name}"), scattered_rows(combine), X, Y, ROWS
        )
        for name, combine in COMBINE.items()
    },
    "masked_scatter": case(lambda x, m, u: ops.masked_scatter(x, m, u, "k"), masked, X, Q, Y),
    "band_part": case(lambda x: ops.band_part(x, 1, 0), lambda x: np.triu(np.tril(x), -1), CUBE),
    "band_part outside": case(
        lambda x: ops.band_part(x, None, 1, exclude=True), lambda x: np.triu(x, 2), X
    ),
    "matmul": case(ops.matmul, np.matmul, CUBE, floats(4, 5)),
    "matmul vector": case(ops.matmul, np.matmul, X, V),
    "matmul int8": case(ops.matmul, np.matmul, TIES.astype(np.int8), np.int8([1, 2, 3, 4])),
    "outer": case(ops.outer, np.outer, V, floats(3)),
    "conv2d": case(
        lambda x, f, b: ops.conv2d(x, f, (1, 2), (2, 1), (1, 0, 2, 1), bias=b),
        lambda x, f, b: convolved(x, f, (1, 2), (2, 1), [(1, 0), (2, 1)]) + b,
        IMAGE,
        FILTER,
        floats(5),
    ),
    "conv2d in groups": case(
        lambda x, f: ops.conv2d(x, f, groups=2),
        lambda x, f: np.concatenate(list(map(convolved, np.split(x, 2, 3), np.split(f, 2, 3))), 3),
        IMAGE,
        floats(3, 3, 2, 6),
    ),
    "conv2d channels first": case(
        lambda x, f: ops.conv2d(
            x, f, input_layout=ConvInputLayout.NCHW, filter_layout=FilterLayout.FCRS
        ),
        lambda x, f: np.moveaxis(convolved(IMAGE, FILTER), 3, 1),
        np.moveaxis(IMAGE, 3, 1).copy(),
        FILTER.transpose(3, 2, 0, 1).copy(),
    ),
    "conv3d": case(
        ops.conv3d,
        lambda x, f: signal.correlate(x[0], f[..., 0], "valid")[None],
        floats(1, 4, 5, 6, 2),
        floats(2, 3, 3, 2, 1),
    ),
    "conv2d_transpose": case(
        lambda x, f, b: ops.conv2d_transpose(x, f, (2, 2), padding=(1, 0, 0, 2), bias=b),
        lambda x, f, b: deconvolved(x, f).transpose(0, 2, 3, 1) + b,
        IMAGE,
        floats(3, 2, 3, 4),
        floats(3),
    ),
    "conv2d_transpose channels first": case(
        lambda x, f: ops.conv2d_transpose(
            x.permute([0, 3, 1, 2]),
            f.permute([3, 2, 0, 1]),
            stride=(2, 2),
            padding=(1, 0, 0, 2),
            input_layout=ConvInputLayout.NCHW,
            filter_layout=FilterLayout.CFRS,
        ),
        deconvolved,
        IMAGE,
        floats(3, 2, 3, 4),
    ),
    "conv2d with one bias of a wider dtype": case(
        lambda x, f, b: ops.conv2d(x, f, bias=b),
        lambda x, f, b: convolved(f32(x), f32(f)) + b,
        IMAGE.astype(np.float16),
        FILTER.astype(np.float16),
        floats(1),
        symbolic=False,
    ),
    "avg_pool2d and max_pool2d of the whole image": case(
        lambda x: [pool(x, tuple(x.shape[1:3])) for pool in (ops.max_pool2d, ops.avg_pool2d)],
        lambda x: [kept(np.max, (1, 2))(x), kept(np.mean, (1, 2))(x)],
        IMAGE,
    ),
    "max_pool2d of integers": case(
        lambda x: ops.max_pool2d(x, (2, 2), 2),
        lambda x: np.int32([2**31 - 1, 0]).reshape(1, 1, 2, 1),
        np.int32([[5, 2**31 - 1, -3, 0], [2**31 - 2, 1, -2, -1]]).reshape(1, 2, 4, 1),
    ),
    "div of integers that do not promote": case(
        ops.div, lambda a, b: np.array([-3.5, 0.5]), np.int32([-7, 2]), np.uint32([2, 4])
    ),
    "pad with a value of another dtype": case(
        lambda x, value: ops.pad(x, [1, 0], value=value),
        lambda x, value: f32([7, *x]),
        V,
        np.array(7),
    ),
    "repeat_interleave needs no out_dim for a number": case(
        lambda x: ops.repeat_interleave(x, 2, 0, "unused").reshape([x.shape[0], 2]),
        lambda x: np.stack([x, x], 1),
        V,
    ),
    "range of integers up to a float": case(
        lambda stop: arange(0, stop, out_dim="k", dtype=DType.int32),
        lambda stop: np.int32([0, 1, 2]),
        np.array(3.5, f32),
    ),
    "max_pool2d": case(
        lambda x: ops.max_pool2d(x, (2, 3), dilation=(2, 1), padding=1),
        lambda x: windows(x, (2, 3), (1, 1), (2, 1), [(1, 1)] * 2, -np.inf).max((-1, -2)),
        IMAGE,
    ),
    "max_pool2d ceil": case(
        lambda x: ops.max_pool2d(x, (2, 2), 2, ceil_mode=True),
        lambda x: windows(x, (2, 2), (2, 2), (1, 1), [(0, 1), (0, 0)], -np.inf).max((-1, -2)),
        IMAGE,
    ),
    "max_pool2d ceil keeps a window in the padding": case(
        lambda x: ops.max_pool2d(x, (2, 2), 2, padding=1, ceil_mode=True),
        lambda x: windows(x, (2, 2), (2, 2), (1, 1), [(1, 2), (1, 1)], -np.inf).max((-1, -2)),
        IMAGE,
    ),
    "avg_pool2d ceil keeps a window in the padding": case(
        lambda x: ops.avg_pool2d(x, (2, 2), 2, padding=1, ceil_mode=True),
        lambda x: windows(x, (2, 2), (2, 2), (1, 1), [(1, 2), (1, 1)]).mean((-1, -2)),
        IMAGE,
    ),
    "avg_pool2d": case(
        lambda x: ops.avg_pool2d(x, (3, 3), 2, padding=1),
        lambda x: windows(x, (3, 3), (2, 2), (1, 1), [(1, 1)] * 2).mean((-1, -2)),
        IMAGE,
    ),
    "avg_pool2d without padding": case(
        lambda x: ops.avg_pool2d(x, (3, 3), 2, padding=1, count_boundary=False),
        lambda x: np.nanmean(windows(x, (3, 3), (2, 2), (1, 1), [(1, 1)] * 2, np.nan), (-1, -2)),
        IMAGE,
    ),
    "fold with padding": case(
        lambda x: ops.fold(x, (1, 2), (2, 2), padding=1),
        lambda x: folded(x)[..., 1:-1, 1:-1],
        floats(1, 8, 6),
    ),
    "fold": case(lambda x: ops.fold(x, (3, 4), (2, 2)), folded, floats(1, 8, 6)),
    # The mean of a ramp over a bin is its value at the bin's centre.
    "roi_align": case(
        lambda x, rois: ops.roi_align(x, rois, 1, 2, aligned=True),
        lambda x, rois: f32([36.5, 38.5]).reshape(1, 1, 2, 1),
        RAMP,
        f32([[0, 1, 2, 5, 6]]),
        symbolic=False,
    ),
    "non_maximum_suppression": case(
        lambda boxes, scores: ops.non_maximum_suppression(boxes, scores, 3, 0.5, 0.2),
        lambda *_: np.array([[0, 0, 1], [0, 0, 2]]),
        BOXES,
        f32([[[0.8, 0.9, 0.5, 0.1]]]),
    ),
    "resize": case(lambda x: ops.resize(x, twice(x)), lambda x: zoomed(x, 1), PLANES),
    "resize to nearest": case(
        lambda x: ops.resize(x, twice(x), ops.InterpolationMode.NEAREST),
        lambda x: zoomed(x, 0),
        PLANES,
    ),
    "resize_linear": case(
        lambda x: ops.resize_linear(x, [7], coordinate_transform_mode=1),
        lambda x: f32(np.interp(np.linspace(0, 3, 7), range(4), x)),
        V,
    ),
    # Halving weighs four neighbours 1:3:3:1, and at each end one of them is missing.
    "resize_linear antialias": case(
        lambda x: ops.resize_linear(x[None, None], [1, 1, 2, 2], antialias=True)[0, 0],
        lambda x: f32(HALVING @ x @ HALVING.T),
        floats(4, 4),
    ),
    "resize_nearest": case(
        lambda x: ops.resize_nearest(x, [6], 2, round_mode=3), lambda x: x[[0, 1, 2, 2, 3, 3]], V
    ),
    "resize_bicubic": case(lambda x: ops.resize_bicubic(x, twice(x)), cubic, PLANES),
    **{
        f"irfft {n} {norm}": case(
            lambda x, n=n, norm=norm: ops.irfft(x, n, 0, norm, input_is_complex=True),
            lambda x, n=n, norm=norm: np.fft.irfft(as_complex(x), n, 0, norm),
            floats(4, 3, 2),
            symbolic=False,
        )
        for n, norm in zip([None, 1, 2, 5, 11], itertools.cycle(["backward", "ortho", "forward"]))
    },
    "irfft real": case(ops.irfft, np.fft.irfft, X, symbolic=False),
    "hann_window": case(lambda: ops.hann_window(6, CPU), lambda: f32(np.hanning(7)[:-1])),
    "hann_window symmetric": case(
        lambda: ops.hann_window(5, CPU, False), lambda: f32(np.hanning(5))
    ),
    "hann_window of one": case(lambda: ops.hann_window(1, CPU), lambda: f32([1])),
    "as_interleaved_complex": case(
        ops.as_interleaved_complex, lambda x: x.reshape(3, 2, 2), X, symbolic=False
    ),
    "complex": case(
        ops.complex.mul,
        lambda x, y: as_pairs(as_complex(x) * as_complex(y)),
        floats(3, 2),
        floats(2),
        symbolic=False,
    ),
    "constant": case(lambda: ops.constant([[1, 2.5]], DType.float32, CPU), lambda: f32([[1, 2.5]])),
    "range": case(lambda: arange(0, 5, 2), lambda: np.arange(0, 5, 2)),
    "range down": case(lambda x: arange(x.shape[0], 0, -3), lambda x: np.array([4, 1]), V),
    "range of floats": case(
        lambda: arange(0.0, 1.0, 0.1, dtype=DType.float32), lambda: f32(np.arange(0, 1, 0.1))
    ),
    "range of tensors": case(
        lambda a, b: arange(a, b, out_dim="k", dtype=DType.int32),
        lambda a, b: np.int32([2, 3, 4]),
        np.array(2, np.int32),
        np.array([5]),
    ),
}

NO_KERNEL = {"pow int8", "roi_align", "resize_linear"}
"""Valid ONNX that onnxruntime does not implement."""

ELSEWHERE = {
    "InterpolationMode", "assert_same_device", "elementwise", "reduction", "random",
    "constant_external", "call", "cond", "while_loop", "custom", "inplace_custom",
    "buffer_create", "buffer_load", "buffer_store", "buffer_store_slice", "print", "transfer_to",
    "allgather", "allreduce", "reducescatter", "dequantize", "qmatmul",
}  # fmt: skip


def test_every_op_has_a_case():
    assert {name.split()[0] for name in CASES} == set(ops.__all__) - ELSEWHERE


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    forward, expected, inputs, symbolic = CASES[name]
    graph = build(forward, *map(type_of, inputs))
    results, wanted = execute(graph, *inputs), expected(*inputs)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    assert_close(results, wanted)
    if name in NO_KERNEL:
        portable(graph)
    else:
        assert_close(on_onnxruntime(graph, *inputs), wanted)
    if symbolic:
        graph = build(forward, *(type_of(x, symbolic=True) for x in inputs))
        assert_close(execute(graph, *inputs), wanted)
        portable(graph)


@pytest.mark.parametrize("dtype", DType)
def test_every_dtype_can_be_moved_and_computed_with(dtype):
    def forward(x):
        picked = ops.concat([x[1:], x[0].reshape([1])])
        return ops.max(picked, x).cast(DType.float32), ops.argmax(x * x * 1), x

    x = np.array([1, 2, 1]).astype(dtype.to_numpy())
    graph = build(forward, type_of(x))
    greater, position, same = execute(graph, x)
    assert greater.tolist() == ([1, 1, 1] if dtype is DType.bool else [2, 2, 1])
    assert position.tolist() == [0 if dtype is DType.bool else 1]
    assert same.tobytes() == x.tobytes()
    portable(graph)


def test_a_float8_infinity_survives_a_move():
    x = np.array([1, np.inf]).astype(DType.float8_e5m2.to_numpy())
    assert np.isinf(evaluate(lambda x: x[1], x).astype(f32))


def test_operators_and_methods():
    def forward(x, y, p, q):
        compared = [x < y, x <= y, x > y, x >= y, x == y, x != y, 0.5 < x]  # noqa: SIM300
        arithmetic = [2 + x, 2 - x, 2 * x, 2 / x, 2 // x, 2 % x, 2**x, -x, x @ y.T, V + x, Y.T @ x]
        logical = [p & q, p | q, p ^ q, ~p, True & p, False | p, True ^ p]
        return [*compared, *arithmetic, *logical, *divmod(x, y), *divmod(3, y)]

    assert_close(evaluate(forward, X, Y, P, Q), forward(X, Y, P, Q))
    methods = evaluate(lambda x: [x.max(), x.min(0), x.mean(), x.var(), x.stdev(), x.argmax()], X)
    reductions = [kept(np.max), kept(np.min, 0), *map(kept, (np.mean, np.var, np.std, np.argmax))]
    assert_close(methods, [reduce(X) for reduce in reductions])
    assert_close(evaluate(round, HALVES), np.round(HALVES))


def test_comparisons_with_nan_are_ieee():
    found = evaluate(lambda x: [x < 1, x <= 1, x > 1, x >= 1, x == x, x != 1], f32([np.nan]))
    assert np.concatenate(found).tolist() == [False] * 5 + [True]


def test_nan_spreads_through_maxima():
    found = evaluate(lambda x: [ops.max(x), ops.min(x, 0.0)[:1], ops.relu(x)[:1]], f32([np.nan, 1]))
    assert np.isnan(found).all()


def test_integer_division_by_zero_does_not_end_the_process():
    assert evaluate(lambda a, b: a // b, [7, 7], [2, 0])[0] == 3
