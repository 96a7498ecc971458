# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Elementwise functions of one array, or of two that broadcast."""

from cython cimport floating
from libc cimport math

import numpy as np

from refgraph._kernels.layout import flat


cpdef enum Unary:
    ABS, CEIL, COS, ERF, EXP, FLOOR, LOG, NEG, RECIPROCAL, RELU, SIGMOID, SIN, SQRT, TANH

cpdef enum Binary:
    ADD, DIV, MUL, POW, SUB

cdef enum:
    MAX_RANK = 64  # NumPy's own limit

cdef struct Axis:
    Py_ssize_t size
    # How far one step along it moves in each operand: 0 where the operand is broadcast.
    Py_ssize_t a_step
    Py_ssize_t b_step


cdef enum:
    ERF_STEPS = 128  # points of the table for each unit
    ERF_END = 4  # from here on, erf is 1 in float32

cdef double[ERF_END * ERF_STEPS + 1] _erf_values, _erf_slopes


def unary(Unary function, x):
    """`function` of each element, in a new array."""
    y = np.empty(x.shape, x.dtype)
    _unary(function, flat(x), flat(y))
    return y


def binary(Binary function, a, b):
    """`function` of each pair of elements, in a new array."""
    if a.dtype != b.dtype:
        raise TypeError(f"the operands differ in dtype: {a.dtype} and {b.dtype}")
    y = np.empty(_broadcast(a.shape, b.shape), a.dtype)
    _binary(function, flat(a), flat(b), flat(y), _axes(a.shape, b.shape, y.shape))
    return y


cdef tuple _broadcast(tuple a, tuple b):
    """NumPy's own function for this stops at rank 32."""
    shape = []
    for m, n in zip(_padded(a, len(b)), _padded(b, len(a))):
        if m != n and m != 1 and n != 1:
            raise ValueError(f"the shapes {a} and {b} do not broadcast")
        shape.append(n if m == 1 else m)
    return tuple(shape)


cdef tuple _padded(tuple shape, Py_ssize_t rank):
    return (1,) * (rank - len(shape)) + shape


cdef list _axes(tuple a, tuple b, tuple shape):
    """The result's axes, innermost first. Neighbours that broadcast alike are merged into one, so
    that the inner loop is as long as it can be."""
    cdef Py_ssize_t size, a_size, b_size, a_step = 1, b_step = 1
    axes, previous = [], None
    a, b = _padded(a, len(shape)), _padded(b, len(shape))
    for size, a_size, b_size in zip(shape[::-1], a[::-1], b[::-1]):
        if size == 1:
            continue
        pattern = (a_size == 1, b_size == 1)
        if pattern == previous:
            axes[len(axes) - 1][0] *= size
        else:
            axes.append([size, 0 if a_size == 1 else a_step, 0 if b_size == 1 else b_step])
        previous, a_step, b_step = pattern, a_step * a_size, b_step * b_size
    return axes or [[1, 1, 1]]


def _unary(Unary function, const floating[::1] x, floating[::1] y):
    if y.shape[0]:
        with nogil:
            _map(function, &x[0], &y[0], y.shape[0])


cdef void _map(Unary function, const floating* x, floating* y, Py_ssize_t n) noexcept nogil:
    # The choice is made outside the loops, so that the compiler can vectorise them.
    cdef Py_ssize_t i
    cdef floating small, one = 1
    if function == Unary.ABS:
        for i in range(n):
            y[i] = math.fabsf(x[i]) if floating is float else math.fabs(x[i])
    elif function == Unary.CEIL:
        for i in range(n):
            y[i] = math.ceilf(x[i]) if floating is float else math.ceil(x[i])
    elif function == Unary.COS:
        for i in range(n):
            y[i] = math.cosf(x[i]) if floating is float else math.cos(x[i])
    elif function == Unary.ERF:
        for i in range(n):
            y[i] = _erf32(x[i]) if floating is float else math.erf(x[i])
    elif function == Unary.EXP:
        for i in range(n):
            y[i] = math.expf(x[i]) if floating is float else math.exp(x[i])
    elif function == Unary.FLOOR:
        for i in range(n):
            y[i] = math.floorf(x[i]) if floating is float else math.floor(x[i])
    elif function == Unary.LOG:
        for i in range(n):
            y[i] = math.logf(x[i]) if floating is float else math.log(x[i])
    elif function == Unary.NEG:
        for i in range(n):
            y[i] = -x[i]
    elif function == Unary.RECIPROCAL:
        for i in range(n):
            y[i] = one / x[i]
    elif function == Unary.RELU:
        for i in range(n):
            y[i] = 0 if x[i] <= 0 else x[i]  # this way round, a NaN stays
    elif function == Unary.SIGMOID:
        for i in range(n):
            # The exponent is never positive, so it cannot overflow and the left tail survives.
            small = -x[i] if x[i] > 0 else x[i]
            small = math.expf(small) if floating is float else math.exp(small)
            y[i] = (one if x[i] > 0 else small) / (one + small)
    elif function == Unary.SIN:
        for i in range(n):
            y[i] = math.sinf(x[i]) if floating is float else math.sin(x[i])
    elif function == Unary.SQRT:
        for i in range(n):
            y[i] = math.sqrtf(x[i]) if floating is float else math.sqrt(x[i])
    elif function == Unary.TANH:
        for i in range(n):
            y[i] = math.tanhf(x[i]) if floating is float else math.tanh(x[i])


