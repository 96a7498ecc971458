# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Reductions and softmax. The loops see a matrix, and work along each of its rows."""

from cython cimport floating
from libc cimport math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from refgraph._kernels.layout import as_rows


cpdef enum Reduction:
    MAX, MEAN, MIN, SUM


def reduce(Reduction reduction, x, axes):
    """`x` reduced along `axes`, which the result lacks."""
    axes = normalize_axis_tuple(axes, x.ndim)
    y = np.empty([size for axis, size in enumerate(x.shape) if axis not in axes], x.dtype)
    _reduce(reduction, as_rows(x, sorted(axes)), y.reshape(-1))
    return y


def softmax(x, axis, *, bint log=False):
    """The softmax along `axis`, or its logarithm, in a new array."""
    axis = normalize_axis_index(axis, x.ndim)
    rows = as_rows(x, [axis])
    y = np.empty(rows.shape, x.dtype)
    _softmax(rows, y, log)
    return np.moveaxis(y.reshape(*x.shape[:axis], *x.shape[axis + 1:], x.shape[axis]), -1, axis)


def _reduce(Reduction reduction, const floating[:, ::1] x, floating[::1] y):
    cdef Py_ssize_t row, n = x.shape[1]
    with nogil:
        for row in range(x.shape[0]):
            if reduction == Reduction.MAX:
                y[row] = _greatest(&x[row, 0], n, 1)
            elif reduction == Reduction.MIN:
                y[row] = -_greatest(&x[row, 0], n, -1)
            elif reduction == Reduction.SUM:
                y[row] = <floating>_sum(&x[row, 0], n)
            else:
                y[row] = <floating>(_sum(&x[row, 0], n) / <double>n)


def _softmax(const floating[:, ::1] x, floating[:, ::1] y, bint log):
    cdef Py_ssize_t row
    with nogil:
        for row in range(x.shape[0]):
            _softmax_row(&x[row, 0], &y[row, 0], x.shape[1], log)


cdef void _softmax_row(const floating* x, floating* y, Py_ssize_t n, bint log) noexcept nogil:
    cdef Py_ssize_t i
    cdef floating peak = _greatest(x, n, 1)
    for i in range(n):  # shifted by the peak, no exponential overflows
        y[i] = math.expf(x[i] - peak) if floating is float else math.exp(x[i] - peak)
    cdef floating total = <floating>_sum(y, n)
    cdef floating log_total
    if log:
        log_total = <floating>math.log(total)
        for i in range(n):
            y[i] = x[i] - peak - log_total
    else:
        for i in range(n):
            y[i] /= total


cdef inline double _sum(const floating* x, Py_ssize_t n) noexcept nogil:
    """In float64 whatever the elements are, so that a long float32 sum does not drift."""
    cdef Py_ssize_t i
    cdef double total = -0.0 if n else 0.0  # adding to +0 would lose the sign of a -0
    # Four elements are added among themselves first: only the last addition waits for the total.
    for i in range(0, n - 3, 4):
        total += (<double>x[i] + x[i + 1]) + (<double>x[i + 2] + x[i + 3])
    for i in range(n - n % 4, n):
        total += x[i]
    return total


cdef inline floating _greatest(const floating* x, Py_ssize_t n, int sign) noexcept nogil:
    """The greatest of `sign * x`, or minus infinity if it is empty. A NaN wins, and +0 beats -0."""
    cdef Py_ssize_t i
    cdef floating value, best = -math.INFINITY
    for i in range(n):
        value = sign * x[i]
        if value != value:
            return value
        best = value if value > best else best
    if best == 0:
        for i in range(n):
            if x[i] == 0 and not math.signbit(sign * x[i]):
                return 0
    return best
