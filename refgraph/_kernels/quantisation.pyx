"""Quantisation that is no elementwise step: by a tensor's own range, and of a table's rows."""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport rintf
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from refgraph._kernels.executor cimport DONE, GIVE_UP, Address, Kernel, find, parts
from refgraph._kernels.fused_loops cimport element_of
from refgraph._kernels.paths cimport AS_INT4, InstructionPath, Path, Size

cdef enum:
    TASK_ELEMENTS = 16384
    PARTS = 256

MOST_PARTS = PARTS


cdef class DynamicQuantise(Kernel):
    """DynamicQuantizeLinear of a dense `x`. In the first round each task leaves the least and the
    greatest of its part in `bounds`, which is [MOST_PARTS, 2]."""

    cdef const Path* path
    cdef Address x, bounds, codes, scale, zero
    cdef Size size, each

    def __init__(self, InstructionPath path, x, bounds, codes, scale, zero):
        self.path, self.x, self.bounds = path.c, self.address(x), self.address(bounds)
        self.scale, self.zero = self.address(scale), self.address(zero)
        self.codes, self.size = self.address(codes), x.size
        self.each = max(parts(self.size, PARTS), TASK_ELEMENTS)
        self.tasks, self.rounds = parts(self.size, self.each), 2

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size first = index % self.tasks * self.each, i
        cdef Size count = min(self.each, self.size - first)
        cdef const float* x = <float*>find(bases, self.x) + first
        cdef float* bounds = <float*>find(bases, self.bounds)
        if index < self.tasks:
            self.path.bounds(x, count, bounds + 2 * index)
            return DONE if bounds[2 * index] == bounds[2 * index] else GIVE_UP
        cdef float low = 0, high = 0, scale = 1, levels = 255
        for i in range(self.tasks):
            low, high = min(low, bounds[2 * i]), max(high, bounds[2 * i + 1])
        if high > low:
            scale = (high - low) / levels
        if not FLT_MIN <= scale <= FLT_MAX:
            return GIVE_UP
        cdef float zero = min(rintf(-low / scale), levels)
        self.path.quantise(x, count, scale, zero, <uint8_t*>find(bases, self.codes) + first)
        if first == 0:
            (<float*>find(bases, self.scale))[0] = scale
            (<uint8_t*>find(bases, self.zero))[0] = <uint8_t>zero
        return DONE


cdef class GatherBlocks(Kernel):
    """GatherBlockQuantized of dense matrices, whose rows are cut into blocks. A byte of `codes` or
    `zeros` has `per_byte` codes. `zero` stands in for missing `zeros`."""

    cdef Address codes, indices, scales, zeros, out
    cdef Size table_rows, row_bytes, zero_bytes, blocks, block, columns, count, each
    cdef int bits, per_byte, flip, zero
    cdef bint long_indices, has_zeros

    def __init__(
        self, codes, indices, scales, zeros, int zero, int bits, int per_byte, Size block, out
    ):
        self.codes, self.indices = self.address(codes), self.address(indices)
        self.scales, self.out = self.address(scales), self.address(out)
        self.table_rows, self.row_bytes = codes.shape
        self.flip = 8 if element_of(codes.dtype) == AS_INT4 else 0
        self.zero, self.bits, self.per_byte = zero ^ self.flip, bits, per_byte
        self.block, self.blocks, self.columns = block, scales.shape[1], self.row_bytes * per_byte
        self.count, self.long_indices = indices.size, indices.dtype.itemsize == 8
        if zeros is not None:
            self.has_zeros, self.zeros, self.zero_bytes = True, self.address(zeros), zeros.shape[1]
        self.each = parts(TASK_ELEMENTS // 4, self.columns)
        self.tasks = parts(self.count, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef char* indices = find(bases, self.indices)
        cdef float* out
        cdef Size i
        cdef int64_t row
        for i in range(index * self.each, min((index + 1) * self.each, self.count)):
            row = (<int64_t*>indices)[i] if self.long_indices else (<int32_t*>indices)[i]
            out = <float*>find(bases, self.out) + i * self.columns
            if -self.table_rows <= row < self.table_rows:
                self.decode(bases, row + self.table_rows if row < 0 else row, out)
            else:
                memset(out, 0, self.columns * sizeof(float))
        return DONE

    cdef void decode(self, char** bases, Size row, float* out) noexcept nogil:
        cdef const uint8_t* codes = <uint8_t*>find(bases, self.codes) + row * self.row_bytes
        cdef const uint8_t* zeros = <uint8_t*>find(bases, self.zeros) + row * self.zero_bytes
        cdef const float* scales = <float*>find(bases, self.scales) + row * self.blocks
        cdef int bits = self.bits, each = self.per_byte, flip = self.flip, zero = self.zero
        cdef Size block, k
        for block in range(self.blocks):
            if self.has_zeros:
                zero = _code(zeros, block, bits, each) ^ flip
            for k in range(block * self.block, min((block + 1) * self.block, self.columns)):
                out[k] = <float>((_code(codes, k, bits, each) ^ flip) - zero) * scales[block]


cdef inline int _code(const uint8_t* row, Size k, int bits, int per_byte) noexcept nogil:
    """`per_byte` is 1, 2 or 4, so half of it is its logarithm."""
    return row[k >> (per_byte >> 1)] >> (k & (per_byte - 1)) * bits & ((1 << bits) - 1)
