"""Matrix products: packing the right operand, GEMM with a fused loop as epilogue, and attention.

The left operand is never packed. A table points at its rows, which lets a convolution use the same
loop with no unfolded copy: there a row is made of one stretch of channels for each tap.
"""

from libc.math cimport fmaf, isfinite
from libc.string cimport memset

from refgraph._kernels.fused_loops cimport assemble
from refgraph._kernels.executor cimport (
    DONE, GIVE_UP, Axes, aligned, axes_of, find, offset_of, parts,
)
from refgraph._kernels.paths cimport (
    AS_FLOAT32, MOST_ROWS, InstructionPath, Tile, Weights, grid, overflowed,
)

cdef enum:
    BLOCK_DEPTH = 512  # of a panel that is used for all a chunk's rows before the next is read
    CHUNK_ROWS = 144
    TABLE_ENTRIES = 16384
    PATCH_ELEMENTS = 1536
    TASK_PRODUCTS = 200000  # fewer are not worth another thread
    TASK_WEIGHTS = 16384  # likewise, where reading them takes longer than multiplying
    SPAN_COLUMNS = 64


def panel_width(InstructionPath path, Size columns):
    """The widest, unless one that is nearly as wide divides the columns evenly."""
    cdef Size vectors = parts(columns, path.lanes), each
    for each in range(path.vectors, 2, -1):
        if vectors % each == 0:
            return each * path.lanes
    return min(vectors, path.vectors) * path.lanes


