"""Kernels that only move elements, of any dtype up to eight bytes."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from refgraph._kernels.executor cimport (
    DONE, GIVE_UP, Address, Axes, Kernel, axes_of, find, offset_of, parts,
)
from refgraph._kernels.paths cimport InstructionPath, Path, Size, grid

cdef enum:
    TASK_ELEMENTS = 16384


cdef class Copy(Kernel):
    """Between two views of the shape [batch..., rows, columns]."""

    cdef const Path* path
    cdef Address source, target
    cdef Axes source_batch, target_batch
    cdef Size width, rows, columns, source_row, source_column, target_row, target_column
    cdef Size block_rows, block_columns, blocks, each

    def __init__(self, InstructionPath path, source, target):
        cdef Size size = source.size
        if not size:
            return
        self.path, self.width = path.c, source.dtype.itemsize
        self.source, self.target = self.address(source), self.address(target)
        self.source_batch = axes_of(source.shape[:-2], source.strides[:-2])
        self.target_batch = axes_of(target.shape[:-2], target.strides[:-2])
        self.rows, self.columns = source.shape[-2:]
        self.source_row, self.source_column = source.strides[-2:]
        self.target_row, self.target_column = target.strides[-2:]
        # Square blocks suit a transposition.
        cdef Size least_rows = min(self.rows, 128) if self.source_row == 1 else 1
        self.block_columns = min(self.columns, TASK_ELEMENTS // least_rows)
        self.block_rows = min(self.rows, TASK_ELEMENTS // self.block_columns)
        self.blocks = size // (self.rows * self.columns)
        self.blocks *= parts(self.rows, self.block_rows) * parts(self.columns, self.block_columns)
        self.each = TASK_ELEMENTS // (self.block_rows * self.block_columns)
        self.tasks = parts(self.blocks, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size across = parts(self.columns, self.block_columns)
        cdef Size down = parts(self.rows, self.block_rows)
        cdef Size number, batch, row, column, rows, columns
        cdef char* source
        cdef char* target
        for number in range(index * self.each, min((index + 1) * self.each, self.blocks)):
            batch = number // (across * down)
            row = number // across % down * self.block_rows
            column = number % across * self.block_columns
            rows = min(self.block_rows, self.rows - row)
            columns = min(self.block_columns, self.columns - column)
            source = find(bases, self.source) + self.width * (
                offset_of(&self.source_batch, batch)
                + row * self.source_row + column * self.source_column
            )
            target = find(bases, self.target) + self.width * (
                offset_of(&self.target_batch, batch)
                + row * self.target_row + column * self.target_column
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


cdef inline void _block(
    Copy copy, Element* target, Element* source, Size rows, Size columns
) noexcept nogil:
    cdef Size to_step = copy.target_column, from_step = copy.source_column, i
    for _ in range(rows):
        if to_step == 1 and from_step == 1:
            memcpy(target, source, columns * sizeof(Element))
        else:
            for i in range(columns):
                target[i * to_step] = source[i * from_step]
        target += copy.target_row
        source += copy.source_row


cdef class Ramp(Kernel):
    """Writes `start + i * step` to element `i` of a dense vector of integers."""

    cdef Address target
    cdef uint64_t start, step
    cdef Size count, width

    def __init__(self, start, step, target):
        self.start, self.step = start & 0xFFFFFFFFFFFFFFFF, step & 0xFFFFFFFFFFFFFFFF
        self.target, self.count = self.address(target), target.shape[0]
        self.width, self.tasks = target.dtype.itemsize, parts(self.count, TASK_ELEMENTS)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef char* target = find(bases, self.target)
        cdef uint64_t value
        cdef Size i
        for i in range(index * TASK_ELEMENTS, min((index + 1) * TASK_ELEMENTS, self.count)):
            value = self.start + i * self.step
            if self.width == 8:
                (<uint64_t*>target)[i] = value
            elif self.width == 4:
                (<int32_t*>target)[i] = <int32_t>value
            elif self.width == 2:
                (<uint16_t*>target)[i] = <uint16_t>value
            else:
                (<uint8_t*>target)[i] = <uint8_t>value
        return DONE


cdef class Indexed(Kernel):
    """Gathers pieces of `data` into the dense `listed`; `scatter` writes them back, in order.

    Piece `i` starts at element `i` of `starts`, a view of `data`, moved along the axes of `picked`
    by one tuple of the dense `indices`. Those are used again from the first when they run out.
    """

    cdef Address data, listed, indices
    cdef Axes starts, picked
    cdef Size width, piece, pieces, index_count, each  # the first two in bytes
    cdef bint narrow, scatter

    def __init__(self, starts, picked, indices, listed, bint scatter=False):
        self.data, self.listed = self.address(starts), self.address(listed)
        self.indices, self.narrow = self.address(indices), indices.dtype.itemsize == 4
        self.starts = axes_of(starts.shape, starts.strides)
        self.picked = axes_of(picked.shape, picked.strides)
        self.width, self.scatter = listed.dtype.itemsize, scatter
        self.pieces, self.index_count = starts.size, indices.size
        self.piece = listed.size // self.pieces * self.width
        self.each = self.pieces if scatter else parts(4 * TASK_ELEMENTS, self.piece + 32)
        self.tasks = parts(self.pieces, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size length = self.starts.sizes[self.starts.count - 1], count
        cdef Size number = index * self.each, stop = min(number + self.each, self.pieces)
        while number < stop:
            count = min(stop - number, length - number % length)
            if self.move(bases, number, count) != DONE:
                return GIVE_UP
            number += count
        return DONE

    @cython.final
    cdef int move(self, char** bases, Size first, Size count) noexcept nogil:
        """Pieces whose starts lie along one axis, so that finding them takes no division."""
        cdef Size width = self.width, piece = self.piece, axes = self.picked.count, axis
        cdef Size start = offset_of(&self.starts, first), offset
        cdef Size stride = self.starts.strides[self.starts.count - 1]
        cdef Size at = first * axes % self.index_count
        cdef char* indices = find(bases, self.indices)
        cdef char* data = find(bases, self.data)
        cdef char* listed = find(bases, self.listed) + first * piece
        cdef int64_t position
        for _ in range(count):
            offset = start
            for axis in range(axes):
                position = (<int32_t*>indices)[at] if self.narrow else (<int64_t*>indices)[at]
                if position < 0:
                    position += self.picked.sizes[axis]
                if position < 0 or position >= self.picked.sizes[axis]:
                    return GIVE_UP
                offset += position * self.picked.strides[axis]
                at += 1
            if at == self.index_count:
                at = 0
            if self.scatter:
                memcpy(data + offset * width, listed, piece)
            elif piece == 4:  # with a constant size it is no call
                memcpy(listed, data + offset * width, 4)
            else:
                memcpy(listed, data + offset * width, piece)
            start += stride
            listed += piece
        return DONE
