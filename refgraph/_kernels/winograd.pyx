"""A convolution of 3 x 3 taps by Winograd's algorithm, on tensors whose channels lie side by side.

A tile of 4 x 4 results takes 36 products for each pair of channels, where the direct way takes 144.
The transforms would spread an infinity or a NaN over a tile, so the kernel gives up on one.
"""

from libc.string cimport memset

from refgraph._kernels.executor cimport DONE, GIVE_UP, Kernel, aligned, parts
from refgraph._kernels.fused_loops cimport LoopBody, Patch, assemble
from refgraph._kernels.layers cimport (
    FAR_POINT, NEAR_POINT, Layers, Outputs, View, element, layers_of, view_of,
)
from refgraph._kernels.paths cimport MOST_ROWS, InstructionPath, Path, Size, Tile, overflowed

cdef enum:
    POINTS = 36
    CHUNK_TILES = 28  # about so many share one reading of the weights
    PATCH_ELEMENTS = 2048
    WIDEST = 64  # panel


cdef class TransformWeights(Kernel):
    """From [maps, channels, 3, 3] to [panels, 36, channels, width]."""

    cdef View source, target

    def __init__(self, source, target):
        self.source, self.target = view_of(self, source), view_of(self, target)
        self.tasks = self.target.shape[0]

    cdef int task(self, char** bases, Size panel, char* scratch) noexcept nogil:
        cdef Size width = self.target.shape[3], first = panel * width, channel, i, j
        cdef double taps[9][WIDEST]
        cdef double half[18][WIDEST]
        cdef double whole[6][WIDEST]
        cdef const Size* strides = self.source.strides
        cdef float* at
        memset(taps, 0, sizeof(taps))
        for channel in range(self.source.shape[1]):
            for j in range(min(width, self.source.shape[0] - first)):
                at = <float*>element(bases, &self.source, first + j, channel, 0)
                for i in range(9):
                    taps[i][j] = at[i // 3 * strides[2] + i % 3 * strides[3]]
            for i in range(3):
                _at_points(taps[i], half[i], 3 * WIDEST, width)
            for i in range(POINTS):
                if i % 6 == 0:
                    _at_points(half[i // 2], whole[0], WIDEST, width)
                at = <float*>element(bases, &self.target, panel, i, channel)
                for j in range(width):
                    at[j] = <float>whole[i % 6][j]
        return DONE


cdef inline void _at_points(const double* taps, double* out, Size apart, Size count) noexcept nogil:
    """Three taps as a polynomial, at each point, over that point's distances from the others."""
    cdef double near = NEAR_POINT * NEAR_POINT, far = FAR_POINT * FAR_POINT, a, b, c
    cdef double by_near = 0.5 / (near * (near - far)), by_far = 0.5 / (far * (far - near))
    cdef Size i
    for i in range(count):
        a, b, c = taps[i], taps[apart + i], taps[2 * apart + i]
        out[i] = a * (1 / (near * far))
        out[apart + i] = (a + near * c + NEAR_POINT * b) * by_near
        out[2 * apart + i] = (a + near * c - NEAR_POINT * b) * by_near
        out[3 * apart + i] = (a + far * c + FAR_POINT * b) * by_far
        out[4 * apart + i] = (a + far * c - FAR_POINT * b) * by_far
        out[5 * apart + i] = c


cdef class Winograd(Kernel):
    """`x` is [batch, channels, height, width], and `before` is its padding above and to the left.
    `shape` is the result's. A task makes a chunk of tiles for some panels of the weights."""

    cdef const Path* path
    cdef const Layers* layers
    cdef LoopBody body
    cdef View x, weights, bias
    cdef Size top, left, maps, height, width, across, down, tiles, chunks, splits, run
    cdef Size depth, in_plane, out_plane, inputs_size, products_size, sums_size

    def __init__(self, InstructionPath path, x, weights, bias, before, shape, code, Size threads):
        self.path, self.layers = path.c, layers_of(path.c)
        self.x, self.weights = view_of(self, x), view_of(self, weights)
        self.bias, (self.top, self.left) = view_of(self, bias), before
        _, self.maps, self.height, self.width = shape
        self.down, self.across = parts(self.height, 4), parts(self.width, 4)
        self.tiles = self.x.shape[0] * self.down * self.across
        self.chunks = parts(self.tiles, CHUNK_TILES)
        if threads < self.chunks < 8 * threads:  # so that none waits for the last
            self.chunks = min(parts(self.chunks, threads) * threads, self.tiles)
        self.splits = min(parts(threads, self.chunks), self.weights.shape[0])
        self.tasks = self.chunks * self.splits
        cdef Size chunk = parts(self.tiles, self.chunks), panel = self.weights.shape[3]
        self.run = PATCH_ELEMENTS // (4 * panel)
        self.body = assemble(self, self.path, code, PATCH_ELEMENTS)
        # The odd cache line keeps the planes out of each other's sets.
        self.depth = parts(self.x.shape[1], 16) * 16
        self.in_plane = (chunk * self.depth // 16 | 1) * 16
        self.out_plane = (parts(chunk * panel, 16) | 1) * 16
        self.inputs_size, self.products_size = POINTS * self.in_plane, POINTS * self.out_plane
        self.sums_size = max(4 * PATCH_ELEMENTS, self.depth)
        self.scratch = (self.inputs_size + self.products_size + self.sums_size) * sizeof(float)
        self.scratch += aligned(self.body.scratch)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size chunk = index // self.splits, split = index % self.splits, panel, tile
        cdef Size first = self.tiles * chunk // self.chunks, panels = self.weights.shape[0]
        cdef Size count = self.tiles * (chunk + 1) // self.chunks - first
        cdef float* inputs = <float*>scratch
        cdef float* products = inputs + self.inputs_size
        cdef float* sums = products + self.products_size
        memset(sums, 0, self.depth * sizeof(float))  # for the time being, it is the padding
        for tile in range(count):
            self.gather(bases, first + tile, sums, inputs + tile * self.depth)
        for panel in range(panels * split // self.splits, panels * (split + 1) // self.splits):
            self.multiply(bases, panel, count, inputs, products)
            if self.finish(bases, panel, first, count, products, sums) != DONE:
                return GIVE_UP
        return DONE

    cdef void gather(self, char** bases, Size tile, const float* zeros, float* out) noexcept nogil:
        cdef const float* pixels[POINTS]
        cdef Size top = tile // self.across % self.down * 4 - self.top, i, j
        cdef Size left = tile % self.across * 4 - self.left
        cdef float* image = <float*>element(bases, &self.x, tile // (self.across * self.down), 0, 0)
        for i in range(6):
            for j in range(6):
                pixels[6 * i + j] = zeros
                if 0 <= top + i < self.x.shape[2] and 0 <= left + j < self.x.shape[3]:
                    pixels[6 * i + j] = (
                        image + (top + i) * self.x.strides[2] + (left + j) * self.x.strides[3]
                    )
        self.layers.transform_inputs(pixels, self.x.shape[1], out, self.in_plane)

    cdef void multiply(
        self, char** bases, Size panel, Size count, const float* inputs, float* products
    ) noexcept nogil:
        cdef const float* rows[MOST_ROWS]
        cdef Size width = self.weights.shape[3], lanes = self.path.lanes, point, number, first, i
        cdef Size groups = parts(count, self.path.tile_rows(width))
        cdef Tile tile
        memset(&tile, 0, sizeof(Tile))
        tile.stretches, tile.taps, tile.depth = rows, 1, self.x.shape[1]
        tile.width = tile.columns = tile.out_stride = width
        for point in range(POINTS):
            tile.weights, first = <float*>element(bases, &self.weights, panel, point, 0), 0
            for number in range(groups):
                tile.rows = count // groups + (number < count % groups)
                for i in range(tile.rows):
                    rows[i] = inputs + point * self.in_plane + (first + i) * self.depth
                tile.out = products + point * self.out_plane + first * width
                # The first groups fetch the next point's weights between them.
                tile.ahead = tile.weights
                if number * lanes < width:
                    tile.ahead += tile.depth * (width + number * lanes)
                self.path.product(&tile)
                first += tile.rows

    cdef int finish(
        self, char** bases, Size panel, Size first, Size count, const float* products, float* sums
    ) noexcept nogil:
        """Makes the results of each run of tiles that lie side by side, for the epilogue."""
        cdef Size width = self.weights.shape[3], done = 0, run, left, band, top, i
        cdef float* value
        cdef Outputs tile
        cdef Patch patch
        patch.column, tile.plane = panel * width, self.out_plane
        tile.bias = <float*>element(bases, &self.bias, patch.column, 0, 0)
        tile.channels = patch.columns = min(width, self.maps - patch.column)
        while done < count:
            band, left = (first + done) // self.across, (first + done) % self.across * 4
            top, run = band % self.down * 4, min(count - done, self.across - left // 4, self.run)
            tile.height = min(self.height - top, 4)
            tile.out_row = patch.rows = min(4 * run, self.width - left)
            for i in range(run):
                tile.products = products + (done + i) * width
                tile.out = sums + 4 * i * tile.channels
                tile.width = min(tile.out_row - 4 * i, 4)
                if not self.layers.transform_outputs(&tile):
                    return GIVE_UP
            if overflowed():
                return GIVE_UP
            for i in range(tile.height):
                patch.row = (band // self.down * self.height + top + i) * self.width + left
                value = sums + i * patch.rows * patch.columns
                if self.body.run(bases, patch, &value, <char*>(sums + self.sums_size)) != DONE:
                    return GIVE_UP
            done += run
        return DONE
