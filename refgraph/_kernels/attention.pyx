"""Attention that reads its keys and values where they lie, and never stores all its scores."""

from refgraph._kernels.executor cimport DONE, GIVE_UP, Kernel, aligned, parts
from refgraph._kernels.layers cimport (
    KEY_BLOCK, Layers, Queries, View, element, integer, layers_of, view_of,
)
from refgraph._kernels.paths cimport Grid, InstructionPath, Size, grid, overflowed

cdef enum:
    TASK_PRODUCTS = 20000  # fewer are not worth another thread


cdef class Attend(Kernel):
    """`q`, `k`, `v` and `out` are [batch, heads, steps, size], and adjacent query heads may share a
    key head. `rules` is a `Scoring`."""

    cdef const Layers* layers
    cdef View q, k, v, out, bias, mask, sinks, lengths
    cdef Queries fixed
    cdef Size past, left, right, width, chunks, lines, units, each
    cdef bint last_tokens, by_head

    def __init__(self, InstructionPath path, q, k, v, out, rules):
        self.layers, self.width = layers_of(path.c), path.lanes * path.vectors
        self.q, self.k, self.v = view_of(self, q), view_of(self, k), view_of(self, v)
        self.out, self.sinks = view_of(self, out), view_of(self, rules.sinks)
        self.bias, self.mask = view_of(self, rules.bias), view_of(self, rules.mask)
        self.lengths, self.last_tokens = view_of(self, rules.lengths), rules.last_tokens
        cdef Size steps = self.q.shape[2], keys = self.k.shape[2], far = steps + keys
        self.past, self.left, self.right = rules.past, rules.left, rules.right
        self.left = far if self.left < 0 else min(self.left, far)
        self.right = far if self.right < 0 else min(self.right, far)
        self.fixed.size, self.fixed.value_size = self.q.shape[3], self.v.shape[3]
        self.fixed.scale, self.fixed.softcap = rules.scale, rules.softcap
        self.fixed.hidden, self.fixed.masked = rules.hidden, rules.masked
        self.fixed.blind_is_zero, self.fixed.mask_bytes = rules.blind_is_zero, self.mask.width
        # A line of queries is the steps of one head, or in decoding the heads of one key head.
        self.by_head = steps == 1
        self.lines = self.k.shape[1] if self.by_head else self.q.shape[1]
        cdef Size rows = self.q.shape[1] // self.lines * steps
        cdef Size depth = self.fixed.size + self.fixed.value_size
        self.chunks = parts(rows, self.width)
        self.units = self.q.shape[0] * self.lines * self.chunks
        self.each = parts(TASK_PRODUCTS, min(rows, self.width) * keys * depth)
        self.tasks = parts(self.units, self.each)
        self.scratch = aligned((depth + 2 * KEY_BLOCK) * self.width * sizeof(float))

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size unit
        for unit in range(index * self.each, min((index + 1) * self.each, self.units)):
            if not self.attend(bases, unit, <float*>scratch) or overflowed():
                return GIVE_UP
        return DONE

    cdef bint attend(self, char** bases, Size unit, float* scratch) noexcept nogil:
        cdef Queries queries = self.fixed
        cdef Size batch = unit // (self.chunks * self.lines)
        cdef Size head = unit // self.chunks % self.lines
        cdef Size row = unit % self.chunks * self.width, step = row
        cdef Size group = self.q.shape[1] // self.k.shape[1], steps = self.q.shape[2]
        cdef int axis = 1 if self.by_head else 2
        if self.by_head:
            head, step = head * group + row, 0
        queries.rows = min(self.width, (group if self.by_head else steps) - row)
        queries.queries = _rows(bases, &self.q, batch, head, step, axis)
        queries.out = _rows(bases, &self.out, batch, head, step, axis)
        queries.bias = _rows(bases, &self.bias, batch, head, step, axis)
        queries.keys = _rows(bases, &self.k, batch, head // group, 0, 2)
        queries.values = _rows(bases, &self.v, batch, head // group, 0, 2)
        queries.mask = element(bases, &self.mask, batch, head, step)
        queries.mask_row, queries.mask_column = self.mask.strides[axis], self.mask.strides[3]
        queries.sinks = <float*>element(bases, &self.sinks, head, 0, 0)
        queries.sink_stride = self.sinks.strides[0] if self.by_head else 0
        queries.slope = not self.by_head
        if not self.find_keys(bases, batch, step, &queries):
            return False
        return self.layers.attend(&queries, scratch)

    cdef bint find_keys(self, char** bases, Size batch, Size step, Queries* queries) noexcept nogil:
        cdef Size keys = self.k.shape[2], steps = self.q.shape[2], place = self.past + step
        queries.limit = keys
        if self.lengths.given:
            queries.limit = integer(bases, &self.lengths, batch, 0) + self.last_tokens
            if not self.last_tokens <= queries.limit <= keys:
                return False
            place = queries.limit - steps + step
            if self.last_tokens:
                keys, place = queries.limit, max(place, step)
        queries.low, queries.high = place - self.left, place + self.right + 1
        queries.first, queries.stop = 0, keys
        if self.bias.given or self.mask.given or queries.hidden > -1e38:  # float16's may count
            return True
        # A hidden NaN still reaches the result, so between them the queries read every key.
        cdef Size last = (queries.rows - 1) * queries.slope
        if step > 0:
            queries.first = min(max(queries.low, 0), keys - 1)
        if step + last < steps - 1:
            queries.stop = min(max(queries.high + last, queries.first + 1), keys)
        return True


cdef inline Grid _rows(
    char** bases, const View* x, Size batch, Size head, Size step, int axis
) noexcept nogil:
    return grid(element(bases, x, batch, head, step), x.strides[axis], x.strides[3])
