from refgraph._kernels.paths cimport Size

cdef enum:
    MOST_AXES = 8
    DONE = 0
    GIVE_UP = 1


# An address, as an offset in bytes from one of the run's arrays. The first of those is at 0.
cdef struct Address:
    Size base, offset


# Numbers a tensor's elements in row-major order. The strides count elements.
cdef struct Axes:
    int count
    Size sizes[MOST_AXES]
    Size strides[MOST_AXES]


cdef class Kernel:
    cdef readonly Size tasks, rounds
    cdef readonly Size scratch
    cdef list kept

    cdef Address address(self, view) except *
    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil


cdef Axes axes_of(sizes, strides) except *


cdef inline char* find(char** bases, Address address) noexcept nogil:
    return <char*>(<size_t>bases[address.base] + <size_t>address.offset)


cdef inline Size offset_of(const Axes* axes, Size index) noexcept nogil:
    cdef Size offset = 0
    cdef int axis
    for axis in range(axes.count - 1, 0, -1):
        offset += index % axes.sizes[axis] * axes.strides[axis]
        index //= axes.sizes[axis]
    return offset + index * axes.strides[0]


cdef inline Size parts(Size total, Size each) noexcept nogil:
    return (total + each - 1) // each


cdef inline Size aligned(Size size) noexcept nogil:
    return parts(size, 64) * 64
