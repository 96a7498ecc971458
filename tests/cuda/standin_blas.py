"""What the engine uses of cuBLAS, over NumPy, written from its manual: all is column-major.

The functions are called through their C prototypes.
"""

import ctypes

import ml_dtypes
import numpy as np

from refgraph.engine.cuda.libraries import PROTOTYPES

DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
COMPUTE = {68: np.float32, 77: np.float32, 70: np.float64}
INVALID_VALUE = 7

# The compute type, the operands' type and the result's.
SUPPORTED = {(68, 0, 0), (77, 0, 0), (70, 1, 1), (68, 2, 2), (68, 2, 0), (68, 14, 14), (68, 14, 0)}


class Cublas:
    def __init__(self, machine):
        self._machine, self._handles = machine, {}
        self.errors = []
        for name, parameters in PROTOTYPES["cublas"].items():
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)
            setattr(self, name, prototype(self._guarded(getattr(self, f"_{name}"))))

    def _guarded(self, function):
        def call(*arguments):
            try:
                function(*arguments)
            except Exception as error:  # it cannot pass through C
                self.errors.append(error)
                return INVALID_VALUE
            return 0

        return call

    def _cublasCreate_v2(self, handle):
        handle[0] = len(self._handles) + 1
        self._handles[handle[0]] = {"device": self._machine.current.device}

    def _cublasSetMathMode(self, handle, mode):
        self._handles[handle]["mode"] = mode

    def _cublasSetStream_v2(self, handle, stream):
        self._handles[handle].update(stream=self._machine.stream_at(stream), workspace=None)

    def _cublasSetWorkspace_v2(self, handle, workspace, size):
        assert workspace % 256 == 0
        self._handles[handle]["workspace"] = workspace, size

    def _cublasGemmStridedBatchedEx(self, *given):
        self._gemm(*given[:7], given[7:11], given[11:15], given[15], given[16:20], *given[20:])

    def _cublasGemmBatchedEx(self, *given):
        self._machine.calls["listed gemm"] += 1
        a, b, c = ((*given[first : first + 3], None) for first in (7, 10, 14))
        self._gemm(*given[:7], a, b, given[13], c, *given[17:])

    def _gemm(self, handle, op_a, op_b, m, n, k, alpha, a, b, beta, c, count, compute, algorithm):
        state, wide, machine = self._handles[handle], COMPUTE[compute], self._machine
        machine.calls["tf32" if compute == 77 else "gemm"] += 1
        assert state["device"] == machine.current.device and state["mode"] == 16
        assert (compute, a[1], c[1]) in SUPPORTED and a[1] == b[1] and algorithm == -1
        assert [_array(x, wide, (), ()).item() for x in (alpha, beta)] == [1, 0]
        shapes = (k, m) if op_a else (m, k), (n, k) if op_b else (k, n), (m, n)
        assert all(x[2] >= rows for x, (rows, _) in zip((a, b, c), shapes, strict=True))

        def matrix(i, address, code, leading, step, shape):
            width = np.dtype(DTYPES[code]).itemsize
            if step is None:
                address = _array(address + 8 * i, np.uint64, (), ()).item()
                assert address % 16 == 0
            address += i * (step or 0) * width
            machine.block_at(
                address, ((shape[1] - 1) * leading + shape[0]) * width, state["device"]
            )
            return _array(address, DTYPES[code], shape, (width, leading * width))

        def work():
            for i in range(0 if machine.rehearsing else count):
                x, y, out = (
                    matrix(i, *one, shape) for one, shape in zip((a, b, c), shapes, strict=True)
                )
                x, y = x.T if op_a else x, y.T if op_b else y
                assert not np.may_share_memory(out, x) and not np.may_share_memory(out, y)
                with np.errstate(all="ignore"):
                    out[...] = x.astype(wide) @ y.astype(wide)

        state["stream"].add(work, [state["workspace"], *((x[0], 1) for x in (a, b, c))])


def _array(address, dtype, shape, strides):
    size = np.dtype(dtype).itemsize + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address), 0, strides)
