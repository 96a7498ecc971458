"""Kernels that only move elements, of any dtype up to eight bytes."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from refgraph._kernels.executor cimport (
    DONE, GIVE_UP, Address, Axes, Kernel, axes_of, find, offset_of, parts,
)
from refgraph._kernels.paths cimport InstructionPath, Path, Size, grid

cdef enum:
    TASK_ELEMENTS = 16384


cdef class Copy(Kernel):
    """Between two places of the shape [batch..., rows, columns]."""

    cdef const Path* path
    cdef Address source, target
    cdef Axes source_batch, target_batch
    cdef Size width, rows, columns, source_row, source_column, target_row, target_column
    cdef Size block_rows, block_columns, blocks, each

    def __init__(self, InstructionPath path, source, target):
        self.path, self.width = path.c, source.dtype.itemsize
        self.source, self.target = self.address(source), self.address(target)
        self.source_batch = axes_of(source.shape[:-2], source.strides[:-2])
        self.target_batch = axes_of(target.shape[:-2], target.strides[:-2])
        self.rows, self.columns = source.shape[-2:]
        self.source_row, self.source_column = source.strides[-2:]
        self.target_row, self.target_column = target.strides[-2:]
        # Square blocks suit a transposition.
        self.block_columns = min(self.columns, TASK_ELEMENTS // min(self.rows, 128 if self.source_row == 1 else 1))
        self.block_rows = min(self.rows, TASK_ELEMENTS // self.block_columns)
        self.blocks = source.size // (self.rows * self.columns)
        self.blocks *= parts(self.rows, self.block_rows) * parts(self.columns, self.block_columns)
        self.each = TASK_ELEMENTS // (self.block_rows * self.block_columns)
        self.tasks = parts(self.blocks, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size across = parts(self.columns, self.block_columns), down = parts(self.rows, self.block_rows)
        cdef Size number, batch, row, column, rows, columns
        cdef char* source
        cdef char* target
        for number in range(index * self.each, min((index + 1) * self.each, self.blocks)):
            batch = number // (across * down)
            row, column = number // across % down * self.block_rows, number % across * self.block_columns
            rows, columns = min(self.block_rows, self.rows - row), min(self.block_columns, self.columns - column)
            source = find(bases, self.source) + self.width * (
                offset_of(&self.source_batch, batch) + row * self.source_row + column * self.source_column
            )
            target = find(bases, self.target) + self.width * (
                offset_of(&self.target_batch, batch) + row * self.target_row + column * self.target_column
            )
            if self.width == 4:
                self.path.copy(
                    rows, columns, grid(target, self.target_row, self.target_column),
                    grid(source, self.source_row, self.source_column),
                )
            elif self.width == 1:
                _block(self, <uint8_t*>target, <uint8_t*>source, rows, columns)
            elif self.width == 2:
                _block(self, <uint16_t*>target, <uint16_t*>source, rows, columns)
            else:
                _block(self, <uint64_t*>target, <uint64_t*>source, rows, columns)
        return DONE


ctypedef fused Element:
    uint8_t
    uint16_t
    uint64_t


cdef inline void _block(Copy copy, Element* target, Element* source, Size rows, Size columns) noexcept nogil:
    cdef Size to_step = copy.target_column, from_step = copy.source_column, i
    for _ in range(rows):
        if to_step == 1 and from_step == 1:
            memcpy(target, source, columns * sizeof(Element))
        else:
            for i in range(columns):
                target[i * to_step] = source[i * from_step]
        target += copy.target_row
        source += copy.source_row


cdef class Indexed(Kernel):
    """Gathers pieces of `data` into the dense `listed`, or with `scatter` writes them back in order.

    Piece `i` starts at element `i` of `starts`, a view of `data`, moved along the axes of `picked`
    by one tuple of the dense `indices`. Those are used again from the first when they run out.
    """

    cdef Address data, listed, indices
    cdef Axes starts, picked
    cdef Size width, piece, pieces, tuples, each
    cdef bint narrow, scatter

    def __init__(self, starts, picked, indices, listed, bint scatter=False):
        self.data, self.listed, self.indices = self.address(starts), self.address(listed), self.address(indices)
        self.starts, self.picked = axes_of(starts.shape, starts.strides), axes_of(picked.shape, picked.strides)
        self.width, self.narrow, self.scatter = listed.dtype.itemsize, indices.dtype.itemsize == 4, scatter
        self.pieces, self.tuples = starts.size, indices.size // self.picked.count
        self.piece = listed.size // self.pieces * self.width
        self.each = self.pieces if scatter else parts(4 * TASK_ELEMENTS, self.piece + 32)
        self.tasks = parts(self.pieces, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef char* indices = find(bases, self.indices)
        cdef Size number, offset, at
        cdef int64_t position
        cdef int axis
        cdef char* inside
        cdef char* outside
        for number in range(index * self.each, min((index + 1) * self.each, self.pieces)):
            offset = offset_of(&self.starts, number)
            for axis in range(self.picked.count):
                at = number % self.tuples * self.picked.count + axis
                position = (<int32_t*>indices)[at] if self.narrow else (<int64_t*>indices)[at]
                if position < 0:
                    position += self.picked.sizes[axis]
                if position < 0 or position >= self.picked.sizes[axis]:
                    return GIVE_UP
                offset += position * self.picked.strides[axis]
            inside, outside = find(bases, self.data) + offset * self.width, find(bases, self.listed) + number * self.piece
            if self.scatter:
                memcpy(inside, outside, self.piece)
            else:
                memcpy(outside, inside, self.piece)
        return DONE
