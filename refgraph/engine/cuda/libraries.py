"""NVRTC and cuBLAS, called directly.

CuPy's wrappers will not do. Its compiler adds `-ftz=true` after all other options, its matmul obeys
`CUPY_TF32`, and its cuBLAS functions refuse to run while a stream is captured.
"""

import ctypes
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from refgraph.driver.gpus import HOW_TO_INSTALL
from refgraph.engine.cuda import kernel_cache
from refgraph.errors import DeviceError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

# A row kernel computes a value more than once and needs it equal each time, which contraction
# would not promise. Warnings are about generated code, such as an unsigned `x < 0`.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--disable-warnings")

BLAS_WORKSPACE = 2**25
"""The size that cuBLAS asks for on recent GPUs. With it, a captured product allocates nothing."""

_OPERAND = (c_void_p, c_int, c_int)
"""An address, a type and a leading dimension."""
_STRIDED = (*_OPERAND, c_longlong)
_SIZES = (c_void_p, *[c_int] * 5)
"""The handle, two transpositions and three sizes."""

PROTOTYPES: dict[str, dict[str, tuple[Any, ...]]] = {
    "nvrtc": {
        "nvrtcCreateProgram": (POINTER(c_void_p), c_char_p, c_char_p, c_int, c_void_p, c_void_p),
        "nvrtcCompileProgram": (c_void_p, c_int, POINTER(c_char_p)),
        "nvrtcDestroyProgram": (POINTER(c_void_p),),
        "nvrtcVersion": (POINTER(c_int), POINTER(c_int)),
        "nvrtcGetNumSupportedArchs": (POINTER(c_int),),
        "nvrtcGetSupportedArchs": (POINTER(c_int),),
        **{
            f"nvrtcGet{x}Size": (c_void_p, POINTER(c_size_t))
            for x in ("CUBIN", "PTX", "ProgramLog")
        },
        **{f"nvrtcGet{x}": (c_void_p, c_char_p) for x in ("CUBIN", "PTX", "ProgramLog")},
    },
    "cublas": {
        "cublasCreate_v2": (POINTER(c_void_p),),
        "cublasSetMathMode": (c_void_p, c_int),
        "cublasSetStream_v2": (c_void_p, c_void_p),
        "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
        "cublasGemmStridedBatchedEx": (
            *(*_SIZES, c_void_p, *_STRIDED, *_STRIDED),
            *(c_void_p, *_STRIDED, c_int, c_int, c_int),
        ),
        "cublasGemmBatchedEx": (
            *(*_SIZES, c_void_p, *_OPERAND, *_OPERAND),
            *(c_void_p, *_OPERAND, c_int, c_int, c_int),
        ),
    },
}

CONSTANTS = {
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    "CUBLAS_STATUS_NOT_INITIALIZED": 1,
    "CUBLAS_STATUS_ALLOC_FAILED": 3,
}
DATA_TYPES = {dtypes.FLOAT32: 0, dtypes.FLOAT64: 1, dtypes.FLOAT16: 2, dtypes.BFLOAT16: 14}


