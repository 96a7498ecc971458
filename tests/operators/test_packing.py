"""Pack, Unpack and DequantizePacked."""

import struct
import sys

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refgraph
from refgraph.semantics.domains.onnx.encodings import gguf_blocks
from tests.support import apply, assert_same, parse

GROUPINGS = [(2, 1), (8, 1), (256, 1), (3, 5), (5, 3), (2, 62), (3, 39), (256, 7), (255, 2)]


@given(st.sampled_from(GROUPINGS), st.sampled_from([8, 32]), st.integers(0, 70), st.integers(0, 2))
def test_a_row_is_one_long_number(grouping, word, length, rows):
    (radix, size), random = grouping, np.random.default_rng(length)
    x = random.integers(radix, size=(length, rows)).astype(np.uint8)
    x[: length // 2] = radix - 1
    attributes = {"radix": radix, "group_size": size, "axis": 0}
    packed = apply("Pack", x, **attributes, output_type={8: 2, 32: 12}[word])
    width = (radix**size - 1).bit_length()
    assert packed.shape == (-(-(-(-length // size) * width) // word), rows)
    for codes, words in zip(x.T.tolist(), packed.T.tolist(), strict=True):
        number = sum(c * radix ** (i % size) << (i // size * width) for i, c in enumerate(codes))
        assert sum(w << (i * word) for i, w in enumerate(words)) == number
    assert_same(apply("Unpack", packed, length, **attributes), x)


def test_dims_stay_symbolic():
    text = """g (uint8[b, n] x) => (p, y) <int64 one = {1}> {
      p = Pack<bits = 4>(x) s = Shape(x) count = Gather(s, one) y = Unpack<bits = 4>(p, count)
    }"""
    found = [str(port.type) for port in refgraph.compile(parse(text, 29)).outputs]
    assert found == ["uint8[b, ((n + 1)//2)]", "uint8[b, n]"]


def decode(name, data, **options):
    block = gguf_blocks.FORMATS[f"gguf:{name}"]
    shape = (len(data) // block.layout.itemsize, block.elements)
    x = np.frombuffer(data, np.uint8)
    return apply("DequantizePacked", x, format=f"gguf:{name}", shape=shape, **options)


WORKED = {
    "q1_0": (struct.pack("<e", 3) + bytes([0b101] * 16), [3, -3, 3, -3, -3, -3, -3, -3] * 16),
    "q2_0": (struct.pack("<e", 2) + bytes([0b11100100] * 16), [-2, 0, 2, 4] * 16),
    "q8_1": (struct.pack("<ee32b", 0.5, 99, *[-128, 3] * 16), [-64, 1.5] * 16),
    "q8_k": (struct.pack("<f256b16h", 0.25, *[-1, 8] * 128, *[9] * 16), [-0.25, 2] * 128),
}


@pytest.mark.parametrize("name", WORKED)
def test_worked_blocks(name):
    data, expected = WORKED[name]
    assert_same(decode(name, data * 2), np.float32([expected] * 2))


@pytest.mark.parametrize("name", sorted({key[5:] for key in gguf_blocks.FORMATS} - set(WORKED)))
def test_the_formats_own_library_agrees_on_random_bytes(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    data = np.random.default_rng(0).bytes(300 * gguf.GGML_QUANT_SIZES[kind][1])
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(np.frombuffer(data, np.uint8).reshape(300, -1), kind)
        assert_same(decode(name, data), expected)
        assert_same(decode(name, data, output_dtype=10), expected.astype(np.float16))


def test_a_missing_package_is_named(monkeypatch):
    gguf_blocks._table.cache_clear()
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(refgraph.InputError, match="pip install gguf"):
        decode("iq1_s", bytes(50))
