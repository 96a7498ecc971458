"""Valid nodes of the operators that move elements about, drawn at random.

Each function takes a `random.Random` and gives a list of inputs, then options for `one_node`.
"""

import math

import numpy as np

INT64_MAX = 2**63 - 1


def shape(rng, least_rank=1, least=0):
    ranks = range(least_rank, max(least_rank, 3) + 1)
    return [rng.choice([least, 1, 2, 3, 3, 4, 5]) for _ in range(rng.choice(ranks))]


def tensor(rng, sizes, dtype=None):
    """Distinct elements, so that a misplaced one shows."""
    count = math.prod(sizes)
    dtype = dtype or rng.choice([np.float32, np.int64])
    return np.array(rng.sample(range(1, 2 * count + 1), count), dtype).reshape(sizes)


def integers(rng, sizes, low, high):
    values = [rng.randint(low, high) for _ in range(math.prod(sizes))]
    return np.array(values, np.int64).reshape(sizes)


def vector(entries):
    return np.array(list(entries), np.int64)


def axis_of(rng, rank):
    return rng.randrange(-rank, rank)


def some_axes(rng, rank):
    axes = rng.sample(range(rank), rng.randint(1, rank))
    return [axis - rng.choice([0, rank]) for axis in axes]


def resized(sizes, axis, size):
    sizes = list(sizes)
    sizes[axis] = size
    return sizes


def transpose(rng):
    sizes = shape(rng)
    perm = rng.choice([{}, {"perm": rng.sample(range(len(sizes)), len(sizes))}])
    return [tensor(rng, sizes)], {"opset": rng.choice([7, 13, 21]), **perm}


def concat(rng):
    sizes = shape(rng)
    axis = axis_of(rng, len(sizes))
    parts = [resized(sizes, axis, rng.randint(0, 3)) for _ in range(rng.randint(1, 3))]
    return [tensor(rng, part, np.int64) for part in parts], {"axis": axis, "opset": 13}


def split(rng):
    sizes, count, opset = shape(rng, least=1), rng.randint(1, 3), rng.choice([7, 11, 13, 18])
    axis = axis_of(rng, len(sizes))
    options = {"axis": axis, "outputs": count, "opset": opset}
    if rng.random() < 0.5:
        parts = [rng.randint(0, 3) for _ in range(count)]
        x = tensor(rng, resized(sizes, axis, sum(parts)))
        return ([x], options | {"split": parts}) if opset < 13 else ([x, vector(parts)], options)
    size = count * rng.randint(2, 3)
    if opset == 18:
        size, options = size - rng.randint(0, 1), options | {"num_outputs": count}
    return [tensor(rng, resized(sizes, axis, size))], options


def expand(rng):
    sizes = shape(rng, 0, least=1)
    target = [rng.choice([1, size]) if size > 1 else rng.randint(1, 3) for size in [1, *sizes]]
    return [tensor(rng, sizes), vector(target[rng.randint(0, len(sizes)) :])], {"opset": 13}


def tile(rng):
    sizes = shape(rng)
    return [tensor(rng, sizes), integers(rng, [len(sizes)], 0, 3)], {"opset": 13}


def reverse_sequence(rng):
    sizes, time = shape(rng, 2, least=1), rng.randint(0, 1)
    lengths = integers(rng, [sizes[1 - time]], 0, sizes[time])
    return [tensor(rng, sizes), lengths], {"time_axis": time, "batch_axis": 1 - time, "opset": 10}


def flatten(rng):
    sizes = shape(rng, 0)
    return [tensor(rng, sizes)], {"axis": rng.randint(-len(sizes), len(sizes)), "opset": 13}


def squeeze(rng):
    sizes = shape(rng)
    axes = some_axes(rng, len(sizes))
    for axis in axes:
        sizes[axis] = 1
    x = tensor(rng, sizes)
    forms = [([x, vector(axes)], {}), ([x], {}), ([x], {"axes": axes, "opset": 11})]
    inputs, options = rng.choice(forms)
    return inputs, {"opset": 13} | options


def size(rng):
    return [tensor(rng, shape(rng, 0))], {"opset": 13}