cdef class Pack(Kernel):
    """From [batch..., taps..., depth, columns] to panels. `finite` refuses infinity and NaN."""

    cdef const Path* path
    cdef Address source, target
    cdef Axes batch, taps
    cdef Size tap_count, depth, columns, width, row, column, panels, total, each
    cdef bint finite

    def __init__(self, InstructionPath path, source, target, int tap_axes=0, bint finite=False):
        cdef int first = len(source.shape) - 2 - tap_axes
        self.path, self.finite = path.c, finite
        self.source, self.target = self.address(source), self.address(target)
        self.batch = axes_of(source.shape[:first], source.strides[:first])
        self.taps = axes_of(source.shape[first:-2], source.strides[first:-2])
        self.columns, (self.row, self.column) = source.shape[-1], source.strides[-2:]
        self.panels, self.tap_count, self.depth, self.width = target.shape[-4:]
        cdef Size size = self.tap_count * self.depth * self.width
        self.total, self.each = target.size // size, parts(16384, size)
        self.tasks = parts(self.total, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size size = self.depth * self.width, number, first, columns, tap, i
        cdef float* source
        cdef float* out
        for number in range(index * self.each, min((index + 1) * self.each, self.total)):
            first = number % self.panels * self.width
            columns = min(self.width, self.columns - first)
            source = <float*>find(bases, self.source) + first * self.column
            source += offset_of(&self.batch, number // self.panels)
            for tap in range(self.tap_count):
                out = <float*>find(bases, self.target) + (number * self.tap_count + tap) * size
                if columns < self.width:
                    memset(out, 0, size * sizeof(float))
                self.path.copy(
                    self.depth, columns, grid(out, self.width, 1),
                    grid(source + offset_of(&self.taps, tap), self.row, self.column),
                )
                for i in range(size if self.finite else 0):
                    if not isfinite(out[i]):
                        return GIVE_UP
        return DONE


cdef void multiply(
    const Path* path, const float** table, Size rows, const Panels* right, const float* panel,
    const float* bias, float* out, Size out_stride, Size columns,
) noexcept nogil:
    """The rows in `table`, which is [tiles][taps][MOST_ROWS], times one panel."""
    cdef Size height = path.tile_rows(right.width), tap = 0, number, size
    cdef Size blocks = parts(right.depth, BLOCK_DEPTH), depth = parts(right.depth, blocks)
    cdef Size taps = max(BLOCK_DEPTH // right.depth, 1)
    cdef Tile tile
    tile.width, tile.out_stride, tile.columns = right.width, out_stride, columns
    tile.weights, tile.skip = panel, 0
    while True:
        tile.taps, tile.depth = min(taps, right.taps - tap), min(depth, right.depth - tile.skip)
        size = tile.taps * tile.depth
        for number in range(parts(rows, height)):
            tile.stretches = table + (number * right.taps + tap) * MOST_ROWS
            tile.out = out + number * height * out_stride
            tile.rows = min(height, rows - number * height)
            if tile.weights == panel:
                tile.initial, tile.initial_stride = bias, 0
            else:
                tile.initial, tile.initial_stride = tile.out, out_stride
            # The first tiles fetch the next block between them, a vector for each step.
            tile.ahead = tile.weights
            if number * path.lanes < right.width:
                tile.ahead += size * (right.width + number * path.lanes)
            path.product(&tile)
        tile.weights += size * right.width
        tile.skip += tile.depth
        if tile.skip == right.depth:
            tap, tile.skip = tap + tile.taps, 0
            if tap == right.taps:
                return


cdef class Tiled(Kernel):
    """A batch of results with `rows` rows. A task makes a chunk of those, panel by panel, and runs
    the epilogue on each while it is still in cache."""

    cdef void prepare(self, code, Size threads) except *:
        cdef Size entries = max(self.right.taps, 1) * MOST_ROWS  # of a tile's table
        self.tile_rows = self.path.tile_rows(self.right.width)
        self.panels = parts(self.right.columns, self.right.width)
        self.cut(threads)
        self.splits = parts(self.panels, self.panels_each)
        self.tasks = self.batches * self.chunks * self.splits
        cdef Size columns = self.span * self.right.width
        self.patch_rows = PATCH_ELEMENTS // columns
        self.body = assemble(self, self.path, code, PATCH_ELEMENTS)
        self.table_size = aligned(self.chunk // self.tile_rows * entries * sizeof(float*))
        self.sums_size = aligned(self.chunk * columns * sizeof(float))
        self.scratch = self.table_size + self.sums_size + self.body.scratch

    cdef void cut(self, Size threads) noexcept:
        """Chooses a task's rows and panels, for about `wanted` tasks."""
        cdef Size taps = max(self.right.taps, 1), entries = taps * MOST_ROWS
        cdef Size products = self.batches * self.rows * self.right.columns * self.right.depth * taps
        cdef Size wanted = min(max(products // TASK_PRODUCTS, 1), 8 * threads if threads > 1 else 1)
        cdef Size most_tiles = max(TABLE_ENTRIES // entries, 1)
        self.chunks = parts(self.rows, min(CHUNK_ROWS, most_tiles * self.tile_rows))
        if self.batches * self.chunks * self.panels < min(wanted, 2 * threads):
            self.chunks = parts(min(wanted, 2 * threads), self.batches * self.panels)
        if self.chunks > 1 and self.chunks * self.panels * self.batches < 8 * threads:
            self.chunks = parts(self.chunks, threads) * threads  # so that none waits for the last
        self.chunk = parts(parts(self.rows, self.chunks), self.tile_rows) * self.tile_rows
        self.chunks = parts(self.rows, self.chunk)
        self.panels_each = max(self.panels // parts(wanted, self.batches * self.chunks), 1)
        self.span = 1

    cdef void point(
        self, char** bases, Size batch, Size row, Size rows, const float** table
    ) noexcept nogil:
        """Fills the table for these rows."""

    cdef void compute(
        self, char** bases, Size batch, Patch patch, const float** table, float* sums
    ) noexcept nogil:
        """Makes a dense patch, which lies within `span` panels."""

    cdef Patch in_result(self, Size batch, Patch patch) noexcept nogil:
        patch.row += batch * self.rows
        return patch

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef const float** table = <const float**>scratch
        cdef float* sums = <float*>(scratch + self.table_size)
        cdef float* value
        cdef char* registers = scratch + self.table_size + self.sums_size
        cdef Size batch = index // (self.splits * self.chunks)
        cdef Size first = index % self.splits * self.panels_each, done
        cdef Size end = min((first + self.panels_each) * self.right.width, self.right.columns)
        cdef Patch patch, part
        patch.row = index // self.splits % self.chunks * self.chunk
        patch.rows = min(self.chunk, self.rows - patch.row)
        self.point(bases, batch, patch.row, patch.rows, table)
        patch.column = first * self.right.width
        while patch.column < end:
            patch.columns = min(self.span * self.right.width, end - patch.column)
            self.compute(bases, batch, patch, table, sums)
            if overflowed():  # the exact sum may be finite
                return GIVE_UP
            part, done = self.in_result(batch, patch), 0
            while done < patch.rows:
                part.rows = min(self.patch_rows, patch.rows - done)
                value = sums + done * patch.columns
                if self.body.run(bases, part, &value, registers) != DONE:
                    return GIVE_UP
                part.row += part.rows
                done += part.rows
            patch.column += patch.columns
        return DONE


cdef Panels _panels(Kernel owner, packed, Size columns) except *:
    cdef Panels panels
    panels.start, panels.columns = owner.address(packed), columns
    panels.taps, panels.depth, panels.width = packed.shape[-3:]
    return panels


cdef void _point_at(
    const float* start, const Axes* axes, Size row, Size rows, const float** table
) noexcept nogil:
    cdef Size i
    for i in range(rows):
        table[i] = start + offset_of(axes, row + i)


cdef void sweep(
    const Path* path, Tile* tile, const float** table, Size rows, float* out, const float* ahead,
    Size vectors,
) noexcept nogil:
    """The rows that `table` lists, times the part of a panel that `tile` has. The tiles are about
    equally high, since one of two rows waits for its own sums. The first ones fetch `ahead`
    between them: `vectors` for each row of the part."""
    cdef Size tiles = parts(rows, path.tile_rows(tile.width)), number
    cdef Size height = rows // tiles, higher = rows % tiles
    tile.taps, tile.initial_stride = 1, tile.out_stride
    for number in range(tiles):
        tile.stretches, tile.rows, tile.out = table, height + (number < higher), out
        tile.initial = out if tile.skip else NULL
        tile.ahead = ahead + number * tile.depth * path.lanes if number < vectors else tile.weights
        path.product(tile)
        table += tile.rows
        out += tile.rows * tile.out_stride


cdef class Product(Tiled):
    """`left` is [rows..., depth], and dense along the last axis. Its rows are shared out equally
    among the matrices of `packed`, which is [batch..., panels, 1, depth, width]. A subclass whose
    operands are of other shapes gives the `depth`."""

    def __init__(
        self, InstructionPath path, left, packed, Size columns, code, Size threads, Size depth=0
    ):
        self.path, self.left = path.c, self.address(left)
        self.right = _panels(self, packed, columns)
        self.left_rows = axes_of(left.shape[:-1], left.strides[:-1])
        self.right_batch = axes_of(packed.shape[:-4], packed.strides[:-4])
        self.batches = 1
        for size in packed.shape[:-4]:
            self.batches *= <Size>size
        self.rows = left.size // left.shape[-1] // self.batches
        self.right.depth = depth or self.right.depth
        self.prepare(code, threads)

    cdef void cut(self, Size threads) noexcept:
        Tiled.cut(self, threads)
        cdef Size weights = self.batches * self.right.columns * self.right.depth, wanted
        if self.rows <= self.tile_rows:
            # Long stretches of memory are read fastest, so the tasks are few, and equal.
            wanted = min(parts(weights, TASK_WEIGHTS), threads * parts(weights, 1 << 21))
            self.panels_each = parts(self.panels, parts(wanted, self.batches))
        self.span = max(SPAN_COLUMNS, PATCH_ELEMENTS // self.rows) // self.right.width
        self.span = parts(self.panels_each, parts(self.panels_each, self.span))

    cdef void point(
        self, char** bases, Size batch, Size row, Size rows, const float** table
    ) noexcept nogil:
        cdef const float* left = <float*>find(bases, self.left)
        _point_at(left, &self.left_rows, batch * self.rows + row, rows, table)

    cdef void compute(
        self, char** bases, Size batch, Patch patch, const float** table, float* sums
    ) noexcept nogil:
        cdef const float* panel = self.matrix(bases, batch) + patch.column * self.right.depth
        cdef Panels some = self.right
        cdef Weights weights
        if self.rows == 1 and some.width == self.path.lanes * self.path.vectors:
            weights.element, weights.panels, weights.depth = AS_FLOAT32, <char*>panel, some.depth
            weights.panel_bytes = some.depth * some.width * sizeof(float)
            self.path.one_row(&weights, table[0], 0, sums, patch.columns)
        else:
            some.columns = patch.columns
            _all_panels(self.path, table, patch.rows, &some, panel, sums, patch.columns)

    cdef const float* matrix(self, char** bases, Size batch) noexcept nogil:
        return <float*>find(bases, self.right.start) + offset_of(&self.right_batch, batch)


cdef class SmallProduct(Kernel):
    """Of two matrices as they lie, into a dense one. Packing them would cost more than this."""

    cdef Address left, right, out
    cdef Size rows, depth, columns, left_row, left_column, right_row, right_column
    cdef bint fused

    def __init__(self, InstructionPath path, left, right, out):
        self.fused = path.name != "portable"  # so that it rounds as a tile does
        self.left, self.right, self.out = self.address(left), self.address(right), self.address(out)
        (self.rows, self.depth), self.columns, self.tasks = left.shape, right.shape[1], 1
        self.left_row, self.left_column = left.strides
        self.right_row, self.right_column = right.strides

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef const float* left = <float*>find(bases, self.left)
        cdef const float* right = <float*>find(bases, self.right)
        cdef float* out = <float*>find(bases, self.out)
        cdef float a, b, total
        cdef Size row, column, i
        for row in range(self.rows):
            for column in range(self.columns):
                total = 0
                for i in range(self.depth):
                    a = left[row * self.left_row + i * self.left_column]
                    b = right[i * self.right_row + column * self.right_column]
                    total = fmaf(a, b, total) if self.fused else a * b + total
                out[row * self.columns + column] = total
        return GIVE_UP if overflowed() else DONE


cdef class Attention(Product):
    """A product whose epilogue needs whole rows. With `values`, which is packed too, the epilogue's
    result is multiplied by those into `out`, and so the scores never leave the cache."""

    cdef Panels values
    cdef Axes values_batch, out_batch
    cdef Address out
    cdef Size out_row

    def __init__(
        self, InstructionPath path, left, packed, Size columns, code, values=None, out=None
    ):
        super().__init__(path, left, packed, columns, code, 1)
        self.chunk = min(self.rows, 24 if columns > 64 else 48)
        self.chunks = parts(self.rows, self.chunk)
        self.body = assemble(self, self.path, code, self.chunk * columns)
        self.table_size = aligned(self.chunk * sizeof(float*))
        self.sums_size = aligned(self.chunk * columns * sizeof(float))
        self.tasks = self.batches * self.chunks
        self.scratch = self.table_size + self.sums_size + self.body.scratch
        if values is not None:
            self.values = _panels(self, values, out.shape[-1])
            self.values_batch = axes_of(values.shape[:-4], values.strides[:-4])
            self.out, self.out_row = self.address(out), out.strides[-2]
            self.out_batch = axes_of(out.shape[:-2], out.strides[:-2])

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef const float** table = <const float**>scratch
        cdef float* scores = <float*>(scratch + self.table_size)
        cdef Size batch = index // self.chunks, row = index % self.chunks * self.chunk
        cdef Size rows = min(self.chunk, self.rows - row)
        cdef char* registers = scratch + self.table_size + self.sums_size
        cdef const float* keys = self.matrix(bases, batch)
        cdef Axes dense
        self.point(bases, batch, row, rows, table)
        _all_panels(self.path, table, rows, &self.right, keys, scores, self.right.columns)
        cdef Patch patch = self.in_result(batch, Patch(row, rows, 0, self.right.columns))
        if overflowed() or self.body.run(bases, patch, &scores, registers) != DONE:
            return GIVE_UP
        if not self.values.columns:
            return DONE
        dense.count, dense.strides[0] = 1, self.right.columns
        _point_at(scores, &dense, 0, rows, table)
        _all_panels(
            self.path, table, rows, &self.values,
            <float*>find(bases, self.values.start) + offset_of(&self.values_batch, batch),
            <float*>find(bases, self.out) + offset_of(&self.out_batch, batch) + row * self.out_row,
            self.out_row,
        )
        return GIVE_UP if overflowed() else DONE


cdef void _all_panels(
    const Path* path, const float** table, Size rows, const Panels* right, const float* matrix,
    float* out, Size out_stride,
) noexcept nogil:
    cdef Size column = 0, each = parts(right.depth, parts(right.depth, BLOCK_DEPTH))
    cdef const float* following
    cdef Tile tile
    tile.weights, tile.width, tile.out_stride = matrix, right.width, out_stride
    while column < right.columns:
        tile.skip, tile.columns = 0, min(right.width, right.columns - column)
        while tile.skip < right.depth:
            tile.depth = min(each, right.depth - tile.skip)
            following = tile.weights + tile.depth * right.width
            sweep(path, &tile, table, rows, out + column, following, right.width // path.lanes)
            tile.weights, tile.skip = following, tile.skip + tile.depth
        column += right.width
