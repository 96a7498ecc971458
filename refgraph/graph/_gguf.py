"""Reading the tensors of a GGUF file."""

import ml_dtypes
import numpy as np

from refgraph.errors import InputError
from refgraph.graph.kernels import PathLike
from refgraph.graph.quantization import QuantizationEncoding
from refgraph.ir.dtypes import Array


def read_gguf(path: PathLike) -> tuple[dict[str, Array], dict[str, QuantizationEncoding]]:
    """The tensors as read-only maps, and the encodings of those that are quantised.

    As in `read_safetensors`, one of an unknown type is its bytes in a field named after that type.
    """
    try:
        from gguf import GGUFReader
    except ImportError:
        raise InputError("reading GGUF needs `pip install 'refgraph[gguf]'`") from None
    try:
        reader = GGUFReader(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} is not a whole GGUF file: {error}") from None
    if reader.byte_order != "I":
        raise InputError(f"{path} has another byte order than this machine")
    arrays, encodings = {}, {}
    for tensor in reader.tensors:
        array, kind = np.asarray(tensor.data), tensor.tensor_type.name
        if kind in QuantizationEncoding.__members__:
            encodings[tensor.name] = QuantizationEncoding(kind)
        elif kind == "BF16":
            array = array.view(ml_dtypes.bfloat16)
        elif array.dtype == np.uint8:
            array = array.view([(kind, np.uint8)])
        arrays[tensor.name] = array
    return arrays, encodings
