"""An allocator for NumPy (NEP 49) that keeps large blocks for the next array of their size.

The C library hands such a block back to the system, which then has to clear it again page by page.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uint8_t
from libc.string cimport memmove, strcpy

from numpy._core.multiarray import _ARRAY_API

cdef enum:
    SMALLEST = 1 << 16
    SLOTS = 128
    SET_HANDLER = 304  # places in NumPy's table of functions, which its ABI fixes
    GET_HANDLER = 305

cdef struct Handler:  # PyDataMem_Handler
    char name[127]
    uint8_t version
    void* context
    void* (*malloc)(void*, size_t) noexcept
    void* (*calloc)(void*, size_t, size_t) noexcept
    void* (*realloc)(void*, void*, size_t) noexcept
    void (*free)(void*, void*, size_t) noexcept

cdef struct Block:
    void* start
    size_t size

ctypedef object (*Setter)(object)
ctypedef object (*Getter)()

cdef void** numpy_api = <void**>PyCapsule_GetPointer(_ARRAY_API, NULL)
cdef object usual_capsule = (<Getter>numpy_api[<int>GET_HANDLER])()
cdef Handler* usual = <Handler*>PyCapsule_GetPointer(usual_capsule, "mem_handler")

# The GIL guards these. The oldest block comes first.
cdef Block kept[SLOTS]
cdef size_t count = 0, kept_bytes = 0, most_bytes = 0


cdef size_t rounded_up(size_t size) noexcept nogil:
    """To one of 8 sizes in each octave, so that arrays of nearly one size share blocks."""
    cdef size_t step = SMALLEST // 8
    while step <= size // 16:
        step *= 2
    return size if size < SMALLEST else (size + step - 1) // step * step


cdef void* take(size_t at) noexcept:
    global count, kept_bytes
    cdef Block block = kept[at]
    count, kept_bytes = count - 1, kept_bytes - block.size
    memmove(&kept[at], &kept[at + 1], (count - at) * sizeof(Block))
    return block.start


cdef void trim() noexcept:
    cdef size_t size
    while count == SLOTS or kept_bytes > most_bytes:
        size = kept[0].size
        usual.free(usual.context, take(0), size)


cdef void* allocate(void* _, size_t size) noexcept with gil:
    cdef size_t at
    size = rounded_up(size)
    for at in range(count if size >= SMALLEST else 0, 0, -1):
        if kept[at - 1].size == size:
            return take(at - 1)
    return usual.malloc(usual.context, size)


cdef void* allocate_zeros(void* _, size_t items, size_t each) noexcept:
    return usual.calloc(usual.context, rounded_up(items * each), 1)


cdef void* resize(void* _, void* start, size_t size) noexcept:
    return usual.realloc(usual.context, start, rounded_up(size))


cdef void release(void* _, void* start, size_t size) noexcept with gil:
    global count, kept_bytes
    size = rounded_up(size)
    if start == NULL or not SMALLEST <= size <= most_bytes:
        usual.free(usual.context, start, size)
        return
    kept[count] = Block(start, size)
    count, kept_bytes = count + 1, kept_bytes + size
    trim()


cdef Handler pooling
strcpy(pooling.name, "refgraph_pool")
pooling.version, pooling.context = 1, NULL
pooling.malloc, pooling.calloc = allocate, allocate_zeros
pooling.realloc, pooling.free = resize, release

HANDLER = PyCapsule_New(&pooling, "mem_handler", NULL)


def use(handler):
    """Makes it the allocator of the current context, and gives the one before."""
    return (<Setter>numpy_api[<int>SET_HANDLER])(handler)


def keep_at_most(size_t size):
    """Sets the bytes that may lie unused, and gives the limit before."""
    global most_bytes
    before, most_bytes = most_bytes, size
    trim()
    return before
