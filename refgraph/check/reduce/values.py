"""Candidates for a simpler case with the same nodes. Each stage proposes its boldest first."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from refgraph.check.case import Case
from refgraph.check.reduce.retype import redeclared
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes

Candidates: TypeAlias = Iterator[Callable[[], Case]]
Stage: TypeAlias = Callable[[Case], Candidates]


def _without_constant_nodes(case: Case) -> Candidates:
    main = case.program.main
    arrays = {node.outputs[0]: value.array for node, value in case.held.items()}
    constants = {**main.constants, **arrays}
    if arrays and case.computing:
        yield partial(case.with_main, nodes=tuple(case.computing), constants=constants)


def _smaller_shapes(case: Case) -> Candidates:
    """Shortens every axis of one size at once, since such axes usually have to agree; then each
    axis alone. Either end may hold the fault."""
    tensors = tensors_of(case)
    axes = [(name, axis) for name, x in tensors.items() for axis in range(x.ndim)]
    sizes = sorted({tensors[name].shape[axis] for name, axis in axes} - {0, 1}, reverse=True)
    alike = {size: [(n, a) for n, a in axes if tensors[n].shape[a] == size] for size in sizes}
    groups = list(alike.items())
    groups += [(size, [one]) for size, group in alike.items() if len(group) > 1 for one in group]
    for size, group in groups:
        for new in sorted({1, (size + 1) // 2, size - 1 if size < 8 else size * 3 // 4}):
            for start in (0, size - new):
                changed: dict[str, Array] = {}
                for name, axis in group:
                    x = changed.get(name, tensors[name])
                    changed[name] = x.take(range(start, start + new), axis)
                yield partial(with_tensors, case, changed)
                if restated := restating(tensors | changed, size, new):
                    yield partial(with_tensors, case, changed | restated)
                if indices := _wrapping(tensors | changed, size, new):
                    yield partial(with_tensors, case, changed | indices)


def restating(tensors: dict[str, Array], old: int, new: int) -> dict[str, Array]:
    """Small integer tensors, such as Reshape's target, with `new` wherever they say `old`."""
    small = {name: x for name, x in tensors.items() if x.size <= shapes.MAX_PROPAGATED}
    lists = {name: x for name, x in small.items() if x.dtype == dtypes.INT64 and (x == old).any()}
    return {name: np.where(x == old, new, x) for name, x in lists.items()}


def _wrapping(tensors: dict[str, Array], old: int, new: int) -> dict[str, Array]:
    """Tensors that may be indices into an axis of size `old`, brought into one of size `new`."""
    whole = {n: x for n, x in tensors.items() if x.dtype in (dtypes.INT32, dtypes.INT64) and x.size}
    return {name: np.asarray(x % new) for name, x in whole.items() if new <= x.max() < old}


def _plainer_values(case: Case) -> Candidates:
    """Whole numbers are best, then one decimal. A step never leads back to a longer form.
    Positive numbers stay positive, since they may be scales or variances."""
    for name, x in tensors_of(case).items():
        for digits in (0, 1, 2) if dtypes.is_float(x.dtype) else ():
            plain = rounded(x, digits)
            if plain.tobytes() == x.tobytes():
                break
            if plain.all() or not (x > 0).all():
                yield partial(with_tensors, case, {name: plain})


def rounded(x: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.round(x.astype(np.float64), digits)).astype(x.dtype)


def ordinary_values(case: Case) -> Candidates:
    """Some elements for none, finite numbers, and float32 for another dtype. What is left of those,
    the fault needs."""
    tensors = tensors_of(case)
    empty = {name: x for name, x in tensors.items() if x.ndim > 1 and not x.size}
    for some in (empty, {name: x for name, x in tensors.items() if not x.size}):
        if some:
            yield partial(with_tensors, case, {name: _ordinary(x) for name, x in some.items()})
    floats = {name: x for name, x in tensors.items() if dtypes.is_float(x.dtype)}
    if special := {name: x for name, x in floats.items() if not np.isfinite(x).all()}:
        finite = {name: np.where(np.isfinite(x), x, _ordinary(x)) for name, x in special.items()}
        yield partial(with_tensors, case, finite)
    data = data_operands(case)
    for dtype in dict.fromkeys(x.dtype for name, x in tensors.items() if name in data):
        alike = [name for name, x in tensors.items() if x.dtype == dtype != dtypes.FLOAT32]
        # The others may be indices.
        for names in dict.fromkeys((tuple(alike), tuple(x for x in alike if x in data))):
            for convert in (_as_float32, partial(_ordinary, dtype=dtypes.FLOAT32)) if names else ():
                yield partial(with_tensors, case, {name: convert(tensors[name]) for name in names})


def data_operands(case: Case) -> list[str]:
    """Each node's first operand, or its second after a condition, where that is given."""
    tensors, names = tensors_of(case), []
    for node in case.computing:
        names += [name for name in node.inputs[node.op == "Where" :][:1] if name in tensors]
    return names


def _ordinary(x: Array, dtype: dtypes.DType | None = None) -> Array:
    """Small numbers of both signs, in the shape of `x` but with 2 for 0."""
    random = np.random.default_rng(zlib.crc32(repr(x).encode()))
    values = random.uniform(-4, 4, [size or 2 for size in x.shape])
    dtype = dtype or x.dtype
    with np.errstate(all="ignore"):
        return values.astype(str).astype(dtype) if dtype == dtypes.STRING else values.astype(dtype)


def _as_float32(x: Array) -> Array:
    if x.dtype == dtypes.STRING:
        return _ordinary(x, dtypes.FLOAT32)
    with np.errstate(all="ignore"):
        return np.asarray(np.real(x)).astype(np.float32)


STAGES = (_without_constant_nodes, _smaller_shapes, _plainer_values)


def tensors_of(case: Case) -> dict[str, Array]:
    fed = {name: x for name, x in case.feeds.items() if isinstance(x, np.ndarray)}
    return {**case.program.main.constants, **fed}


def with_tensors(case: Case, changed: dict[str, Array]) -> Case:
    main, old = case.program.main, tensors_of(case)
    retyped = {
        name: Tensor(x.dtype, x.shape)
        for name, x in changed.items()
        if (x.dtype, x.shape) != (old[name].dtype, old[name].shape)
    }
    inputs = tuple(replace(port, type=retyped.get(port.name, port.type)) for port in main.inputs)
    constants = {
        name: _like(data, changed.get(name, data))
        if name in case.feeds
        else changed.get(name, data)
        for name, data in main.constants.items()
    }
    feeds = {name: changed.get(name, data) for name, data in case.feeds.items()}
    region = replace(main, inputs=inputs, constants=constants)
    return redeclared(replace(case.program, main=region), feeds)


def _like(default: Array, fed: Array) -> Array:
    """A default has to fit its input's type, and to differ from what is fed."""
    if (default.dtype, default.shape) == (fed.dtype, fed.shape):
        return default
    return np.resize(default if default.dtype == fed.dtype else _ordinary(fed), fed.shape)
