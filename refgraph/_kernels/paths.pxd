from libc.stdint cimport int32_t, uint8_t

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

    ctypedef enum Element:
        AS_FLOAT32, AS_FLOAT16, AS_BFLOAT16, AS_BOOL
        AS_INT4, AS_UINT4, AS_INT8, AS_UINT8, AS_INT16, AS_UINT16, AS_INT32, AS_INT64

    ctypedef struct Lines:
        Size count, length, pitch, stride, step

    ctypedef struct Weights:
        Element element
        const char* panels
        Size panel_bytes, depth, block, blocks
        const float* scales
        const float* zeros
        float zero

    ctypedef struct CodeTile:
        const Weights* weights
        const int32_t* rows
        Size stride, count, panel, columns
        float* out

    ctypedef struct CodeKernels:
        Size (*row_words)(int bits, Size depth, Size block) noexcept nogil
        void (*arrange_exact)(
            const uint8_t* x, Size depth, uint8_t flip, uint8_t zero, int32_t* out
        ) noexcept nogil
        void (*arrange_scaled)(
            int bits, const float* x, Size depth, Size block, int32_t* out
        ) noexcept nogil
        void (*exact)(const CodeTile*) noexcept nogil
        void (*scaled)(const CodeTile*) noexcept nogil

    ctypedef struct Path:
        const char* name
        Size lanes, vectors
        const Map* maps
        const RowFunction* row_functions
        void (*copy)(Size rows, Size columns, Grid to, Grid source) noexcept nogil
        void (*load)(Element, Lines, void* memory, void* held) noexcept nogil
        void (*store)(Element, Lines, void* memory, void* held) noexcept nogil
        void (*decode)(
            const Weights*, Size panel, Size first, Size count, float* out
        ) noexcept nogil
        void (*one_row)(
            const Weights*, const float* x, Size panel, float* out, Size columns
        ) noexcept nogil
        const CodeKernels* codes
        void (*bounds)(const float* x, Size count, float* least_and_greatest) noexcept nogil
        void (*quantise)(
            const float* x, Size count, float scale, float zero, uint8_t* out
        ) noexcept nogil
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
