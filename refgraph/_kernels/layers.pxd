from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from refgraph._kernels.executor cimport Address, Kernel, find
from refgraph._kernels.paths cimport Grid, Path, Size

cdef extern from "micro/layer_path.h" nogil:
    enum: KEY_BLOCK
    const float NEAR_POINT, FAR_POINT

    ctypedef struct Block:
        Size rows, vectors, depth
        Grid left
        const float* right
        Size right_step, right_vector
        float* out
        Size out_stride
        bint adds, backwards

    ctypedef struct Queries:
        Size rows, size, value_size
        Grid queries, keys, values, out
        Size first, stop, low, high, slope, limit
        float scale, softcap, hidden
        Grid bias
        const char* mask
        Size mask_row, mask_column, mask_bytes
        float masked
        const float* sinks
        Size sink_stride
        bint blind_is_zero

    ctypedef enum Activation:
        SIGMOID, TANH, RELU

    ctypedef enum Phase:
        RNN, LSTM, GRU, GRU_GATES, GRU_NEW

    ctypedef struct Gates:
        Phase phase
        Size count, pitch, size
        float* sums
        const float* w_bias
        const float* r_bias
        const float* peepholes
        const float* before
        float* after
        float* cell
        Activation functions[3]
        float clip
        bint input_forget

    ctypedef struct Outputs:
        const float* products
        Size plane
        const float* bias
        float* out
        Size height, width, out_row, channels

    ctypedef struct Layers:
        void (*multiply)(const Block*) noexcept nogil
        bint (*attend)(const Queries*, float* scratch) noexcept nogil
        void (*gates)(const Gates*) noexcept nogil
        void (*transform_inputs)(
            const float** pixels, Size channels, float* out, Size plane
        ) noexcept nogil
        bint (*transform_outputs)(const Outputs*) noexcept nogil

    const Layers* layers_of(const Path* path)


# A view of up to four axes, which may be omitted.
cdef struct View:
    bint given
    Address start
    Size width  # of an element, in bytes
    Size shape[4]
    Size strides[4]


cdef inline View view_of(Kernel owner, x) except *:
    cdef View view
    cdef int axis
    memset(&view, 0, sizeof(View))
    if x is not None:
        view.given, view.start, view.width = True, owner.address(x), x.dtype.itemsize
        shape, strides = x.shape, x.strides
        for axis in range(len(shape)):
            view.shape[axis], view.strides[axis] = shape[axis], strides[axis]
    return view


cdef inline char* element(char** bases, const View* x, Size i, Size j, Size k) noexcept nogil:
    """Where it starts at these positions of its first three axes; NULL if it is omitted."""
    if not x.given:
        return NULL
    return find(bases, x.start) + (i * x.strides[0] + j * x.strides[1] + k * x.strides[2]) * x.width


cdef inline int64_t integer(char** bases, const View* x, Size i, Size j) noexcept nogil:
    cdef char* at = element(bases, x, i, j, 0)
    return (<int32_t*>at)[0] if x.width == 4 else (<int64_t*>at)[0]
