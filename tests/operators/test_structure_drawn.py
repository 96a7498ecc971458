"""Drawn nodes of the operators that move elements about: their results, types and refusals."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refgraph.errors import RefgraphError
from refgraph.interpreter import eager
from refgraph.ir import Tensor, dims
from refgraph.semantics import table
from refgraph.semantics.compose import literal
from refgraph.semantics.infer import infer
from tests import support
from tests.operators import structure_cases
from tests.operators.structure_cases import CASES

each_operator = pytest.mark.parametrize("name", CASES)
generators = st.randoms(use_true_random=True)

# For each operator, the inputs whose contents decide a size.
STEERING = {
    "CenterCropPad": {1},
    "Compress": {1},
    "ConstantOfShape": {0},
    "Expand": {1},
    "NonZero": {0},
    "OneHot": {1},
    "Pad": {1, 3},
    "Range": {0, 1, 2},
    "Slice": {1, 2, 3, 4},
    "Split": {1},
    "Squeeze": {1},
    "Tile": {1},
    "TopK": {1},
}


def results_of(name, inputs, options):
    return support.apply(name, *inputs, **{"outputs": 1, **options})


@each_operator
@settings(max_examples=30)
@given(generators)
def test_onnxruntime_agrees(name, rng):
    inputs, options = CASES[name](rng)
    theirs = support.onnxruntime_run(*support.one_node(name, *inputs, **options))
    for found, expected in zip(results_of(name, inputs, options), theirs, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def inferred(name, operands, options):
    attributes = dict(options)
    opset, count = attributes.pop("opset"), attributes.pop("outputs", 1)
    operator = table.lookup("", name, opset)
    return infer(operator, operands, operator.signature.bind(attributes, opset, count))


def symbolic(array, sizes):
    """The array's type with a new symbol for each size, which it enters in `sizes`."""
    names = [f"n{len(sizes) + axis}" for axis in range(array.ndim)]
    sizes.update(zip(names, array.shape, strict=True))
    return Tensor(array.dtype, tuple(map(dims.symbol, names)))


@each_operator
@settings(max_examples=20)
@given(generators)
def test_symbolic_sizes_are_those_of_the_run(name, rng):
    inputs, options = CASES[name](rng)
    arrays = [None if x is None else support.as_array(x) for x in inputs]
    # The length of an index tuple decides the rank, so it stays a number.
    known, sizes = STEERING.get(name, {1} if name == "GatherND" else ()), {}
    operands = [
        None if x is None else Tensor.of(x) if position in known else symbolic(x, sizes)
        for position, x in enumerate(arrays)
    ]
    types, results = inferred(name, operands, options), results_of(name, inputs, options)
    if name == "Squeeze" and len(inputs) == 1 and "axes" not in options:
        assert types[0].shape is None  # any symbol may be 1
        return
    for type_, result in zip(types, results, strict=True):
        shape = [dims.substitute(dim, sizes) for dim in type_.shape]
        for dim, size in zip(shape, result.shape, strict=True):
            assert dim == size or (name == "Unique" and dim == dims.UNKNOWN)


@each_operator
@settings(max_examples=20)
@given(generators)
def test_knowing_less_never_gives_a_wrong_type(name, rng):
    inputs, options = CASES[name](rng)

    def blurred(x):
        some = tuple(rng.choice([size, dims.UNKNOWN]) for size in x.shape)
        return rng.choice([Tensor.of(x), *(Tensor(x.dtype, s) for s in (x.shape, some, None))])

    operands = [None if x is None else blurred(support.as_array(x)) for x in inputs]
    types = inferred(name, operands, options)
    for type_, result in zip(types, results_of(name, inputs, options), strict=True):
        assert type_.dtype == result.dtype
        if type_.shape is not None:
            pairs = zip(type_.shape, result.shape, strict=True)
            assert all(dim in (size, dims.UNKNOWN) for dim, size in pairs)
        if type_.data is not None:
            support.assert_same(type_.data, result)


def damaged(rng, inputs, options):
    """The node with one input or integer attribute replaced by a random one."""
    keys = [key for key, value in options.items() if isinstance(value, int | list)]
    keys = [key for key in keys if key not in ("opset", "outputs", "dtype")]
    places = [position for position, x in enumerate(inputs) if x is not None]
    place = rng.choice(keys + places)
    if place in keys:
        entries = [rng.randint(-4, 4) for _ in range(rng.randint(1, 4))]
        return inputs, options | {
            place: entries if isinstance(options[place], list) else entries[0]
        }
    old = support.as_array(inputs[place])
    shape = rng.choice([old.shape, structure_cases.shape(rng, 0)])
    new = structure_cases.integers(rng, shape, -4, 6).astype(old.dtype)
    return [*inputs[:place], new, *inputs[place + 1 :]], options


@each_operator
@settings(max_examples=40)
@given(generators)
def test_a_damaged_node_runs_or_names_a_constraint(name, rng):
    inputs, options = damaged(rng, *CASES[name](rng))
    try:
        results_of(name, inputs, options)
    except RefgraphError as error:
        assert ".C" in error.rule


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_one_symbolic_slice_serves_every_size(step):
    n, x = dims.symbol("n"), np.arange(9)
    op = eager()
    indices = [-(2**63), -2, 0, 3, 2**63 - 1, n, n - 2, -n, n // 2]
    for size, start, end in itertools.product([n, 2 * n - 1], indices, indices):
        bounds = [literal([one]) for one in (start, end, 0, step)]
        (sliced,) = inferred("Slice", [Tensor(x.dtype, (size,)), *bounds], {"opset": 13})
        for value in range(size != n, 5):
            count, first, last, length = (
                dims.substitute(dim, {"n": value}) for dim in (size, start, end, *sliced.shape)
            )
            assert op.Slice(x[:count], [first], [last], [0], [step]).shape == (length,)