@cache
def library(name: str) -> Any:
    """The same copy that CuPy would find."""
    try:
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        loaded = ctypes.CDLL(found.abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise DeviceError(f"NVIDIA's {name} did not load ({cause}). {HOW_TO_INSTALL}") from error
    for function, parameters in PROTOTYPES[name].items():
        getattr(loaded, function).argtypes = parameters
    return loaded


def compiled(source: str, architecture: int) -> bytes:
    """A cubin, such as for 90. For a GPU that is newer than NVRTC, PTX that its driver finishes."""
    nvrtc, count = library("nvrtc"), c_int()
    nvrtc.nvrtcGetNumSupportedArchs(byref(count))
    known = (c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(known)
    if architecture < min(known):
        raise DeviceError(
            f"this GPU is sm_{architecture}, and this NVRTC starts at sm_{min(known)}; install an"
            " older CUDA"
        )
    nearest = max(one for one in known if one <= architecture)
    target, form = ("sm", "CUBIN") if nearest == architecture else ("compute", "PTX")
    options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={target}_{nearest}")]
    major, minor = c_int(), c_int()
    nvrtc.nvrtcVersion(byref(major), byref(minor))
    key = f"{major.value}.{minor.value} {options} {source}"
    return kernel_cache.cached(key, lambda: _compiled(source, options, form))


def _compiled(source: str, options: list[bytes], form: str) -> bytes:
    nvrtc, program = library("nvrtc"), c_void_p()

    def fetch(what: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        contents = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, contents)
        return contents.raw

    if nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernels.cu", 0, None, None):
        raise MemoryError
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options)):
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"NVRTC refused a generated kernel:\n{log}")
        return fetch(form)
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


class Operand(NamedTuple):
    """Row-major matrices, unless `transposed`."""

    address: Any
    """Stands for that of the first; or if `step` is None, of a table of all their addresses."""
    dtype: DType
    transposed: bool
    leading: int
    step: int | None


_FACTORS: dict[str, Array] = {
    "32F": np.array([1, 0], np.float32),
    "64F": np.array([1, 0], np.float64),
}
"""For the product, and for what its place held before."""


def gemm(
    a: Operand, b: Operand, out: Operand, sizes: tuple[int, ...], tf32: bool
) -> tuple[str, tuple[Any, ...]]:
    """A function, and its arguments after the handle. `sizes` are batch, rows, depth, columns."""
    count, rows, depth, columns = sizes
    compute = "64F" if a.dtype == dtypes.FLOAT64 else "32F"
    one, zero = (_FACTORS[compute][i:].ctypes.data for i in (0, 1))
    compute += "_FAST_TF32" if tf32 and a.dtype == dtypes.FLOAT32 else ""
    # cuBLAS is column-major, so it sees the transposes, and their product is b times a.
    first, second, result = (
        (x.address, DATA_TYPES[x.dtype], x.leading, *(() if x.step is None else [x.step]))
        for x in (b, a, out)
    )
    function = "cublasGemmBatchedEx" if out.step is None else "cublasGemmStridedBatchedEx"
    return function, (
        *(int(b.transposed), int(a.transposed), columns, rows, depth),
        *(one, *first, *second, zero, *result, count),
        *(CONSTANTS[f"CUBLAS_COMPUTE_{compute}"], CONSTANTS["CUBLAS_GEMM_DEFAULT"]),
    )


class Blas:
    """A handle, for the GPU that is current whenever it is used."""

    def __init__(self) -> None:
        self._cublas, self._handle, self._lock = library("cublas"), c_void_p(), threading.Lock()
        self._bound: tuple[int, int] | None = None
        _check("cublasCreate_v2", self._cublas.cublasCreate_v2(byref(self._handle)))
        mode = CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        self._call("cublasSetMathMode", [mode])

    def multiply(self, stream: int, workspace: int, name: str, arguments: list[int]) -> None:
        """Queues what `gemm` gave."""
        with self._lock:
            if self._bound != (stream, workspace):
                self._bound = None
                self._call("cublasSetStream_v2", [stream])  # it forgets the workspace
                self._call("cublasSetWorkspace_v2", [workspace, BLAS_WORKSPACE])
                self._bound = stream, workspace
            self._call(name, arguments)

    def _call(self, name: str, arguments: list[int]) -> None:
        if status := getattr(self._cublas, name)(self._handle, *arguments):
            _check(name, status)


def _check(name: str, status: int) -> None:
    if status in (CONSTANTS[f"CUBLAS_STATUS_{x}"] for x in ("NOT_INITIALIZED", "ALLOC_FAILED")):
        raise MemoryError(f"{name} gave the status {status}")
    if status:
        raise DeviceError(f"{name} failed with the status {status}")
