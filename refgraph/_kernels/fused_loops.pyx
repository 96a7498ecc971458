"""Fused loops. A body runs on one patch of rows and columns at a time, small enough that all
its registers stay in the first cache; each step is one tight loop over the patch."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free

from refgraph._kernels.executor cimport DONE, GIVE_UP, aligned, axes_of, find, offset_of, parts
from refgraph._kernels.paths cimport (
    AS_BFLOAT16, AS_BOOL, AS_FLOAT16, AS_FLOAT32, AS_INT4, AS_INT8, AS_INT16, AS_INT32, AS_INT64,
    AS_UINT4, AS_UINT8, AS_UINT16, InstructionPath, Lines, Source, overflowed,
)

from refgraph.ir import dtypes

cdef enum:
    MOST_REGISTERS = 256
    PATCH_ELEMENTS = 1536
    ABREAST_ELEMENTS = 65536  # up to which a patch is made wider, so that it is read in long runs
    TASK_STEPS = 65536  # elements times steps: a few microseconds

cdef enum:
    LOAD, STORE, SPREAD, MAP, ROWS

# What a step does about an overflow so far: leaves it for a later step, forgets it, or gives up.
cdef enum:
    IGNORE, FORGIVE, REFUSE

ACTIONS = {"load": LOAD, "store": STORE, "spread": SPREAD}
ELEMENTS = {
    dtypes.FLOAT32: AS_FLOAT32, dtypes.FLOAT16: AS_FLOAT16, dtypes.BFLOAT16: AS_BFLOAT16,
    dtypes.BOOL: AS_BOOL, dtypes.INT4: AS_INT4, dtypes.UINT4: AS_UINT4, dtypes.INT8: AS_INT8,
    dtypes.UINT8: AS_UINT8, dtypes.INT16: AS_INT16, dtypes.UINT16: AS_UINT16,
    dtypes.INT32: AS_INT32, dtypes.INT64: AS_INT64,
}


cdef Element element_of(dtype) except *:
    return ELEMENTS[dtype]


cdef class LoopBody:
    """A register holds a patch row after row; or with `abreast`, column after column."""

    def __dealloc__(self):
        PyMem_Free(self.steps)

    cdef int run(self, char** bases, Patch patch, float** value, char* scratch) noexcept nogil:
        """Register 0 starts as `value[0]`, which in the end is the result's register."""
        cdef void* registers[MOST_REGISTERS]
        cdef Source sources[3]
        cdef Step* step
        cdef Patch part
        cdef void* out
        cdef void* x
        cdef int position, i
        registers[0] = value[0]
        for position in range(self.count):
            step, part = &self.steps[position], patch
            if step.by_row:
                part.column, part.columns = 0, 1
            out = scratch + step.target * self.register_size
            if step.action == MAP:
                for i in range(3):
                    if step.sources[i] < 0:
                        sources[i].at, sources[i].step = &step.numbers[i][0], 0
                    else:
                        sources[i].at, sources[i].step = registers[step.sources[i]], 1
                step.map.run(part.rows * part.columns, out, sources)
            elif step.action == LOAD:
                out = _transfer(self, bases, &step.matrix, part, <char*>out, False)
            else:
                x = registers[step.sources[0]]
                if step.action == STORE:
                    _transfer(self, bases, &step.matrix, part, <char*>x, True)
                elif step.action == SPREAD:
                    _spread(self, patch, out, x, step.matrix.element == AS_INT64)
                elif self.abreast:
                    step.row_function.abreast(patch.rows, patch.columns, <float*>out, <float*>x)
                else:
                    step.row_function.run(patch.rows, patch.columns, <float*>out, <float*>x)
            if step.action != STORE:
                registers[step.target] = out
            if step.on_overflow != IGNORE and overflowed() and step.on_overflow == REFUSE:
                return GIVE_UP
        value[0] = <float*>registers[self.result]
        return DONE


cdef LoopBody assemble(Kernel owner, const Path* path, code, Size elements):
    """From a `LoopCode`, for patches of up to so many elements."""
    if code.registers > MOST_REGISTERS:
        raise ValueError(f"a fused loop has at most {MOST_REGISTERS} registers")
    cdef LoopBody body = LoopBody()
    cdef InstructionPath names = code.path
    cdef Step* step
    cdef int i, lane
    cdef float number
    body.path, body.count, body.result = path, len(code.steps), code.result
    body.register_size = aligned(elements * code.lane_bytes)
    body.scratch = body.register_size * code.registers
    body.steps = <Step*>PyMem_Calloc(body.count + 1, sizeof(Step))
    if body.steps == NULL:
        raise MemoryError
    step = body.steps
    for name, target, sources, by_row, dtype, view, overflow in code.steps:
        step.target, step.by_row, step.matrix.element = target, by_row, element_of(dtype)
        step.on_overflow = IGNORE if overflow is None else FORGIVE if overflow else REFUSE
        if name in names.maps:
            step.action, step.map = MAP, &path.maps[<int>names.maps[name]]
        elif name in names.row_functions:
            step.action = ROWS
            step.row_function = &path.row_functions[<int>names.row_functions[name]]
        else:
            step.action = ACTIONS[name]
        for i in range(3):
            source = sources[i] if i < len(sources) else 0.0
            step.sources[i], number = (-1, source) if isinstance(source, float) else (source, 0)
            for lane in range(MOST_LANES):
                step.numbers[i][lane] = number
        if view is not None:
            step.matrix.start, step.matrix.column = owner.address(view), view.strides[-1]
            step.matrix.bytes = dtype.itemsize
            step.matrix.rows = axes_of(view.shape[:-1], view.strides[:-1])
        step += 1
    return body


