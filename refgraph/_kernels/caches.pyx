"""What happens to a decoder's new keys: they are rotated, and written into its cache."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from refgraph._kernels.executor cimport DONE, GIVE_UP, Kernel, parts
from refgraph._kernels.layers cimport View, element, integer, view_of
from refgraph._kernels.paths cimport Size, overflowed

cdef enum:
    TASK_BYTES = 32768

cdef enum:
    LISTED, WRAPPED, COUNTED, LAST_TOKENS

POSITIONS = {"listed": LISTED, "wrapped": WRAPPED, "counted": COUNTED, "last tokens": LAST_TOKENS}


cdef class Rotate(Kernel):
    """`x` and `out` are [batch, heads, steps, size]. `cos` and `sin` are [batch, steps, positions,
    pairs]. All are dense along the last axis.

    `positions` is [batch, steps], or None for the first. It has each token's own, which may count
    from the end if it is "wrapped"; or that of the first step, if "counted"; or that of the last.
    """

    cdef View x, out, cos, sin, positions
    cdef int meaning
    cdef bint interleaved
    cdef Size tokens, each

    def __init__(self, x, out, cos, sin, positions, meaning, bint interleaved):
        self.x, self.out = view_of(self, x), view_of(self, out)
        self.cos, self.sin = view_of(self, cos), view_of(self, sin)
        self.positions, self.meaning = view_of(self, positions), POSITIONS[meaning]
        self.interleaved, self.tokens = interleaved, self.x.shape[0] * self.x.shape[2]
        self.each = parts(TASK_BYTES, self.x.shape[1] * self.x.shape[3] * sizeof(float))
        self.tasks = parts(self.tokens, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size token, batch, step, position, head
        for token in range(index * self.each, min((index + 1) * self.each, self.tokens)):
            batch, step = token // self.x.shape[2], token % self.x.shape[2]
            position = self.position(bases, batch, step) if self.positions.given else 0
            if not 0 <= position < self.cos.shape[2]:
                return GIVE_UP
            for head in range(self.x.shape[1]):
                self.turn(
                    <float*>element(bases, &self.x, batch, head, step),
                    <float*>element(bases, &self.cos, batch, step, position),
                    <float*>element(bases, &self.sin, batch, step, position),
                    <float*>element(bases, &self.out, batch, head, step),
                )
        return GIVE_UP if overflowed() else DONE

    cdef Size position(self, char** bases, Size batch, Size step) noexcept nogil:
        cdef int64_t given = integer(bases, &self.positions, batch, step)
        cdef Size count = self.cos.shape[2]
        if self.meaning == WRAPPED and given < 0:
            return given + count
        if not 0 <= given < count:
            return -1
        if self.meaning == LAST_TOKENS:  # steps beyond a sample's tokens are padding
            return min(max(given + 1 - self.x.shape[2], 0) + step, count - 1)
        return given + step if self.meaning == COUNTED else given

    cdef void turn(
        self, const float* x, const float* cos, const float* sin, float* out
    ) noexcept nogil:
        cdef Size pairs = self.cos.shape[3], i
        if self.interleaved:
            for i in range(pairs):
                out[2 * i] = x[2 * i] * cos[i] - x[2 * i + 1] * sin[i]
                out[2 * i + 1] = x[2 * i] * sin[i] + x[2 * i + 1] * cos[i]
        else:
            for i in range(pairs):
                out[i] = x[i] * cos[i] - x[pairs + i] * sin[i]
            for i in range(pairs):
                out[pairs + i] = x[i] * sin[i] + x[pairs + i] * cos[i]
        for i in range(2 * pairs, self.x.shape[3]):
            out[i] = x[i]


cdef class Extend(Kernel):
    """Writes the past and then the new rows of the keys, and of the values, into their caches.

    Each is a triple (past, new, cache) of [batch, heads, rows, size], dense along the last axis.
    With `last_tokens` and `total`, which are GroupQueryAttention's lengths, a sample has only so
    many tokens, and zeros follow them.
    """

    cdef View past[2]
    cdef View new[2]
    cdef View cache[2]
    cdef View last_tokens, total
    cdef Size biased_keys, block, blocks, units, each

    def __init__(self, keys, values, last_tokens=None, total=None, Size biased_keys=-1):
        """`biased_keys` is what `total` has to be, unless it is negative."""
        cdef int i
        for i, (past, new, cache) in enumerate((keys, values)):
            self.past[i], self.new[i] = view_of(self, past), view_of(self, new)
            self.cache[i] = view_of(self, cache)
        self.last_tokens, self.total = view_of(self, last_tokens), view_of(self, total)
        cdef Size rows = self.cache[0].shape[2], row = self.cache[0].shape[3] * self.cache[0].width
        self.block = min(parts(2 * TASK_BYTES, row), rows)
        self.blocks, self.biased_keys = parts(rows, self.block), biased_keys
        self.units = self.cache[0].shape[0] * self.cache[0].shape[1] * self.blocks
        self.each = parts(TASK_BYTES // 2, 2 * self.block * row)
        self.tasks = parts(self.units, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size heads = self.cache[0].shape[1], rows = self.cache[0].shape[2]
        cdef Size unit, batch, head, first, stop, old, tokens, total
        cdef int i
        for unit in range(index * self.each, min((index + 1) * self.each, self.units)):
            batch, head = unit // (self.blocks * heads), unit // self.blocks % heads
            first, old, tokens = unit % self.blocks * self.block, self.past[0].shape[2], rows
            stop = min(first + self.block, rows)
            if self.total.given:
                total = integer(bases, &self.total, 0, 0)
                tokens = integer(bases, &self.last_tokens, batch, 0) + 1
                old = max(tokens - self.new[0].shape[2], 0)
                if not 0 < tokens <= total or old > self.past[0].shape[2]:
                    return GIVE_UP
                if self.biased_keys >= 0 and total != self.biased_keys:
                    return GIVE_UP
            for i in range(2):
                _copy(bases, &self.past[i], &self.cache[i], batch, head, first, min(old, stop), 0)
                _copy(
                    bases, &self.new[i], &self.cache[i], batch, head, max(old, first),
                    min(tokens, stop), old,
                )
                _copy(bases, NULL, &self.cache[i], batch, head, max(tokens, first), stop, 0)
        return DONE


cdef void _copy(
    char** bases, const View* source, const View* cache, Size batch, Size head, Size first,
    Size stop, Size shift,
) noexcept nogil:
    """Fills some rows of a dense cache from the rows `shift` before them, or with zeros."""
    if first >= stop:
        return
    cdef Size size = cache.shape[3] * cache.width, row
    cdef char* out = element(bases, cache, batch, head, first)
    if source == NULL:
        memset(out, 0, (stop - first) * size)
    elif source.strides[2] == cache.shape[3]:
        memcpy(out, element(bases, source, batch, head, first - shift), (stop - first) * size)
    else:
        for row in range(first, stop):
            memcpy(out, element(bases, source, batch, head, row - shift), size)
            out += size


cdef class Overwrite(Kernel):
    """TensorScatter on a copy of its cache. Both are dense, and [batch, heads, rows, size]."""

    cdef View update, cache, starts
    cdef bint circular

    def __init__(self, update, cache, starts, bint circular):
        self.update, self.cache = view_of(self, update), view_of(self, cache)
        self.starts, self.circular = view_of(self, starts), circular
        self.tasks = self.cache.shape[0]

    cdef int task(self, char** bases, Size batch, char* scratch) noexcept nogil:
        cdef Size rows = self.cache.shape[2], steps = self.update.shape[2], head
        cdef Size start = integer(bases, &self.starts, batch, 0) if self.starts.given else 0
        if self.circular:
            start = (start % rows + rows) % rows
        elif not 0 <= start <= rows - steps:
            return GIVE_UP
        cdef Size end = start + steps
        for head in range(self.cache.shape[1]):
            _copy(bases, &self.update, &self.cache, batch, head, start, min(end, rows), start)
            _copy(bases, &self.update, &self.cache, batch, head, 0, end - rows, start - rows)
        return DONE
