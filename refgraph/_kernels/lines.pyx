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


cdef inline Size _apart(const Lines* lines) noexcept nogil:
    return lines.axes.strides[lines.axes.count - 1]


cdef inline Size _together(const Lines* lines, Size number, Size stop, Size most) noexcept nogil:
    """How many lines from this one on are evenly spaced. Those of a strided axis share their cache
    lines, and so are best read abreast."""
    cdef Size run = lines.axes.sizes[lines.axes.count - 1]
    return min(stop - number, run - number % run, most)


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
    cdef Size count, each, abreast
    cdef int64_t infinity, flip
    cdef bint from_end, unsigned_bytes

    def __init__(self, x, name, positions, values, bint largest, bint from_end):
        self.x, self.positions = _lines(self, x), _lines(self, positions)
        if values is not None:
            self.values = _lines(self, values)
        self.infinity, self.unsigned_bytes = RANKED[name], name == "uint8"
        self.flip, self.from_end = 0 if largest else -1, from_end
        self.abreast = 1 if abs(self.x.stride) == 1 or values is not None else ABREAST
        self.count = x.size // self.x.length
        self.each = parts(parts(TASK_ELEMENTS, self.x.length), self.abreast) * self.abreast
        self.tasks = parts(self.count, self.each)
        self.scratch = aligned(self.positions.length * sizeof(Entry))

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Entry* heap = <Entry*>scratch
        cdef Size number = index * self.each, stop = min(number + self.each, self.count), count
        cdef char* x
        cdef bint ordered = True
        while ordered and number < stop:
            x, count = _line(bases, &self.x, number), _together(&self.x, number, stop, self.abreast)
            if self.x.width == 4:
                ordered = _rank(self, bases, number, count, <int32_t*>x, heap)
            elif self.x.width == 8:
                ordered = _rank(self, bases, number, count, <int64_t*>x, heap)
            elif self.x.width == 2:
                ordered = _rank(self, bases, number, count, <int16_t*>x, heap)
            elif self.unsigned_bytes:
                ordered = _rank(self, bases, number, count, <uint8_t*>x, heap)
            else:
                ordered = _rank(self, bases, number, count, <int8_t*>x, heap)
            number += count
        return DONE if ordered else GIVE_UP


cdef inline bint _best_abreast(
    Rank rank, char** bases, Size number, Size count, Bits* x, Size stride
) noexcept nogil:
    """Only the position of the best, for several lines."""
    cdef Size line = _apart(&rank.x), length = rank.x.length, i, j
    cdef Bits infinity = <Bits>rank.infinity, flip = <Bits>rank.flip, size = 0, key
    cdef Bits best[ABREAST]
    cdef Size found[ABREAST]
    for j in range(count):
        best[j], found[j] = _key(x[j * line], infinity, &size) ^ flip, 0
    for i in range(1, length):
        for j in range(count):
            key = _key(x[i * stride + j * line], infinity, &size) ^ flip
            found[j] += (i - found[j]) & -<Size>(key > best[j])  # a branch would often be missed
            best[j] = max(best[j], key)
    cdef int64_t* positions = <int64_t*>_line(bases, &rank.positions, number)
    for j in range(count):
        i = length - 1 - found[j] if rank.from_end else found[j]
        positions[j * _apart(&rank.positions)] = i
    return size <= infinity


cdef inline bint _rank(
    Rank rank, char** bases, Size number, Size count, Bits* x, Entry* heap
) noexcept nogil:
    """The heap has the best so far, with the worst of those on top."""
    cdef Size length = rank.x.length, stride = rank.x.stride, k = rank.positions.length, i, j
    cdef Size stop
    cdef Bits infinity = <Bits>rank.infinity, flip = <Bits>rank.flip, size = 0, key, best
    if rank.from_end:
        x, stride = x + (length - 1) * stride, -stride
    if count > 1:
        return _best_abreast(rank, bases, number, count, x, stride)
    for i in range(k):
        heap[i] = Entry(<Bits>(_key(x[i * stride], infinity, &size) ^ flip), i)
    for j in range(k // 2 - 1, -1, -1):
        _sink(heap, k, j, heap[j])
    for i in range(k, length, 32):
        # Most runs hold nothing better, which a loop without a branch can tell.
        best, stop = <Bits>heap[0].key, min(i + 32, length)
        for j in range(i, stop):
            best = max(best, <Bits>(_key(x[j * stride], infinity, &size) ^ flip))
        for j in range(i, stop if best > heap[0].key else i):
            key = _key(x[j * stride], infinity, &size) ^ flip
            if key > heap[0].key:
                _sink(heap, k, 0, Entry(key, j))
    if size > infinity:
        return False
    cdef int64_t* positions = <int64_t*>_line(bases, &rank.positions, number)
    cdef Bits* values = <Bits*>_line(bases, &rank.values, number) if rank.values.length else NULL
    for i in range(k - 1, -1, -1):
        j = heap[0].position
        positions[i * rank.positions.stride] = length - 1 - j if rank.from_end else j
        if values:
            values[i * rank.values.stride] = x[j * stride]
        _sink(heap, i, 0, heap[i])
    return True


cdef inline Bits _key(Bits x, Bits infinity, Bits* largest) noexcept nogil:
    """An integer in the element's order. A float's size also goes toward the `largest`."""
    if not infinity:
        return x
    cdef Bits size = x & <Bits>((<uint64_t>1 << (8 * sizeof(Bits) - 1)) - 1)
    largest[0] = max(largest[0], size)
    return -size if x < 0 else size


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
        self.abreast = 1 if abs(self.x.stride) == 1 else ABREAST
        self.count = x.size // self.x.length
        self.each = parts(parts(TASK_ELEMENTS, self.x.length), self.abreast) * self.abreast
        self.tasks = parts(self.count, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size number = index * self.each, stop = min(number + self.each, self.count), count
        cdef char* x
        cdef char* out
        while number < stop:
            count = _together(&self.x, number, stop, self.abreast)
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
    cdef Size x_line = _apart(&kernel.x), out_line = _apart(&kernel.out), x_step = kernel.x.stride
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
                total = -0.0  # which keeps a lone term's sign
                for tap in range(at * taps, (at + 1) * taps):
                    if self.weights[tap]:
                        total += self.weights[tap] * x[self.sources[tap]]
                out[0] = total
            else:
                for i in range(inner):
                    out[i] = -0.0
                for tap in range(at * taps, (at + 1) * taps):
                    weight, source = self.weights[tap], x + self.sources[tap] * inner
                    for i in range(inner if weight else 0):
                        out[i] += weight * source[i]
            out, at = out + inner, at + 1
            if at == self.length:
                x, at = x + self.size * inner, 0
        return GIVE_UP if overflowed() else DONE