cdef class FusedLoop(Kernel):
    """A body over a whole matrix. `patches` is "any" if one may cut a row. Otherwise it is
    "rows", or "abreast" to give each lane of a vector its own row."""

    cdef LoopBody body
    cdef Size rows, columns, patch_rows, patch_columns, patches, patches_each

    def __init__(self, InstructionPath path, code, Size rows, Size columns, str patches):
        cdef Size height = max(PATCH_ELEMENTS // columns, 1), elements
        if patches == "abreast":
            height = max(height, min(ABREAST_ELEMENTS // columns, 4 * MOST_LANES))
            height = parts(height, MOST_LANES) * MOST_LANES
        self.rows, self.columns = rows, columns
        self.patch_rows = min(rows, height)
        self.patch_columns = min(columns, PATCH_ELEMENTS) if patches == "any" else columns
        elements = self.patch_rows * self.patch_columns
        self.body = assemble(self, path.c, code, elements)
        self.body.abreast = patches == "abreast"
        self.patches = parts(rows, self.patch_rows) * parts(columns, self.patch_columns)
        self.patches_each = parts(TASK_STEPS, elements * self.body.count)
        self.tasks, self.scratch = parts(self.patches, self.patches_each), self.body.scratch

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size across = parts(self.columns, self.patch_columns), number
        cdef Size first = index * self.patches_each
        cdef Patch patch
        cdef float* value = NULL
        for number in range(first, min(first + self.patches_each, self.patches)):
            patch.row = number // across * self.patch_rows
            patch.column = number % across * self.patch_columns
            patch.rows = min(self.patch_rows, self.rows - patch.row)
            patch.columns = min(self.patch_columns, self.columns - patch.column)
            if self.body.run(bases, patch, &value, scratch) != DONE:
                return GIVE_UP
        return DONE


cdef char* _transfer(
    LoopBody body, char** bases, const Matrix* matrix, Patch patch, char* register, bint storing
) noexcept nogil:
    """Loads or stores a patch, and gives where it is: one that is dense in memory stays there."""
    cdef Size lane = 8 if matrix.element == AS_INT64 else 4
    # Only the rows along the last of their axes are evenly spaced.
    cdef Size length = matrix.rows.sizes[matrix.rows.count - 1]
    cdef Size stride = matrix.rows.strides[matrix.rows.count - 1]
    cdef Size row = patch.row, end = patch.row + patch.rows, rows, offset
    cdef Lines lines
    cdef char* memory
    cdef char* held
    while row < end:
        rows = end - row if matrix.rows.count == 1 else min(end - row, length - row % length)
        offset = offset_of(&matrix.rows, row) + patch.column * matrix.column
        memory = find(bases, matrix.start) + offset * matrix.bytes
        if body.abreast:
            lines = Lines(patch.columns, rows, patch.rows, matrix.column, stride)
            held = register + (row - patch.row) * lane
        else:
            lines = Lines(rows, patch.columns, patch.columns, stride, matrix.column)
            held = register + (row - patch.row) * patch.columns * lane
        if not storing and rows == patch.rows and matrix.bytes == lane and _is_dense(lines):
            return memory
        if storing:
            body.path.store(matrix.element, lines, memory, held)
        else:
            body.path.load(matrix.element, lines, memory, held)
        row += rows
    return register


cdef inline bint _is_dense(Lines lines) noexcept nogil:
    cdef bint adjoining = lines.count == 1 or lines.stride == lines.length
    return adjoining and (lines.length == 1 or lines.step == 1)


cdef void _spread(LoopBody body, Patch patch, void* out, void* x, bint wide) noexcept nogil:
    """Repeats each row's one element along it."""
    cdef Lines lines = Lines(patch.rows, patch.columns, patch.columns, 1, 0)
    if body.abreast:
        lines = Lines(patch.columns, patch.rows, patch.rows, 0, 1)
    body.path.load(AS_INT64 if wide else AS_FLOAT32, lines, x, out)
