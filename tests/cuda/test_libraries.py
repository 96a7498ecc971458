"""The stand-ins and the C prototypes, against the real CuPy and cuBLAS where those are installed.
Neither needs a GPU for it."""

import ctypes
import inspect
import re
from pathlib import Path

import pytest

import refgraph
from refgraph.driver import gpus
from refgraph.engine.cuda import kernel_cache, libraries
from tests.cuda import standin
from tests.cuda.support import needs_nvrtc

_C_TYPES = {"int": ctypes.c_int, "long long int": ctypes.c_longlong, "size_t": ctypes.c_size_t}
_POINTERS = ("cublasHandle_t", "cudaStream_t", "nvrtcProgram")


def header(name, file):
    try:
        found = Path(libraries.library(name)._name).parents[1] / "include" / file
    except refgraph.DeviceError as error:
        pytest.skip(str(error))
    return found.read_text() if found.exists() else pytest.skip(f"there is no {found}")


@pytest.mark.parametrize(("name", "file"), [("nvrtc", "nvrtc.h"), ("cublas", "cublas_api.h")])
def test_the_prototypes_are_the_headers(name, file):
    needs_nvrtc()
    text = re.sub(r"/\*.*?\*/", "", header(name, file), flags=re.S)

    def declared(parameter):
        type = parameter.strip().rpartition(" ")[0]
        if "*" in parameter or type in _POINTERS:
            return ctypes.c_void_p
        return _C_TYPES.get(type, ctypes.c_int)  # the rest are enumerations

    for function, parameters in libraries.PROTOTYPES[name].items():
        real = re.search(rf"\b{function}\((.*?)\);", text, re.S)[1].split(",")
        ours = [one if one in _C_TYPES.values() else ctypes.c_void_p for one in parameters]
        assert ours == list(map(declared, real)), function
    if name == "cublas":
        for constant, number in libraries.CONSTANTS.items():
            assert f"{constant} = {number}" in text


def parameters(function):
    """A compiled function states them in the first line of its docstring, with their C types."""
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:
        listed = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1].split(",")
        names = [one.partition("=")[0].split()[-1].lstrip("*") for one in listed if one.strip(" *")]
        return [name for name in names if name != "self"]


def test_the_stand_in_offers_only_what_cupy_does():
    cupy = pytest.importorskip("cupy")
    machine, cuda = standin.Machine(None), cupy.cuda
    assert set(vars(machine.cupy)) <= set(dir(cupy)) and set(vars(machine.cupy.cuda)) <= set(
        dir(cuda)
    )
    pairs = [(machine.alloc, cuda.alloc), (machine.from_dlpack, cupy.from_dlpack)]
    own = {"add", "work_until"}
    for ours, real in [
        (standin.Runtime, cuda.runtime),
        (standin.Driver, cuda.driver),
        (standin.Device, cuda.Device),
        (standin.Stream, cuda.Stream),
        (standin.Graph, cuda.Graph),
        (standin.Module, cuda.Module),
        (standin.ndarray, cupy.ndarray),
    ]:
        for name, member in vars(ours).items():
            if name.startswith("_") or name in own:
                continue
            if inspect.isfunction(member):
                pairs.append((member, getattr(real, name)))
            else:
                assert getattr(real, name) == member or not isinstance(member, int)
    for ours, real in pairs:
        assert parameters(ours) == parameters(real)[: len(parameters(ours))], ours
    assert "non_blocking" in parameters(cuda.Stream.__init__) and "order" in parameters(cupy.array)
    assert issubclass(cuda.memory.OutOfMemoryError, MemoryError)
    assert issubclass(cuda.driver.CUDADriverError, RuntimeError)
    codes = [cuda.runtime.CUDA_R_32F, cuda.runtime.CUDA_R_64F, cuda.runtime.CUDA_R_16F]
    assert list(libraries.DATA_TYPES.values()) == [*codes, cuda.runtime.CUDA_R_16BF]


def test_compiled_kernels_are_kept_on_disk(monkeypatch, tmp_path):
    needs_nvrtc()
    calls, compile = [], libraries._compiled
    monkeypatch.setattr(libraries, "_compiled", lambda *given: calls.append(1) or compile(*given))
    monkeypatch.setattr(kernel_cache, "folder", lambda: tmp_path / "cache")
    source = "__global__ void f() {}"
    cubin = libraries.compiled(source, 80)
    assert (libraries.compiled(source, 80), len(calls)) == (cubin, 1)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [libraries.compiled(source, 80) for _ in "ab"] == [cubin] * 2 and len(calls) == 2
    assert cubin not in (
        libraries.compiled(source, 90),
        libraries.compiled(source.replace("f", "g"), 80),
    )
    monkeypatch.setattr(kernel_cache, "folder", lambda: file)  # where nothing can be written
    assert libraries.compiled(source, 80) == cubin


def test_the_real_cupy_without_a_gpu_gives_the_clear_error():
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(refgraph.DeviceError, match="CuPy finds no GPU"):
        gpus.required(0)
    assert gpus.count() == 0
