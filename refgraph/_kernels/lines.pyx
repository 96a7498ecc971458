"""Kernels that work along one axis: ranking, running sums and interpolation."""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t,
)

from refgraph._kernels.executor cimport (
    DONE, GIVE_UP, Address, Axes, Kernel, aligned, axes_of, find, offset_of, parts,
)
from refgraph._kernels.paths cimport Size, overflowed

cdef enum:
    TASK_ELEMENTS = 16384
    ABREAST = 64

# The bits of infinity in each float type, and 0 for the integers.
RANKED = {
    "float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80 << 16, "float64": 0x7FF << 52,
    "int8": 0, "uint8": 0, "int16": 0, "int32": 0, "int64": 0,
}


# A view as lines along its last axis.
cdef struct Lines:
    Address start
    Axes axes
    Size length, stride, width


cdef Lines _lines(Kernel owner, x) except *:
    cdef Lines lines
    lines.start, lines.axes = owner.address(x), axes_of(x.shape[:-1], x.strides[:-1])
    lines.length, lines.stride, lines.width = x.shape[-1], x.strides[-1], x.dtype.itemsize
    return lines


cdef inline char* _line(char** bases, const Lines* lines, Size number) noexcept nogil:
    return find(bases, lines.start) + offset_of(&lines.axes, number) * lines.width


cdef struct Entry:
    int64_t key
    Size position


ctypedef fused Bits:
    int8_t
    uint8_t
    int16_t
    int32_t
    int64_t


cdef class Rank(Kernel):
    """The positions, and perhaps the values, of the best few along the last axis. Of equals the
    first is the better, or the last with `from_end`. `name` is the dtype's. A NaN is refused."""

    cdef Lines x, positions, values
    cdef Size count, each
    cdef int64_t infinity, flip
    cdef bint from_end, unsigned_bytes

    def __init__(self, x, name, positions, values, bint largest, bint from_end):
        self.x, self.positions = _lines(self, x), _lines(self, positions)
        if values is not None:
            self.values = _lines(self, values)
        self.infinity, self.unsigned_bytes = RANKED[name], name == "uint8"
        self.flip, self.from_end = 0 if largest else -1, from_end
        self.count, self.each = x.size // self.x.length, parts(TASK_ELEMENTS, self.x.length)
        self.tasks = parts(self.count, self.each)
        self.scratch = aligned(self.positions.length * sizeof(Entry))

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Entry* heap = <Entry*>scratch
        cdef Size number
        cdef char* x
        cdef bint ordered
        for number in range(index * self.each, min((index + 1) * self.each, self.count)):
            x = _line(bases, &self.x, number)
            if self.x.width == 4:
                ordered = _rank(self, bases, number, <int32_t*>x, heap)
            elif self.x.width == 8:
                ordered = _rank(self, bases, number, <int64_t*>x, heap)
            elif self.x.width == 2:
                ordered = _rank(self, bases, number, <int16_t*>x, heap)
            elif self.unsigned_bytes:
                ordered = _rank(self, bases, number, <uint8_t*>x, heap)
            else:
                ordered = _rank(self, bases, number, <int8_t*>x, heap)
            if not ordered:
                return GIVE_UP
        return DONE


