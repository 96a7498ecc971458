"""ArgMax, ArgMin, TopK, CumSum, Resize and Einsum. None depends on the instruction path."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.engine.support import check, check_canonical, check_threads, check_whole, normal

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
X = normal((2, 3, 5, 7))


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_ranks_with_ties(dtype):
    x = np.rint(normal((3, 40, 5))).astype(np.int64).astype(dtype)
    for axis, flag in [(1, 0), (-1, 1)]:
        check_canonical("ArgMax", x, axis=axis, select_last_index=flag, keepdims=flag)
        check_canonical("ArgMin", x, axis=axis, select_last_index=1 - flag)
        for k in (1, 4, x.shape[axis]):
            check_canonical("TopK", x, [k], axis=axis, largest=flag, constant=[1], outputs=2)


def test_ranks_of_special_values():
    x = np.float32([-0.0, -np.inf, 0.0, 1e-45, np.inf, -0.0, -1e-45, np.inf])
    for largest in (0, 1):
        check_canonical("TopK", x, [8], largest=largest, constant=[1], outputs=2)
    check_canonical("ArgMin", np.array([0, 2**63 - 1, -(2**63)]))
    for op in ("ArgMax", "ArgMin"):
        check_canonical(op, np.float32([1, np.nan, 2, -np.nan]), on_kernels=False)
        check_canonical(op, np.float32([[1, 2], [-np.nan, 3], [4, np.nan]]), on_kernels=False)
        for shape in [(3, 65), (97,), (34,)]:
            check_canonical(op, normal(shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_running_sums(dtype):
    x = normal((3, 4, 67))
    x = (x * 2**29).astype(np.int64).astype(dtype) if np.dtype(dtype).kind != "f" else dtype(x)
    for axis, exclusive, reverse in itertools.product([0, 1, -1], [0, 1], [0, 1]):
        check_canonical("CumSum", x, axis, exclusive=exclusive, reverse=reverse, constant=[1])


def test_running_sums_of_special_values():
    check_canonical(
        "CumSum", np.float32([-0.0, 3e38, 3e38, -3e38, np.inf, -np.inf]), 0, constant=[1]
    )
    check_canonical("CumSum", np.float32([5]), 0, exclusive=1, constant=[1])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize(mode):
    def resize(*targets, **options):
        check_whole("Resize", X, *targets, mode=mode, constant=[1, 2, 3], **options)

    for transform in ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]:
        options = {"coordinate_transformation_mode": transform}
        resize(None, np.float32([1, 1.1, 2, 0.6]), opset=13, **options)
        resize(None, None, [1, 16], axes=[1, -1], **options)
    resize(None, None, [2, 3, 2, 3], antialias=1, exclude_outside=1)
    resize(np.float32([]), np.float32([]), [2, 3, 9, 7], opset=11)
    resize(None, None, list(X.shape))


def test_resize_to_sizes_beside_empty_scales_that_are_fed():
    check_whole(
        "Resize", X, np.float32([]), np.float32([]), [2, 3, 8, 9], mode="cubic", constant=[3]
    )


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_sixteen_bits(dtype):
    check_whole("CumSum", X.astype(dtype), 2, constant=[1])
    check_whole("Resize", X.astype(dtype), None, None, [2, 3, 8, 9], mode="linear", constant=[3])
    check("Einsum", X.astype(dtype), X[0, 0].astype(dtype), equation="abcd,ed->eca")


def test_a_tap_of_weight_zero_takes_no_part():
    options = {"mode": "linear", "coordinate_transformation_mode": "asymmetric", "constant": [2]}
    x = np.float32([[1, np.inf, 3], [np.nan, 5, 6]])
    check_canonical("Resize", x, None, np.float32([2, 2]), **options)


def test_threads():
    x = normal((90, 700))
    check_threads("TopK", x, [9], constant=[1], outputs=2)
    check_threads("CumSum", x, 0, constant=[1])
    check_threads("Resize", x, None, None, [131, 900], mode="linear", constant=[3])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 8), (2, 3, 7, 8)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 6)]),
        ("ij,jk->ki", [(3, 1), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(9,), (9,)]),
        (",ij->j", [(), (3, 4)]),
        ("iji->j", [(3, 4, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ijk->kij", [(2, 3, 4)]),
        ("ab,bc,cd,e->da", [(2, 3), (3, 4), (4, 5), (6,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = (normal(shape, seed=seed) for seed, shape in enumerate(shapes))
    check("Einsum", *operands, equation=equation)
