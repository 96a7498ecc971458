"""The instruction paths that this processor has."""

cdef extern from "micro/path.h":
    const Path* avx512_path()
    const Path* avx2_path()
    const Path* portable_path()


cdef class InstructionPath:
    """One compilation of the micro-kernels. `maps` and `row_functions` number those by name."""


cdef InstructionPath _wrap(const Path* c):
    if c == NULL:
        return None
    cdef InstructionPath path = InstructionPath()
    path.c, path.name, path.lanes, path.vectors = c, c.name.decode(), c.lanes, c.vectors
    path.maps, path.row_functions = {}, {}
    cdef int i = 0
    while c.maps[i].name:
        path.maps[c.maps[i].name.decode()] = i
        i += 1
    i = 0
    while c.row_functions[i].name:
        path.row_functions[c.row_functions[i].name.decode()] = i
        i += 1
    return path


# The fastest first.
PATHS = {
    path.name: path
    for path in [_wrap(avx512_path()), _wrap(avx2_path()), _wrap(portable_path())]
    if path is not None
}
