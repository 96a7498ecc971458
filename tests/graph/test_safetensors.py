"""Safetensors files are mapped, and one odd tensor spoils no other."""

import json
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save_file

from refgraph.errors import InputError
from refgraph.graph.weights import as_registry, load_weights, read_safetensors


def write(path, data, **tensors):
    keys = ("dtype", "shape", "data_offsets")
    header = json.dumps({k: dict(zip(keys, x, strict=True)) for k, x in tensors.items()}).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def test_reading_allocates_no_tensor(tmp_path):
    save_file({"w": (w := np.arange(2**20))}, path := tmp_path / "w", {"about": "text"})
    tracemalloc.start()
    found = read_safetensors(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes / 8 and list(found) == ["w"] and (found["w"] == w).all()


def test_an_unknown_dtype_is_refused_only_where_it_is_used(tmp_path):
    data = b"\x07" + np.float32(1.5).tobytes()
    path = write(tmp_path / "w", data, odd=("F2", [4], [0, 1]), w=("F32", [], [1, 5]))
    checkpoint = load_weights(path)
    w = as_registry(checkpoint)["w"]
    assert w == 1.5 and w.flags.aligned
    with pytest.raises(InputError, match="'odd' has the unknown dtype F2"):
        checkpoint.odd.data()


@pytest.mark.parametrize(
    "entry", [([2], [0, 4]), ([-1], [0, 4]), ([1], [-4, 4]), ([2], [0, 8]), ([0], [0, 0]), (1, 2)]
)
def test_a_header_has_to_fit_the_data(tmp_path, entry):
    with pytest.raises(InputError, match="not a whole safetensors file"):
        read_safetensors(write(tmp_path / "w", bytes(4), w=("F32", *entry)))
