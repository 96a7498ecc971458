"""Fused chains. A program runs on one patch of rows and columns at a time, small enough that all
its registers stay in the first cache; each step is one tight loop over the patch."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from refgraph._kernels.executor cimport DONE, GIVE_UP, aligned, axes_of, find, offset_of, parts
from refgraph._kernels.paths cimport InstructionPath, Source, grid, overflowed

cdef enum:
    MOST_REGISTERS = 256
    PATCH_ELEMENTS = 1536
    TASK_STEPS = 65536  # elements times steps: a few microseconds

cdef enum:
    LOAD, STORE, SPREAD, MAP, ROWS

cdef enum:
    IGNORE, FORGIVE, REFUSE

cdef enum:
    FLOAT32, BOOL, INT8, UINT8, INT32, INT64

ACTIONS = {"load": LOAD, "store": STORE, "spread": SPREAD}
DTYPES = {
    "float32": FLOAT32, "bool": BOOL, "int8": INT8, "uint8": UINT8, "int32": INT32, "int64": INT64
}

cdef Size[6] WIDTHS = [4, 1, 1, 1, 4, 8]


cdef class Program:
    def __dealloc__(self):
        PyMem_Free(self.steps)

    cdef int run(self, char** bases, Patch patch, float** value, char* scratch) noexcept nogil:
        """Register 0 starts as `value[0]`, which in the end is the result's register."""
        cdef void* registers[MOST_REGISTERS]
        cdef Source sources[3]
        cdef const Step* step
        cdef Patch part
        cdef char* out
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
                out = _transfer(self.path, bases, &step.matrix, part, out, False)
            elif step.action == STORE:
                _transfer(self.path, bases, &step.matrix, part, <char*>registers[step.sources[0]], True)
            elif step.action == SPREAD:
                _spread(self.path, patch, out, registers[step.sources[0]], step.matrix.dtype > BOOL)
            else:
                step.row_function.run(patch.rows, patch.columns, <float*>out, <float*>registers[step.sources[0]])
            if step.action != STORE:
                registers[step.target] = out
            if step.on_overflow != IGNORE and overflowed() and step.on_overflow == REFUSE:
                return GIVE_UP
        value[0] = <float*>registers[self.result]
        return DONE


cdef Program assemble(Kernel owner, const Path* path, listing, Size elements):
    """From a `Listing`, for patches of up to so many elements."""
    if listing.registers > MOST_REGISTERS:
        raise ValueError(f"a chain has at most {MOST_REGISTERS} registers")
    cdef Program program = Program()
    cdef InstructionPath names = listing.path
    cdef Step* step
    cdef int i, lane
    cdef float number
    program.path, program.count, program.result = path, len(listing.steps), listing.result
    program.register_size = aligned(elements * listing.lane_bytes)
    program.scratch = program.register_size * listing.registers
    program.steps = <Step*>PyMem_Calloc(program.count + 1, sizeof(Step))
    if program.steps == NULL:
        raise MemoryError
    step = program.steps
    for name, target, sources, by_row, dtype, place, overflow in listing.steps:
        step.target, step.by_row, step.matrix.dtype = target, by_row, DTYPES[dtype]
        step.on_overflow = IGNORE if overflow is None else FORGIVE if overflow else REFUSE
        if name in names.maps:
            step.action, step.map = MAP, &path.maps[<int>names.maps[name]]
        elif name in names.row_functions:
            step.action, step.row_function = ROWS, &path.row_functions[<int>names.row_functions[name]]
        else:
            step.action = ACTIONS[name]
        for i in range(3):
            source = sources[i] if i < len(sources) else 0.0
            step.sources[i], number = (-1, source) if isinstance(source, float) else (source, 0)
            for lane in range(MOST_LANES):
                step.numbers[i][lane] = number
        if place is not None:
            step.matrix.start, step.matrix.column = owner.address(place), place.strides[-1]
            step.matrix.rows = axes_of(place.shape[:-1], place.strides[:-1])
        step += 1
    return program


