"""The compiled wrappers on their own: what they refuse, and that their stubs tell the truth."""

import ast
import importlib
import inspect
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from refgraph import _kernels
from refgraph._kernels.elementwise import Binary, Unary, binary, unary
from refgraph._kernels.rows import Reduction, reduce, softmax

X = np.ones((2, 3), np.float32)

WRAPPERS = {
    "unary": lambda x: unary(Unary.EXP, x),
    "binary": lambda x: binary(Binary.ADD, x, x),
    "reduce": lambda x: reduce(Reduction.SUM, x, [0]),
    "softmax": lambda x: softmax(x, 0),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("dtype", ["int32", "float16", "object", X.dtype.newbyteorder()])
def test_other_dtypes_are_refused(wrapper, dtype):
    with pytest.raises(TypeError, match="float32 or float64"):
        WRAPPERS[wrapper](X.astype(dtype))


def test_operands_must_fit_each_other():
    with pytest.raises(TypeError, match="differ in dtype"):
        binary(Binary.ADD, X, X.astype(np.float64))
    with pytest.raises(ValueError, match="do not broadcast"):
        binary(Binary.ADD, X, X.T)


def test_axes_must_exist_and_differ():
    with pytest.raises(ValueError, match="out of bounds"):
        reduce(Reduction.SUM, X, [2])
    with pytest.raises(ValueError, match="repeated"):
        reduce(Reduction.SUM, X, [0, -2])
    with pytest.raises(ValueError, match="out of bounds"):
        softmax(X, -3)


def test_every_way_of_broadcasting_pairs_the_right_elements():
    shapes = [np.where(mask, (2, 3, 4, 5), 1) for mask in np.ndindex(2, 2, 2, 2)]
    arrays = [np.arange(shape.prod(), dtype=np.float32).reshape(shape) for shape in shapes]
    for a in arrays:
        for b in arrays:
            np.testing.assert_array_equal(binary(Binary.SUB, 1000 * a, b), 1000 * a - b)


def test_float32_erf_is_within_one_unit_in_the_last_place():
    x = np.concatenate([np.linspace(-4.5, 4.5, 200_001), np.geomspace(1e-45, 1, 10_000)])
    x = x.astype(np.float32)
    exact = scipy.special.erf(x.astype(np.float64))
    np.testing.assert_array_max_ulp(unary(Unary.ERF, x), exact.astype(np.float32), maxulp=1)


def test_the_highest_rank_works():
    a = np.arange(2.0).reshape(2, *[1] * 63)
    assert binary(Binary.MUL, a, np.arange(3.0)).squeeze().tolist() == [[0, 0, 0], [0, 1, 2]]


@pytest.mark.parametrize("source", sorted(Path(_kernels.__file__).parent.glob("*.pyx")))
def test_the_stub_matches_the_compiled_module(source):
    module = importlib.import_module(f"{_kernels.__name__}.{source.stem}")
    stated = {}
    for item in ast.parse(source.with_suffix(".pyi").read_text()).body:
        if isinstance(item, ast.FunctionDef):
            stated[item.name] = [arg.arg for arg in (*item.args.args, *item.args.kwonlyargs)]
        elif isinstance(item, ast.ClassDef):
            stated[item.name] = [line.targets[0].id for line in item.body]
    found = {
        name: list(x.__members__ if isinstance(x, type(Enum)) else inspect.signature(x).parameters)
        for name, x in vars(module).items()
        if callable(x) and x.__module__ == module.__name__ and not name.startswith("_")
    }
    assert stated == found
