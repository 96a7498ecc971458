"""Convolution and pooling, on tensors whose channels lie side by side.

A row of the result is one position of the window. Its taps point into the input, or at a stretch
of padding.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY

from refgraph._kernels.fused_loops cimport Patch
from refgraph._kernels.executor cimport Address, find, parts
from refgraph._kernels.paths cimport MOST_ROWS, InstructionPath, Size, Tile
from refgraph._kernels.products cimport Tiled, multiply

cdef enum:
    RANK = 3  # fewer spatial axes get leading ones of size 1

cdef enum:
    DENSE, WEIGHTED, LARGEST, MEAN, MEAN_OF_ELEMENTS

MODES = {
    "dense": DENSE,
    "depthwise": WEIGHTED,
    "largest": LARGEST,
    "mean": MEAN,
    "mean of elements": MEAN_OF_ELEMENTS,
}


cdef struct Tap:
    Size shift[RANK]
    Size offset


cdef inline bint _is_within(Size position, Size size) noexcept nogil:
    return <size_t>position < <size_t>size  # a negative one wraps around


cdef class Window(Tiled):
    """`x` is [batch, channels, sizes...]. At position `p`, a tap lies on `p * steps + shift`.

    `packed` is [groups, panels, taps, depth, width], or None for pooling. `columns` counts the
    result's channels in one group.
    """

    cdef int mode
    cdef Address x, bias
    cdef bint biased
    cdef Size image_stride
    cdef Size sizes[RANK]
    cdef Size strides[RANK]
    cdef Size steps[RANK]
    cdef Size counts[RANK]
    cdef Size least[RANK]
    cdef Size most[RANK]
    cdef Tap* taps
    cdef float* padding

    def __init__(
        self, InstructionPath path, mode, x, packed, bias, Size columns, counts, steps, shifts,
        code, Size threads,
    ):
        cdef int missing = RANK - len(counts), axis
        cdef Size i, channels = x.shape[1]
        self.path, self.mode, self.x = path.c, MODES[mode], self.address(x)
        self.sizes, self.strides = (1,) * missing + x.shape[2:], (0,) * missing + x.strides[2:]
        self.counts, self.steps = (1,) * missing + counts, (1,) * missing + steps
        self.image_stride = x.strides[0]
        self.batches, self.rows = 1, x.shape[0] * self.counts[0] * self.counts[1] * self.counts[2]
        self.right.taps, self.right.columns = len(shifts), columns
        self.right.depth, self.right.width = 1, path.lanes * path.vectors
        if packed is not None:
            self.right.start, self.batches = self.address(packed), packed.shape[0]
            self.right.depth, self.right.width = packed.shape[-2:]
        if bias is not None:
            self.biased, self.bias = True, self.address(bias)
        self.taps = <Tap*>PyMem_Calloc(len(shifts) + 1, sizeof(Tap))
        self.padding = <float*>PyMem_Calloc(channels, sizeof(float))
        if self.taps == NULL or self.padding == NULL:
            raise MemoryError
        for i in range(channels if self.mode == LARGEST else 0):
            self.padding[i] = -INFINITY
        for i, shift in enumerate(shifts):
            self.taps[i].shift = (0,) * missing + shift
            for axis in range(RANK):
                self.taps[i].offset += self.taps[i].shift[axis] * self.strides[axis]
                self.least[axis] = min(self.least[axis], self.taps[i].shift[axis])
                self.most[axis] = max(self.most[axis], self.taps[i].shift[axis])
        self.prepare(code, threads)

    def __dealloc__(self):
        PyMem_Free(self.taps)
        PyMem_Free(self.padding)

    cdef void point(
        self, char** bases, Size group, Size row, Size rows, const float** table
    ) noexcept nogil:
        cdef const float* x = <float*>find(bases, self.x) + group * self.right.depth
        cdef const Tap* taps = self.taps
        cdef Size count = self.right.taps, in_tile = 0, offset, tap
        cdef Size position[RANK]
        cdef Size at[RANK]
        cdef bint inside
        cdef int axis
        for axis in range(RANK - 1, -1, -1):
            position[axis], row = row % self.counts[axis], row // self.counts[axis]
        for _ in range(rows):  # `row` is now the image's number
            offset, inside = row * self.image_stride, True
            for axis in range(RANK):
                at[axis] = position[axis] * self.steps[axis]
                offset += at[axis] * self.strides[axis]
                inside &= at[axis] + self.least[axis] >= 0
                inside &= at[axis] + self.most[axis] < self.sizes[axis]
            if inside:
                for tap in range(count):
                    table[tap * MOST_ROWS + in_tile] = x + (offset + taps[tap].offset)
            else:
                for tap in range(count):
                    inside = True
                    for axis in range(RANK):
                        inside &= _is_within(at[axis] + taps[tap].shift[axis], self.sizes[axis])
                    table[tap * MOST_ROWS + in_tile] = (
                        x + (offset + taps[tap].offset) if inside else self.padding
                    )
            in_tile += 1
            if in_tile == self.tile_rows:
                table, in_tile = table + count * MOST_ROWS, 0
            for axis in range(RANK - 1, -1, -1):
                position[axis] += 1
                if position[axis] < self.counts[axis]:
                    break
                position[axis] = 0
            else:
                row += 1

    cdef void compute(
        self, char** bases, Size group, Patch patch, const float** table, float* sums
    ) noexcept nogil:
        cdef Size first = group * self.panels * self.right.width + patch.column, number
        cdef Size columns = patch.columns, depth = self.right.taps * self.right.depth
        cdef const float* panel = <float*>find(bases, self.right.start) + first * depth
        cdef const float* bias = NULL
        if self.biased:
            bias = <float*>find(bases, self.bias) + group * self.right.columns + patch.column
        if self.mode == DENSE:
            multiply(self.path, table, patch.rows, &self.right, panel, bias, sums, columns, columns)
            return
        cdef Tile tile
        tile.taps, tile.skip = self.right.taps, patch.column
        tile.weights, tile.width = panel, self.right.width
        tile.initial, tile.out_stride, tile.columns = bias, columns, columns
        for number in range(parts(patch.rows, self.tile_rows)):
            tile.stretches = table + number * tile.taps * MOST_ROWS
            tile.out = sums + number * self.tile_rows * columns
            tile.rows = min(self.tile_rows, patch.rows - number * self.tile_rows)
            if self.mode == WEIGHTED:
                self.path.weighted(&tile)
            elif self.mode == LARGEST:
                self.path.largest(&tile)
            else:
                self.path.sum(&tile)
                self.divide(&tile)

    cdef void divide(self, const Tile* tile) noexcept nogil:
        cdef Size row, i, count
        for row in range(tile.rows):
            count = tile.taps
            for i in range(tile.taps if self.mode == MEAN_OF_ELEMENTS else 0):
                count -= tile.stretches[i * MOST_ROWS + row] == self.padding
            for i in range(tile.columns):
                tile.out[row * tile.out_stride + i] /= count

    cdef Patch in_result(self, Size group, Patch patch) noexcept nogil:
        patch.column += group * self.right.columns
        return patch