def slice_(rng):
    sizes = shape(rng)
    axes, x = some_axes(rng, len(sizes)), tensor(rng, sizes)
    starts, ends = ([rng.choice([*range(-7, 8), -INT64_MAX]) for _ in axes] for _ in range(2))
    if rng.random() < 0.2:
        axes = [axis % len(sizes) for axis in axes]
        return [x], {"starts": starts, "ends": ends, "axes": axes, "opset": 9}
    steps = [rng.choice([1, 1, 2, 3, -1, -1, -2]) for _ in axes]
    ends = [
        rng.choice([end, INT64_MAX]) if step > 0 else end
        for end, step in zip(ends, steps, strict=True)
    ]
    return [x, *map(vector, (starts, ends, axes, steps))], {"opset": 13}


def trilu(rng):
    k = rng.choice([None, rng.randint(-6, 6)])
    return [tensor(rng, shape(rng, 2)), k], {"upper": rng.randint(0, 1), "opset": 14}


def pad(rng):
    opset = rng.choice([7, 11, 18, 19])
    mode = rng.choice(["constant", "reflect", "edge", *["wrap"] * (opset >= 19)])
    sizes = [size + 2 for size in shape(rng)]
    axes = some_axes(rng, len(sizes)) if opset >= 18 else range(len(sizes))
    cuts = [rng.choice([(0, 0), (0, 0), (1, 0), (0, 1)]) for _ in axes]
    pads = [
        -cut[end] or rng.randrange(sizes[axis] - sum(cut))
        for end in (0, 1)
        for axis, cut in zip(axes, cuts, strict=True)
    ]
    x, options = tensor(rng, sizes, np.float32), {"mode": mode, "opset": opset}
    if opset == 7:
        return [x], options | {"pads": pads, "value": 0.5}
    return [x, vector(pads), rng.choice([None, 0.5]), *[vector(axes)] * (opset >= 18)], options


def center_crop_pad(rng):
    sizes = shape(rng, least=1)
    axes = some_axes(rng, len(sizes))
    return [tensor(rng, sizes), integers(rng, [len(axes)], 1, 7)], {"axes": axes, "opset": 18}


def depth_to_space(rng):
    side = rng.randint(1, 3)
    x = tensor(rng, [2, side * side * rng.randint(1, 2), rng.randint(1, 3), 2], np.float32)
    mode = rng.choice([{"opset": 7}, {"opset": 13, "mode": rng.choice(["DCR", "CRD"])}])
    return [x], {"blocksize": side, **mode}


def space_to_depth(rng):
    side = rng.randint(1, 3)
    x = tensor(rng, [2, rng.randint(1, 3), side * rng.randint(1, 2), side * 2], np.float32)
    return [x], {"blocksize": side, "opset": 13}


def gather_elements(rng):
    sizes = shape(rng, least=1)
    axis = axis_of(rng, len(sizes))
    picked = resized([rng.randint(1, size) for size in sizes], axis, rng.randint(0, 6))
    indices = integers(rng, picked, -sizes[axis], sizes[axis] - 1)
    return [tensor(rng, sizes), indices], {"axis": axis, "opset": 13}


def tuples(rng, outer, sizes):
    return np.stack([integers(rng, outer, -size, size - 1) for size in sizes], -1)


def gather_nd(rng):
    sizes = shape(rng, least=1)
    batch = rng.randrange(len(sizes))
    addressed = sizes[batch : rng.randint(batch + 1, len(sizes))]
    indices = tuples(rng, sizes[:batch] + shape(rng, 0, least=1)[:2], addressed)
    return [tensor(rng, sizes), indices], {"batch_dims": batch, "opset": 13}


def small(rng, sizes, like):
    return integers(rng, sizes, -2, 2).astype(like.dtype)


def reduction(rng):
    name = rng.choice(["add", "mul", "max", "min"])
    return {"reduction": name, "opset": rng.choice([16, 18]) if name in ("add", "mul") else 18}


def scatter_elements(rng):
    (data, indices), options = gather_elements(rng)
    return [data, indices, small(rng, indices.shape, data)], options | reduction(rng)


