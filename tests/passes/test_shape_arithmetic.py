"""Graphs that are dense in what the layout patterns look for, run on empty tensors too."""

import itertools
import random

import numpy as np
import pytest

import refgraph
from tests.passes.support import optimised, results
from tests.support import assert_same, program

STEPS = [
    "{y} = Transpose({x})",
    "{y} = Flatten<axis = 1>({x})",
    "{y} = Unsqueeze({x}, {k})",
    "{y} = Squeeze({x}, {k})",
    "{y} = Add({x}, {z})",
    "{y} = Concat<axis = 0>({x}, {z})",
    "{y} = Slice({x}, {k}, {a}, {axis})",
    "{y}t = Concat<axis = 0>({a}, {b})  {y} = Reshape({x}, {y}t)",
    "{y}t = Concat<axis = 0>({a}, {b}, {k})  {y} = Reshape({x}, {y}t)",
    "{y}t = Concat<axis = 0>({a}, rest)  {y} = Reshape<allowzero = 1>({x}, {y}t)",
    "{y}t = Concat<axis = 0>({a}, rest)  {y} = Reshape({x}, {y}t)",
    "{y}t = Concat<axis = 0>({a}, {b})  {y} = Expand({x}, {y}t)",
    "{y}t = Shape({z})  {y} = Reshape({x}, {y}t)",
    "{y}t = Shape({z})  {y} = Expand({x}, {y}t)",
    "{y}t = Shape({x})  {size} = Gather({y}t, {axis})",
    "{y}t = Shape({x})  {size} = Gather({y}t, {k})",
    "{size} = Mul({a}, {b})",
    "{size} = Sub({a}, {b})",
]
HEAD = """g (float[n,m] p, float[m,n,2] q) => ({outputs})
  <int64[1] rest = {{-1}}, int64[1] k0 = {{0}}, int64[1] k1 = {{1}}, int64[1] k2 = {{2}}>
  {{ s = Shape(p)  n = Gather(s, k0)  m = Gather(s, k1)  {body} }}"""


def feeds(n, m):
    values = np.arange(2 * n * m, dtype=np.float32)
    return {"p": values[: n * m].reshape(n, m), "q": values.reshape(m, n, 2)}


def grown(rng):
    """A graph that runs for at least one size."""
    tensors, sizes, lines = ["p", "q"], ["n", "m"], []
    numbers, witness = ["rest", "k0", "k1", "k2"], feeds(rng.choice([0, 1, 2]), rng.choice([1, 2]))
    for i in range(14):
        step = rng.choice(STEPS)
        names = {"x": rng.choice(tensors[-2:]), "z": rng.choice(tensors), "y": f"v{i}"}
        names |= {key: rng.choice(sizes * 2 + numbers) for key in "ab"}
        names |= {"k": rng.choice(numbers), "axis": rng.choice(["k0", "rest"]), "size": f"v{i}"}
        body = "\n".join([*lines, step.format(**names)])
        try:
            results(program(HEAD.format(outputs=f"v{i}", body=body)), witness)
        except refgraph.RefgraphError:
            continue
        lines = [body]
        (sizes if "{size}" in step else tensors).append(f"v{i}")
    return program(HEAD.format(outputs=f"{tensors[-1]}, {sizes[-1]}", body="".join(lines)))


@pytest.mark.parametrize("seed", range(40))
def test_every_run_that_had_a_result_keeps_it(seed):
    old = grown(random.Random(seed))
    before, after = refgraph.compile(old), refgraph.compile(optimised(old))
    for n, m in itertools.product(range(3), repeat=2):
        try:
            expected = before.run(feeds(n, m))
        except refgraph.RunError:
            continue
        for found, due in zip(after.run(feeds(n, m)), expected, strict=True):
            assert_same(found, due)