cdef inline bint _rank(
    Rank rank, char** bases, Size number, Bits* x, Entry* heap
) noexcept nogil:
    """The heap has the best so far, with the worst of those on top."""
    cdef Size length = rank.x.length, stride = rank.x.stride, k = rank.positions.length, i, j
    cdef int64_t infinity = rank.infinity, flip = rank.flip, key, size, sign, worst = 0
    cdef int64_t unsigned_part = (<uint64_t>1 << (8 * sizeof(Bits) - 1)) - 1
    if rank.from_end:
        x, stride = x + (length - 1) * stride, -stride
    for i in range(length):
        key = x[i * stride]
        if infinity:  # a float's size and sign order it
            size, sign = key & unsigned_part, key >> 63
            if size > infinity:
                return False
            key = (size ^ sign) - sign
        key ^= flip
        if i >= k and key <= worst:
            continue
        if i >= k:
            _sink(heap, k, 0, Entry(key, i))
        else:
            heap[i] = Entry(key, i)
            for j in range(k // 2 - 1 if i == k - 1 else -1, -1, -1):
                _sink(heap, k, j, heap[j])
        worst = heap[0].key
    cdef int64_t* positions = <int64_t*>_line(bases, &rank.positions, number)
    cdef Bits* values = <Bits*>_line(bases, &rank.values, number) if rank.values.length else NULL
    for i in range(k - 1, -1, -1):
        j = heap[0].position
        positions[i * rank.positions.stride] = length - 1 - j if rank.from_end else j
        if values:
            values[i * rank.values.stride] = x[j * stride]
        _sink(heap, i, 0, heap[i])
    return True


cdef inline bint _is_worse(Entry a, Entry b) noexcept nogil:
    return (a.key < b.key) | ((a.key == b.key) & (a.position > b.position))


cdef inline void _sink(Entry* heap, Size count, Size at, Entry entry) noexcept nogil:
    cdef Size child = 2 * at + 1
    while child < count:
        child += child + 1 < count and _is_worse(heap[child + 1], heap[child])
        if not _is_worse(heap[child], entry):
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = entry


ctypedef fused Term:
    float
    double
    uint32_t
    uint64_t

ctypedef fused Total:
    double
    uint64_t


cdef class RunningSum(Kernel):
    """Along the last axis. Floats are added up in float64, and integers wrap around."""

    cdef Lines x, out
    cdef Size count, each, abreast
    cdef bint exclusive, floats

    def __init__(self, x, out, bint exclusive):
        self.x, self.out = _lines(self, x), _lines(self, out)
        self.exclusive, self.floats = exclusive, x.dtype.kind == "f"
        # Lines that lie side by side in memory go together.
        self.abreast = 1 if abs(self.x.stride) == 1 else ABREAST
        self.count = x.size // self.x.length
        self.each = parts(parts(TASK_ELEMENTS, self.x.length), self.abreast) * self.abreast
        self.tasks = parts(self.count, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size number = index * self.each, stop = min(number + self.each, self.count), count
        cdef Size run = self.x.axes.sizes[self.x.axes.count - 1]
        cdef char* x
        cdef char* out
        while number < stop:
            count = min(stop - number, run - number % run, self.abreast)
            x, out = _line(bases, &self.x, number), _line(bases, &self.out, number)
            if self.floats and self.x.width == 4:
                _add_up(self, <float*>x, <float*>out, count, <double>0)
            elif self.floats:
                _add_up(self, <double*>x, <double*>out, count, <double>0)
            elif self.x.width == 4:
                _add_up(self, <uint32_t*>x, <uint32_t*>out, count, <uint64_t>0)
            else:
                _add_up(self, <uint64_t*>x, <uint64_t*>out, count, <uint64_t>0)
            number += count
        return DONE


cdef inline void _add_up(
    RunningSum kernel, Term* x, Term* out, Size count, Total zero
) noexcept nogil:
    cdef Size x_line = kernel.x.axes.strides[kernel.x.axes.count - 1], x_step = kernel.x.stride
    cdef Size out_line = kernel.out.axes.strides[kernel.out.axes.count - 1]
    cdef Size out_step = kernel.out.stride, length = kernel.x.length - kernel.exclusive, i, j
    cdef Total totals[ABREAST]
    cdef Total total = -zero  # which keeps a first term's sign
    for j in range(count):
        totals[j], out[j * out_line] = total, <Term>zero
    out += kernel.exclusive * out_step
    for i in range(length):
        if count == 1:
            total += <Total>x[i * x_step]
            out[i * out_step] = <Term>total
        else:
            for j in range(count):
                totals[j] += <Total>x[i * x_step + j * x_line]
                out[i * out_step + j * out_line] = <Term>totals[j]


cdef class Blend(Kernel):
    """Interpolates between two dense [outer, length, inner]. `sources` and `weights` are arrays
    [result's length, taps] of intp and float32. A tap of weight zero takes no part."""

    cdef Address x, out
    cdef const Size* sources
    cdef const float* weights
    cdef Size size, length, inner, taps, count, each

    def __init__(self, x, out, sources, weights):
        self.x, self.out, self.size = self.address(x), self.address(out), x.shape[1]
        _, self.length, self.inner = out.shape
        self.kept += [sources, weights]
        self.sources = <const Size*><size_t>sources.ctypes.data
        self.weights = <const float*><size_t>weights.ctypes.data
        self.taps, self.count = weights.shape[1], out.size // self.inner
        self.each = parts(2 * TASK_ELEMENTS, self.inner * self.taps)
        self.tasks = parts(self.count, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size first = index * self.each, at = first % self.length, inner = self.inner
        cdef Size taps = self.taps, tap, i
        cdef const float* x = <float*>find(bases, self.x) + first // self.length * self.size * inner
        cdef float* out = <float*>find(bases, self.out) + first * inner
        cdef const float* source
        cdef float weight, total
        for _ in range(min(self.each, self.count - first)):
            if inner == 1:
                total = 0
                for tap in range(at * taps, (at + 1) * taps):
                    if self.weights[tap]:
                        total += self.weights[tap] * x[self.sources[tap]]
                out[0] = total
            else:
                for i in range(inner):
                    out[i] = 0
                for tap in range(at * taps, (at + 1) * taps):
                    weight, source = self.weights[tap], x + self.sources[tap] * inner
                    for i in range(inner if weight else 0):
                        out[i] += weight * source[i]
            out, at = out + inner, at + 1
            if at == self.length:
                x, at = x + self.size * inner, 0
        return GIVE_UP if overflowed() else DONE