def scatter_nd(rng):
    sizes = shape(rng, least=1)
    data, length, outer = tensor(rng, sizes), rng.randint(1, len(sizes)), [rng.randint(1, 4)]
    updates = small(rng, outer + sizes[length:], data)
    return [data, tuples(rng, outer, sizes[:length]), updates], reduction(rng)


def scatter(rng):
    rows, columns = rng.randint(1, 3), rng.randint(2, 4)
    indices = np.array([rng.sample(range(columns), 2) for _ in range(rows)])
    data = tensor(rng, [rows, columns])
    return [data, indices, -tensor(rng, [rows, 2], data.dtype)], {"axis": 1, "opset": 9}


def tensor_scatter(rng):
    sizes, mode = shape(rng, 2, least=1), rng.choice(["linear", "circular"])
    axis = rng.randrange(1, len(sizes))
    length = rng.randint(1, sizes[axis])
    starts = integers(rng, sizes[:1], 0, sizes[axis] - length if mode == "linear" else 9)
    cache, update = (tensor(rng, one, np.float32) for one in (sizes, resized(sizes, axis, length)))
    return [cache, -update, starts], {"axis": axis, "mode": mode, "opset": 24}


def top_k(rng):
    sizes = shape(rng, least=1)
    axis, x = axis_of(rng, len(sizes)), integers(rng, sizes, 0, 3).astype(np.float32)
    k, options = rng.randint(1, sizes[axis]), {"axis": axis, "outputs": 2}
    if rng.random() < 0.2:
        return [x], options | {"k": k, "opset": 9}
    return [x, [k]], options | {"largest": rng.randint(0, 1), "opset": 11}


def non_zero(rng):
    return [integers(rng, shape(rng), -1, 1)], {"opset": 13}


def compress(rng):
    sizes = shape(rng, least=1)
    axis = rng.choice([None, axis_of(rng, len(sizes))])
    length = rng.randint(1, math.prod(sizes) if axis is None else sizes[axis])
    options = {"opset": 11} | ({} if axis is None else {"axis": axis})
    return [tensor(rng, sizes), integers(rng, [length], 0, 1) > 0], options


def unique(rng):
    sizes = shape(rng, least=1)
    axis = rng.choice([{}, {"axis": axis_of(rng, len(sizes))}])
    options = {"sorted": rng.randint(0, 1), "outputs": 4, "opset": 11, **axis}
    return [integers(rng, sizes, -1, 1).astype(np.float32)], options


def constant_of_shape(rng):
    value = rng.choice([{}, {"value": np.array([True])}, {"value": np.array([2**62 + 1])}])
    return [vector(shape(rng))], {"opset": 9, **value}


def range_(rng):
    ends = [rng.randint(-9, 9), rng.randint(-9, 9), rng.choice([-4, -1, 1, 2, 3])]
    scale = rng.choice([np.int16(1), np.int64(1000), np.float32(0.25), np.float64(0.5)])
    return [np.asarray(end * scale) for end in ends], {"opset": 11}


def eye_like(rng):
    x = tensor(rng, [rng.randint(1, 4), rng.randint(1, 4)])
    return [x], {"k": rng.randint(-5, 5), "opset": 9, **rng.choice([{}, {"dtype": 6}])}


def one_hot(rng):
    sizes, opset = shape(rng, least=1), rng.choice([9, 11])
    indices = integers(rng, sizes, -6 if opset > 9 else 0, 6)
    axis = axis_of(rng, len(sizes) + 1) if opset > 9 else -1
    return [indices, rng.randint(1, 4), [0.5, 2.0]], {"axis": axis, "opset": opset}


CASES = {
    "CenterCropPad": center_crop_pad,
    "Compress": compress,
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "EyeLike": eye_like,
    "Flatten": flatten,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "NonZero": non_zero,
    "OneHot": one_hot,
    "Pad": pad,
    "Range": range_,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Size": size,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "TensorScatter": tensor_scatter,
    "Tile": tile,
    "TopK": top_k,
    "Transpose": transpose,
    "Trilu": trilu,
    "Unique": unique,
}
