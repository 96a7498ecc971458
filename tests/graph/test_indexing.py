"""Indexing tensors and storing into parts of buffers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refgraph.dtype import DType
from refgraph.graph import Dim, ops
from tests.graph.support import assert_close, buffer, build, evaluate, execute, floats, tensor

X = floats(3, 4, 5)
POSITION = tensor(dtype=DType.int64)


@st.composite
def indices(draw):
    """An index of X in which nothing is out of range."""
    items = []
    for size in X.shape:
        low = draw(st.integers(0, size - 1))
        high = draw(st.integers(low + 1, size))
        step = draw(st.sampled_from([None, 2, 3, -1, -2]))
        first, last = (high - 1, low) if step and step < 0 else (low, high)
        start = draw(st.sampled_from([None, first, first - size]))
        stop = draw(st.sampled_from([None, last, last - size or None]))
        items.append(draw(st.sampled_from([slice(start, stop, step), low, low - size])))
    gap = draw(st.integers(0, 3))
    items[gap : gap + draw(st.integers(0, 2))] = [...]
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@settings(max_examples=150)
@given(indices(), st.booleans())
def test_loads_are_numpys(index, symbolic):
    assert_close(evaluate(lambda x: x[index], X, symbolic=symbolic), X[index])


@settings(max_examples=100)
@given(indices(), st.sampled_from([X.shape, ("a", "b", "c")]))
def test_stores_are_numpys(index, shape):
    def forward(target, x):
        target[index] = -x[index]

    found, expected = X.copy(), X.copy()
    execute(build(forward, buffer(*shape), tensor(*shape)), found, X)
    expected[index] = -X[index]
    assert_close(found, expected)


def test_symbolic_lengths():
    n = Dim("n")
    graph = build(lambda x: [x[1:], x[::2], x[:2], x[-2:], x[: n - 1], x[n // 2 :]], tensor(n))
    lengths = [type.shape[0] for type in graph.output_types]
    assert lengths == [n - 1, (n + 1) // 2, 2, 2, n - 1, n - n // 2]
    assert [len(x) for x in execute(graph, floats(5))] == [4, 3, 2, 2, 4, 3]


def test_special_forms():
    def forward(x, i):
        named = x[slice(i, None), "rest"]
        return x[3:], x[[0, 1]], x[i, None], x[i.reshape([1, 1])], x[(slice(0, i + 1), 2),], named

    assert_close(evaluate(forward, X, 1), [X[3:], X[0, 1], X[1, None], X[1], X[:2], X[1:]])


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, i: x[:4],
        lambda x, i: x[-4:],
        lambda x, i: x[4:],
        lambda x, i: x[3],
        lambda x, i: x[i],
        lambda x, i: x[(slice(i - 1, i + 1), 2),],
        lambda x, i: x[(slice(0, i), 2),],
        lambda x, i: ops.gather(x, i, 0),
    ],
)
def test_loads_are_checked_in_the_run(forward):
    graph = build(forward, tensor("n"), POSITION)
    with pytest.raises(ValueError, match="out of range"):
        execute(graph, floats(3), 3)


def test_a_store_at_a_position_that_the_run_gives():
    def forward(cache, new, i):
        cache[0, (slice(i, i + new.shape[0]), "k")] = new
        cache[1, i] = 7

    graph = build(forward, buffer(2, 4), tensor("k"), POSITION)
    cache = np.zeros((2, 4), np.float32)
    execute(graph, cache, [1.0, 2.0], 1)
    assert cache.tolist() == [[0, 1, 2, 0], [0, 7, 0, 0]]
    with pytest.raises(ValueError, match="out of range"):
        execute(graph, cache, [1.0, 2.0], 3)


def test_a_store_checks_its_stop():
    def forward(target, stop):
        target[(slice(0, stop), 2),] = np.float32([1, 2])

    with pytest.raises(ValueError, match="out of range"):
        execute(build(forward, buffer(4), POSITION), floats(4), 3)


def test_a_backward_store_from_a_position_known_in_the_run():
    def forward(place, source, start):
        place[(slice(start, None, -2), 2),] = source

    graph = build(forward, buffer(5), tensor(2), tensor(dtype=DType.int64))
    found, source = np.zeros(5, np.float32), np.float32([7, 8])
    execute(graph, found, source, np.array(3))
    assert found.tolist() == [0, 8, 0, 7, 0]
    with pytest.raises(ValueError, match="out of range"):
        execute(graph, found, source, np.array(1))