cdef inline float _erf32(float x) noexcept nogil:
    """Taylor's cubic about the nearest point of a table. It is within one unit in the last place,
    as the C library's erff is, and several times faster."""
    cdef double size = math.fabs(x)
    if not size < ERF_END:
        return x if x != x else math.copysignf(1, x)
    cdef int k = <int>(size * ERF_STEPS + 0.5)
    cdef double point = <double>k / ERF_STEPS
    cdef double d = size - point
    cdef double rise = d * (1 - d * (point + d * (1 - 2 * point * point) * (1.0 / 3)))
    return math.copysignf(<float>(_erf_values[k] + _erf_slopes[k] * rise), x)


cdef void _tabulate_erf() noexcept:
    cdef int k
    cdef double point
    for k in range(ERF_END * ERF_STEPS + 1):
        point = <double>k / ERF_STEPS
        _erf_values[k] = math.erf(point)
        _erf_slopes[k] = 2 / math.sqrt(math.pi) * math.exp(-point * point)


_tabulate_erf()


def _binary(
    Binary function, const floating[::1] a, const floating[::1] b, floating[::1] y, list merged
):
    cdef Axis[MAX_RANK] axes
    cdef Py_ssize_t k, rank = len(merged)
    for k in range(rank):
        axes[k].size, axes[k].a_step, axes[k].b_step = merged[k]
    if y.shape[0]:
        with nogil:
            _walk(function, &a[0], &b[0], &y[0], axes, rank - 1)


cdef floating* _walk(
    Binary function, const floating* a, const floating* b, floating* y, Axis* axes, Py_ssize_t k
) noexcept nogil:
    """Fills in the part of the result that axes 0 to `k` span, and gives where it ends."""
    cdef Axis axis = axes[k]
    cdef Py_ssize_t i
    if k > 0:
        for i in range(axis.size):
            y = _walk(function, a + i * axis.a_step, b + i * axis.b_step, y, axes, k - 1)
        return y
    # With constant steps, the compiler makes a vectorised copy of the loops for each case.
    if axis.a_step == 0:
        _zip(function, a, 0, b, 1, y, axis.size)
    elif axis.b_step == 0:
        _zip(function, a, 1, b, 0, y, axis.size)
    else:
        _zip(function, a, 1, b, 1, y, axis.size)
    return y + axis.size


cdef inline void _zip(
    Binary function,
    const floating* a,
    Py_ssize_t a_step,
    const floating* b,
    Py_ssize_t b_step,
    floating* y,
    Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef floating base, exponent
    if function == Binary.ADD:
        for i in range(n):
            y[i] = a[i * a_step] + b[i * b_step]
    elif function == Binary.DIV:
        for i in range(n):
            y[i] = a[i * a_step] / b[i * b_step]
    elif function == Binary.MUL:
        for i in range(n):
            y[i] = a[i * a_step] * b[i * b_step]
    elif function == Binary.SUB:
        for i in range(n):
            y[i] = a[i * a_step] - b[i * b_step]
    elif function == Binary.POW and b_step == 0 and b[0] == 2:
        for i in range(n):
            y[i] = a[i] * a[i]  # as accurate as pow, and many times faster
    elif function == Binary.POW:
        for i in range(n):
            base, exponent = a[i * a_step], b[i * b_step]
            y[i] = math.powf(base, exponent) if floating is float else math.pow(base, exponent)
