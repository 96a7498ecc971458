from refgraph._kernels.executor cimport Address, Axes, Kernel
from refgraph._kernels.paths cimport MOST_LANES, Element, Map, Path, RowFunction, Size


# A matrix in memory, whose rows may lie along several axes.
cdef struct Matrix:
    Address start
    Axes rows
    Size column
    Element element
    Size bytes  # of an element


cdef struct Step:
    int action
    const Map* map
    const RowFunction* row_function
    int target
    int sources[3]  # registers; -1 for the numbers below
    float numbers[3][MOST_LANES]
    bint by_row
    int on_overflow
    Matrix matrix


# Some rows and columns of a fused loop's values.
cdef struct Patch:
    Size row, rows, column, columns


cdef class LoopBody:
    cdef const Path* path
    cdef Step* steps
    cdef int count, result
    cdef bint abreast
    cdef Size register_size, scratch

    cdef int run(self, char** bases, Patch patch, float** value, char* scratch) noexcept nogil


cdef Element element_of(dtype) except *
cdef LoopBody assemble(Kernel owner, const Path* path, code, Size elements)
