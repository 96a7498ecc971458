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
        Size first, stop, low, high, slope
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
