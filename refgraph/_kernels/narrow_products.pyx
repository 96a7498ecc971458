"""Products whose right operand stays in few bits: 16-bit floats, or codes of 4 or 8 bits."""

cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from refgraph._kernels.executor cimport (
    DONE, Address, Axes, Kernel, axes_of, find, offset_of, parts,
)
from refgraph._kernels.fused_loops cimport Patch, element_of
from refgraph._kernels.paths cimport (
    AS_INT4, AS_INT8, CodeTile, Element,
    InstructionPath, Path, Size, Tile, Weights,
)
from refgraph._kernels.products cimport Product, sweep

cdef enum:
    DECODED_DEPTH = 256  # of a panel, at a time; whole words
    TASK_ELEMENTS = 16384


cdef uint8_t _sign_bit(view) except? 1:
    """An exclusive or with it makes signed codes unsigned, and keeps their differences."""
    cdef Element element = element_of(view.dtype)
    return 128 if element == AS_INT8 else 8 if element == AS_INT4 else 0


cdef class PackCodes(Kernel):
    """From codes, as [batch..., bytes, columns], to [batch..., panels, 1, lines, width].

    A byte of the source has `per_byte` codes of `bits` bits. The target has words of unsigned codes
    of `target_bits` bits; or floats, if that is 32. For an exact product, its last two lines get
    the columns' sums, and `zeros`, which is [batch..., 1, columns].
    """

    cdef Address source, target, zeros
    cdef Axes batch, zeros_batch
    cdef Size codes, row, column, columns, zeros_column, panels, lines, width, total, each
    cdef int bits, per_byte, target_bits
    cdef uint8_t flip
    cdef bint exact

    def __init__(self, source, int bits, int per_byte, target, int target_bits, zeros=None):
        self.source, self.target = self.address(source), self.address(target)
        self.bits, self.per_byte, self.target_bits = bits, per_byte, target_bits
        self.flip, self.exact = _sign_bit(source), zeros is not None
        self.batch = axes_of(source.shape[:-2], source.strides[:-2])
        self.codes, self.columns = source.shape[-2] * per_byte, source.shape[-1]
        self.row, self.column = source.strides[-2:]
        self.panels, _, self.lines, self.width = target.shape[-4:]
        if self.exact:
            self.zeros, self.zeros_column = self.address(zeros), zeros.strides[-1]
            self.zeros_batch = axes_of(zeros.shape[:-2], zeros.strides[:-2])
        self.total = target.size // (self.lines * self.width)
        self.each = parts(TASK_ELEMENTS, self.lines * self.width)
        self.tasks = parts(self.total, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size size = self.lines * self.width, number, first, columns, i
        cdef const uint8_t* source
        cdef uint32_t* out
        for number in range(index * self.each, min((index + 1) * self.each, self.total)):
            first = number % self.panels * self.width
            columns = min(self.width, self.columns - first)
            source = <uint8_t*>find(bases, self.source) + first * self.column
            source += offset_of(&self.batch, number // self.panels)
            out = <uint32_t*>find(bases, self.target) + number * size
            memset(out, 0, size * sizeof(uint32_t))
            self.fill(source, out, columns)
            if self.exact:
                out += size - self.width
                source = <uint8_t*>find(bases, self.zeros) + first * self.zeros_column
                source += offset_of(&self.zeros_batch, number // self.panels)
                for i in range(columns):
                    out[i] = source[i * self.zeros_column] ^ self.flip
                _add_up_bytes(out + self.width - size, self.lines - 2, self.width)
        return DONE

    @cython.final
    cdef void fill(self, const uint8_t* source, uint32_t* out, Size columns) noexcept nogil:
        cdef int per_word = 32 // self.target_bits, flip = self.flip, shift, place
        cdef Size codes = min(self.codes, self.lines * per_word), column = self.column, done = 0
        cdef Size k, i
        cdef uint32_t mask = (1 << self.bits) - 1
        cdef const uint8_t* row
        cdef uint32_t* line
        if self.row == 1 and self.per_byte * self.target_bits == 8 and not flip:
            done = codes // per_word  # the source has the words already
            for k in range(done):
                for i in range(columns):
                    memcpy(&out[k * self.width + i], source + 4 * k + i * column, 4)
        for k in range(done * per_word, codes):
            row, line = source + k // self.per_byte * self.row, out + k // per_word * self.width
            shift, place = k % self.per_byte * self.bits, k % per_word * self.target_bits
            if per_word == 1:
                for i in range(columns):
                    (<float*>line)[i] = (row[i * column] >> shift & mask) ^ flip
            elif column == 1:
                for i in range(columns):
                    line[i] |= ((row[i] >> shift & mask) ^ flip) << place
            else:
                for i in range(columns):
                    line[i] |= ((row[i * column] >> shift & mask) ^ flip) << place


cdef void _add_up_bytes(uint32_t* panel, Size lines, Size width) noexcept nogil:
    """Into the line after them."""
    cdef uint32_t* sums = panel + lines * width
    cdef uint32_t word
    cdef Size line, i
    for line in range(lines):
        for i in range(width):
            word = panel[line * width + i]
            sums[i] += (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24)


def row_words(InstructionPath path, int bits, Size depth, Size block):
    """How long `Arrange` makes a row."""
    return path.c.codes.row_words(bits, depth, block)


cdef class Arrange(Kernel):
    """Prepares the rows of `left`, which is [rows..., depth], for a product with codes. Bytes come
    with `zeros`, one for each row. Floats are rounded to int8, in blocks of `block`."""

    cdef const Path* path
    cdef Address left, zeros, target
    cdef Axes left_rows, zeros_rows
    cdef Size rows, depth, block, words, each
    cdef int bits
    cdef uint8_t flip

    def __init__(self, InstructionPath path, left, zeros, int bits, Size block, target):
        self.path, self.bits, self.block = path.c, bits, block
        self.left, self.target = self.address(left), self.address(target)
        self.left_rows = axes_of(left.shape[:-1], left.strides[:-1])
        self.depth, (self.rows, self.words) = left.shape[-1], target.shape
        if not block:
            self.flip, self.zeros = _sign_bit(left) ^ 128, self.address(zeros)
            self.zeros_rows = axes_of(zeros.shape, zeros.strides)
        self.each = parts(TASK_ELEMENTS // 4 if block else TASK_ELEMENTS, self.depth)
        self.tasks = parts(self.rows, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef char* left = find(bases, self.left)
        cdef int32_t* out
        cdef Size row, at
        cdef uint8_t zero
        for row in range(index * self.each, min((index + 1) * self.each, self.rows)):
            at = offset_of(&self.left_rows, row)
            out = <int32_t*>find(bases, self.target) + row * self.words
            if self.block:
                self.path.codes.arrange_scaled(
                    self.bits, <float*>left + at, self.depth, self.block, out
                )
            else:
                zero = find(bases, self.zeros)[offset_of(&self.zeros_rows, row)]
                self.path.codes.arrange_exact(<uint8_t*>left + at, self.depth, self.flip, zero, out)
        return DONE


cdef class _NarrowProduct(Product):
    """`right` is a `Narrow`."""

    cdef Weights weights
    cdef Address scales, zeros
    cdef bint has_zeros

    def __init__(self, InstructionPath path, left, right, code, Size threads):
        super().__init__(path, left, right.panels, right.columns, code, threads, right.depth)
        self.weights.element, self.weights.depth = element_of(right.element), right.depth
        self.weights.panel_bytes = right.panels.shape[-2] * self.right.width
        self.weights.panel_bytes *= <Size>right.panels.dtype.itemsize
        if right.scales is not None:
            self.scales, self.weights.blocks = self.address(right.scales), right.scales.shape[-2]
            self.weights.block, self.has_zeros = right.block, not isinstance(right.zeros, float)
            if self.has_zeros:
                self.zeros = self.address(right.zeros)
            else:
                self.weights.zero = right.zeros

    cdef Weights found(self, char** bases, Size batch) noexcept nogil:
        cdef Weights weights = self.weights
        weights.panels = <const char*>self.matrix(bases, batch)
        weights.scales = <float*>find(bases, self.scales)
        weights.zeros = <float*>find(bases, self.zeros) if self.has_zeros else NULL
        return weights


cdef class DecodedProduct(_NarrowProduct):
    """In float32. A few hundred rows of a panel are decoded at a time, and stay in the cache."""

    cdef Size decoded_at

    def __init__(self, InstructionPath path, left, right, code, Size threads):
        super().__init__(path, left, right, code, threads)
        cdef Size size = DECODED_DEPTH * self.right.width * sizeof(float)
        self.decoded_at = self.sums_size // sizeof(float)
        self.sums_size += size
        self.scratch += size

    cdef void compute(
        self, char** bases, Size batch, Patch patch, const float** table, float* sums
    ) noexcept nogil:
        cdef Weights weights = self.found(bases, batch)
        cdef Size first = patch.column // self.right.width, panel, column
        if self.rows == 1:
            self.path.one_row(&weights, table[0], first, sums, patch.columns)
            return
        cdef Tile tile
        tile.weights, tile.width = sums + self.decoded_at, self.right.width
        tile.out_stride = patch.columns
        for panel in range(parts(patch.columns, tile.width)):
            column = panel * tile.width
            tile.columns = min(tile.width, patch.columns - column)
            self.multiply(&weights, first + panel, &tile, table, patch.rows, sums + column)

    @cython.final
    cdef void multiply(
        self, const Weights* weights, Size panel, Tile* tile, const float** table, Size rows,
        float* out,
    ) noexcept nogil:
        cdef Size depth = weights.depth
        cdef Size each = parts(parts(depth, parts(depth, DECODED_DEPTH)), 8) * 8
        cdef const char* codes = weights.panels + panel * weights.panel_bytes
        cdef const char* following
        cdef Size vectors = parts(weights.panel_bytes, depth * self.path.lanes * 4)
        tile.skip = 0
        while tile.skip < depth:
            tile.depth = min(each, depth - tile.skip)
            self.path.decode(weights, panel, tile.skip, tile.depth, <float*>tile.weights)
            following = codes + weights.panel_bytes * (tile.skip + tile.depth) // depth
            sweep(self.path, tile, table, rows, out, <float*>following, vectors)
            tile.skip += tile.depth


cdef class IntegerProduct(_NarrowProduct):
    """`left` is what `Arrange` made. Without scales, the epilogue starts from int32."""

    cdef Size words

    def __init__(self, InstructionPath path, left, right, code, Size threads):
        super().__init__(path, left, right, code, threads)
        self.words = left.shape[-1]

    cdef void point(
        self, char** bases, Size batch, Size row, Size rows, const float** table
    ) noexcept nogil:
        table[0] = <float*>find(bases, self.left) + (batch * self.rows + row) * self.words

    cdef void compute(
        self, char** bases, Size batch, Patch patch, const float** table, float* sums
    ) noexcept nogil:
        cdef Weights weights = self.found(bases, batch)
        cdef CodeTile tile
        tile.weights, tile.rows, tile.stride = &weights, <const int32_t*>table[0], self.words
        tile.count, tile.columns, tile.out = patch.rows, patch.columns, sums
        tile.panel = patch.column // self.right.width
        if weights.block:
            self.path.codes.scaled(&tile)
        else:
            self.path.codes.exact(&tile)
