import numpy as np

from tests.operators.breaks import node


def codes(*shape):
    return np.ones(shape, np.uint8)


def linear(a=(2, 3), b=(3, 4), a_zero=(), a_scale=None, y=()):
    scale = np.ones(a_zero if a_scale is None else a_scale, np.float32)
    left, right = (codes(*a), scale, codes(*a_zero)), (codes(*b), 1.0, codes())
    return node("QLinearMatMul", *left, *right, np.ones(y, np.float32), codes(*y))


BREAKS = {
    "MatMulInteger.C1": node("MatMulInteger", codes(), codes(2)),
    "MatMulInteger.C2": node("MatMulInteger", codes(2, 3), codes(2, 3)),
    "MatMulInteger.C3": node("MatMulInteger", codes(2, 1, 1), codes(3, 1, 1)),
    "MatMulInteger.C4": node("MatMulInteger", codes(2, 3), codes(3, 4), codes(3)),
    "QLinearMatMul.C1": linear(a=()),
    "QLinearMatMul.C2": linear(a=(2, 2)),
    "QLinearMatMul.C3": linear(a=(2, 2, 3), b=(3, 3, 4)),
    "QLinearMatMul.C4": linear(a_zero=(1, 3)),
    "QLinearMatMul.C5": linear(a_zero=(2,), a_scale=()),
    "QLinearMatMul.C6": linear(y=(2,)),
}
