# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""The compiled twins of `oracle/plain_loops.py`, which says what each one means."""

from libc.float cimport DBL_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset


cdef Py_ssize_t one_length(tuple lengths) except -1:
    if min(lengths) != max(lengths):
        raise ValueError(f"the arrays differ in length: {lengths}")
    return lengths[0]


cdef inline int64_t rank(double x) noexcept:
    """Orders magnitudes, with NaN last. The sign of a difference of two can be gathered with `|`,
    which a compiler vectorises on any target."""
    cdef int64_t bits
    x = fabs(x)
    memcpy(&bits, &x, 8)
    return bits


def displace(
    const double[::1] x, const float[::1] noise, const double[::1] radius, double most,
    double[::1] out,
):
    cdef Py_ssize_t i
    cdef int64_t room = 0
    cdef double moved
    for i in range(one_length((len(x), len(noise), len(radius), len(out)))):
        moved = x[i] + noise[i] * radius[i]
        moved = x[i] if radius[i] == 0 else moved
        out[i] = moved
        room |= rank(most) - 1 - rank(moved)
    return room >= 0


def sum_radius(
    const double[::1] size, const double[::1] total, double per_size, double per_total,
    double[::1] out,
):
    cdef Py_ssize_t i
    cdef double magnitude
    for i in range(one_length((len(size), len(total), len(out)))):
        magnitude = fabs(total[i])
        out[i] = per_size * size[i] + per_total * (magnitude if magnitude < INFINITY else 0)


def mark_outside(
    const float[::1] got, const double[::1] exact, const double[::1] radius, double radii,
    uint8_t[::1] out,
):
    cdef Py_ssize_t i, count = 0
    cdef Py_ssize_t length = one_length((len(got), len(exact), len(radius), len(out)))
    cdef int64_t room = 0
    cdef double reach
    for i in range(length):
        reach = radii * radius[i]
        room |= (rank(reach) - rank(got[i] - exact[i])) | (rank(DBL_MAX) - rank(reach))
    if room >= 0:  # the usual case
        memset(&out[0], 0, length)
        return 0
    for i in range(length):
        reach = radii * radius[i]
        if fabs(got[i] - exact[i]) <= reach and reach < INFINITY:
            out[i] = False
        else:
            out[i] = got[i] != <float>exact[i] and not (got[i] == 0 and fabs(exact[i]) < FLT_MIN)
            count += out[i]
    return count


def take_in(
    const double[::1] offset, const double[::1] scaled, const uint8_t[::1] finite,
    double[::1] low, double[::1] high, uint8_t[::1] varied, double[::1] total,
):
    cdef Py_ssize_t i
    cdef double x, least, greatest
    lengths = len(offset), len(scaled), len(finite), len(low), len(high), len(varied), len(total)
    for i in range(one_length(lengths)):
        x, least, greatest = offset[i], low[i], high[i]
        if fabs(x) < INFINITY:
            varied[i] |= (x != least) & (x != greatest) & (least < greatest)
            total[i] += scaled[i] * scaled[i]
        elif finite[i]:
            continue
        if least != least:
            least = x
        if greatest != greatest:
            greatest = x
        low[i] = x if x < least else least
        high[i] = x if x > greatest else greatest


def covered(
    const double[::1] offset, const double[::1] rms, double spreads, const double[::1] low,
    const double[::1] high, uint8_t[::1] out,
):
    cdef Py_ssize_t i
    cdef double x, reach
    for i in range(one_length((len(offset), len(rms), len(low), len(high), len(out)))):
        x, reach = offset[i], spreads * rms[i]
        out[i] = ((low[i] <= x) | (-reach <= x)) & ((x <= high[i]) | (x <= reach))


def largest_gaps(const double[::1] got, const double[::1] due):
    cdef Py_ssize_t i
    cdef double gap, share, absolute = 0, relative = 0
    for i in range(one_length((len(got), len(due)))):
        gap = fabs(got[i] - due[i])
        if gap != gap:
            if got[i] == due[i] or (got[i] != got[i] and due[i] != due[i]):
                continue
            gap = INFINITY
        absolute = gap if gap > absolute else absolute
        if due[i] != 0:
            share = gap / fabs(due[i])
            if not share <= relative:
                relative = share if share == share else INFINITY
    return absolute, relative