cdef class Chain(Kernel):
    """A program over a whole matrix. With `whole_rows`, a patch never cuts one."""

    cdef Program program
    cdef Size rows, columns, patch_rows, patch_columns, patches, patches_each

    def __init__(self, InstructionPath path, listing, Size rows, Size columns, bint whole_rows):
        self.rows, self.columns = rows, columns
        self.patch_columns = columns if whole_rows else min(columns, PATCH_ELEMENTS)
        self.patch_rows = min(rows, max(PATCH_ELEMENTS // columns, 1))
        cdef Size elements = self.patch_rows * self.patch_columns
        self.program = assemble(self, path.c, listing, elements)
        self.patches = parts(rows, self.patch_rows) * parts(columns, self.patch_columns)
        self.patches_each = parts(TASK_STEPS, elements * self.program.count)
        self.tasks, self.scratch = parts(self.patches, self.patches_each), self.program.scratch

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size across = parts(self.columns, self.patch_columns), number
        cdef Patch patch
        cdef float* value = NULL
        for number in range(index * self.patches_each, min((index + 1) * self.patches_each, self.patches)):
            patch.row, patch.column = number // across * self.patch_rows, number % across * self.patch_columns
            patch.rows = min(self.patch_rows, self.rows - patch.row)
            patch.columns = min(self.patch_columns, self.columns - patch.column)
            if self.program.run(bases, patch, &value, scratch) != DONE:
                return GIVE_UP
        return DONE


cdef char* _transfer(
    const Path* path, char** bases, const Matrix* matrix, Patch patch, char* register, bint storing
) noexcept nogil:
    """Loads or stores a patch, and gives where it is: one that is dense in memory stays there."""
    cdef Size width = WIDTHS[matrix.dtype], lane = 8 if matrix.dtype > BOOL else 4
    cdef Size length = matrix.rows.sizes[matrix.rows.count - 1]
    cdef Size stride = matrix.rows.strides[matrix.rows.count - 1]
    cdef Size row = patch.row, end = patch.row + patch.rows, rows, columns = patch.columns
    cdef char* memory
    cdef char* held
    while row < end:
        rows = end - row if matrix.rows.count == 1 else min(end - row, length - row % length)
        memory = find(bases, matrix.start) + (offset_of(&matrix.rows, row) + patch.column * matrix.column) * width
        held = register + (row - patch.row) * columns * lane
        if not storing and rows == patch.rows and (matrix.dtype == FLOAT32 or matrix.dtype == INT64):
            if (columns == 1 or matrix.column == 1) and (rows == 1 or stride == columns):
                return memory
        if matrix.dtype == FLOAT32 and storing:
            path.copy(rows, columns, grid(memory, stride, matrix.column), grid(held, columns, 1))
        elif matrix.dtype == FLOAT32:
            path.copy(rows, columns, grid(held, columns, 1), grid(memory, stride, matrix.column))
        elif matrix.dtype == BOOL:
            _convert(<uint8_t*>memory, stride, matrix.column, <float*>held, rows, columns, storing)
        elif matrix.dtype == INT8:
            _convert(<int8_t*>memory, stride, matrix.column, <int64_t*>held, rows, columns, storing)
        elif matrix.dtype == UINT8:
            _convert(<uint8_t*>memory, stride, matrix.column, <int64_t*>held, rows, columns, storing)
        elif matrix.dtype == INT32:
            _convert(<int32_t*>memory, stride, matrix.column, <int64_t*>held, rows, columns, storing)
        else:
            _convert(<int64_t*>memory, stride, matrix.column, <int64_t*>held, rows, columns, storing)
        row += rows
    return register


ctypedef fused Stored:
    int8_t
    uint8_t
    int32_t
    int64_t

ctypedef fused Lane:
    float
    int64_t


cdef inline void _convert(
    Stored* memory, Size stride, Size step, Lane* held, Size rows, Size columns, bint storing
) noexcept nogil:
    cdef Size row, i
    for row in range(rows):
        if storing:
            for i in range(columns):
                memory[i * step] = <Stored>held[i]
        elif Lane is float:  # NumPy takes any byte but 0 for true
            for i in range(columns):
                held[i] = memory[i * step] != 0
        else:
            for i in range(columns):
                held[i] = memory[i * step]
        memory += stride
        held += columns


cdef void _spread(const Path* path, Patch patch, void* out, void* x, bint integers) noexcept nogil:
    """Repeats each row's one element along it."""
    if integers:
        _convert(<int64_t*>x, 1, 0, <int64_t*>out, patch.rows, patch.columns, False)
    else:
        path.copy(patch.rows, patch.columns, grid(out, patch.columns, 1), grid(x, 1, 0))
