cdef extern from "micro/path.h" nogil:
    ctypedef Py_ssize_t Size

    enum:
        MOST_LANES
        MOST_ROWS

    ctypedef struct Source:
        const void* at
        Size step

    ctypedef struct Map:
        const char* name
        void (*run)(Size count, void* out, const Source* operands) noexcept nogil

    ctypedef struct RowFunction:
        const char* name
        void (*run)(Size rows, Size columns, float* out, const float* x) noexcept nogil
        void (*abreast)(Size rows, Size columns, float* out, const float* x) noexcept nogil

    ctypedef struct Tile:
        const float** stretches "from"
        Size taps, skip, depth
        const float* weights
        Size width
        float* out
        Size out_stride, rows, columns
        const float* initial
        Size initial_stride
        const float* ahead

    ctypedef struct Grid:
        float* at
        Size row, column

    ctypedef struct Path:
        const char* name
        Size lanes, vectors
        const Map* maps
        const RowFunction* row_functions
        void (*copy)(Size rows, Size columns, Grid to, Grid source) noexcept nogil
        Size (*tile_rows)(Size width) noexcept nogil
        void (*product)(const Tile*) noexcept nogil
        void (*weighted)(const Tile*) noexcept nogil
        void (*sum)(const Tile*) noexcept nogil
        void (*largest)(const Tile*) noexcept nogil


cdef extern from "micro/overflow.h" nogil:
    bint overflowed()


cdef class InstructionPath:
    cdef const Path* c
    cdef readonly str name
    cdef readonly Size lanes, vectors
    cdef readonly dict maps, row_functions


cdef inline Grid grid(const void* at, Size row, Size column) noexcept nogil:
    cdef Grid result
    result.at, result.row, result.column = <float*>at, row, column
    return result
