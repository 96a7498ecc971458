from refgraph._kernels.fused_loops cimport Patch, LoopBody
from refgraph._kernels.executor cimport Address, Axes, Kernel
from refgraph._kernels.paths cimport Path, Size, Tile


# A right operand as `Pack` leaves it: [panels][taps][depth][width].
cdef struct Panels:
    Address start
    Size taps, depth, width, columns


cdef class Tiled(Kernel):
    cdef const Path* path
    cdef LoopBody body
    cdef Panels right
    cdef Size batches, rows, tile_rows, chunk, chunks, panels, panels_each, splits
    cdef Size span  # how many panels make a patch
    cdef Size table_size, sums_size, patch_rows

    cdef void prepare(self, code, Size threads) except *
    cdef void cut(self, Size threads) noexcept
    cdef void point(
        self, char** bases, Size batch, Size row, Size rows, const float** table
    ) noexcept nogil
    cdef void compute(
        self, char** bases, Size batch, Patch patch, const float** table, float* sums
    ) noexcept nogil
    cdef Patch in_result(self, Size batch, Patch patch) noexcept nogil


cdef class Product(Tiled):
    cdef Address left
    cdef Axes left_rows, right_batch

    cdef const float* matrix(self, char** bases, Size batch) noexcept nogil


cdef void multiply(
    const Path* path, const float** table, Size rows, const Panels* right, const float* panel,
    const float* bias, float* out, Size out_stride, Size columns,
) noexcept nogil

cdef void sweep(
    const Path* path, Tile* tile, const float** table, Size rows, float* out, const float* ahead,
    Size vectors,
) noexcept nogil
