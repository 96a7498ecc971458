"""Small codes packed into words, and the weights of language models unpacked from bytes."""

import math
from typing import Any, NamedTuple

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.encodings import gguf_blocks
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import OPERAND_TYPES, Rule
from refgraph.semantics.signature import Ints

family = Family("Packing")

ONE_SPELLING = Rule("Either `bits` is given, or both `radix` and `group_size` are.")
CODE_SIZE = Rule(
    "`bits` is in [1, 8]; `radix` is in [2, 256], `group_size` is positive, and a group has fewer"
    " than 2**63 values."
)
WORD_COUNT = Rule("`count` is not negative, and `x` has just the words that so many codes need.")
FORMAT = Rule("`format` is one of the names that ONNX lists.")
WHOLE_BLOCKS = Rule("`shape` lists one or more sizes, and the last is a whole number of blocks.")
PAYLOAD = Rule("`x` is a vector of just the bytes that the blocks take.")

NO_SUCH_CODE = Unspecified(
    "The result is undefined if a code is not below the radix, or a group holds a number that no"
    " codes give. Canonically each code is taken modulo the radix.",
    undefined=True,
)

_WORDS = typesets.of("uint8 uint32")


class _Grouping(NamedTuple):
    """`size` codes are the digits of one number in base `radix`, which takes `width` bits."""

    radix: int
    size: int
    width: int

    @staticmethod
    def of(bits: int | None, radix: int | None, size: int | None) -> "_Grouping":
        found = f"bits is {bits}, radix {radix} and group_size {size}"
        if bits is not None and radix is None and size is None:
            CODE_SIZE.require(1 <= bits <= 8, found)
            return _Grouping(2**bits, 1, bits)
        if bits is not None or radix is None or size is None:
            ONE_SPELLING.fail(found)
        CODE_SIZE.require(2 <= radix <= 256 and 1 <= size < 63 and radix**size < 2**63, found)
        return _Grouping(radix, size, (radix**size - 1).bit_length())

    @property
    def dtype(self) -> DType:
        """A little-endian type that holds a group's number."""
        return np.min_scalar_type(max(2**self.width - 1, self.radix)).newbyteorder("<")

    @property
    def places(self) -> Array:
        return np.array([self.radix**digit for digit in range(self.size)], self.dtype)

    def words(self, codes: Dim, word: DType) -> Dim:
        return dims.ceil_divide(dims.ceil_divide(codes, self.size) * self.width, 8 * word.itemsize)


def _to_bits(numbers: Array, width: int) -> Array:
    """The low bits of each number, least first, one after another along the last axis."""
    little = np.ascontiguousarray(numbers[..., None], numbers.dtype.newbyteorder("<"))
    bits = np.unpackbits(little.view(np.uint8), axis=-1, count=width, bitorder="little")
    return bits.reshape(*numbers.shape[:-1], numbers.shape[-1] * width)


def _from_bits(bits: Array, count: int, width: int, dtype: DType) -> Array:
    """The reverse: `count` numbers of `width` bits."""
    each = _resized(bits, count * width).reshape(*bits.shape[:-1], count, width)
    octets = _resized(np.packbits(each, axis=-1, bitorder="little"), dtype.itemsize)
    return octets.view(dtype.newbyteorder("<"))[..., 0]


def _resized(x: Array, length: int) -> Array:
    """Cuts the last axis to a length, or fills it up with zeros."""
    result = np.zeros((*x.shape[:-1], length), x.dtype)
    result[..., : x.shape[-1]] = x[..., :length]
    return result


def _packed(
    x: Tensor,
    *,
    axis: int,
    bits: int | None,
    group_size: int | None,
    output_type: DType,
    radix: int | None,
) -> Tensor:
    grouping = _Grouping.of(bits, radix, group_size)
    OPERAND_TYPES.require(output_type in _WORDS, f"a word cannot be {dtypes.name_of(output_type)}")
    if x.shape is None:
        return Tensor(output_type, None)
    axis = shapes.check_axis(axis, len(x.shape))
    words = grouping.words(x.shape[axis], output_type)
    return Tensor(output_type, shapes.replaced(x.shape, axis, words))


@family.primitive(
    "Pack",
    (29,),
    "uint8 -> W",
    types={"W": _WORDS},
    rules=(ONE_SPELLING, CODE_SIZE, shapes.AXIS),
    open=(NO_SUCH_CODE,),
    infer=_packed,
    allowance=EXACT,
)
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: DType = dtypes.UINT8,
    radix: int | None = None,
    choose: Choices,
) -> Array:
    """Packs each row of small codes into words.

    Each `group_size` codes are the digits of one number in base `radix`, least significant first.
    Each number gets the fewest bits that could hold any such number. The numbers follow one another
    from the lowest bit of the first word on, across word boundaries. Zeros fill up the last group
    and the last word.

    Takes:
        x: The codes.
        axis: The axis along which a row runs.
        bits: The bits in a code. It is short for a `radix` of `2**bits` and a `group_size` of 1.
        group_size: How many codes make one number.
        output_type: The dtype of a word.
        radix: How many values a code can have.
    Gives:
        replaced(x.shape, axis, ceil(groups * width / (8 * output_type.itemsize)))
    Where:
        groups = ceil(x.shape[axis] / (group_size or 1))
        width = bits or ceil(log2(radix**group_size))

    >>> op.Pack(array([1, 2, 3], uint8), bits=4)
    uint8[2] [33, 3]
    >>> op.Pack(array([2, 0, 1], uint8), radix=3, group_size=5)
    uint8[1] [11]
    """
    grouping = _Grouping.of(bits, radix, group_size)
    rows = np.moveaxis(x, axis, -1).astype(grouping.dtype)
    length = rows.shape[-1]
    groups = -(-length // grouping.size)
    digits = _resized(rows % grouping.radix, groups * grouping.size)
    numbers = digits.reshape(*rows.shape[:-1], groups, grouping.size) @ grouping.places
    count = grouping.words(length, output_type)
    assert isinstance(count, int)
    stream = _to_bits(numbers, grouping.width)
    words = _from_bits(stream, count, 8 * output_type.itemsize, output_type)
    invalid = bool((rows >= grouping.radix).any())
    return choose.undefined(NO_SUCH_CODE, np.moveaxis(words, -1, axis), invalid)


def _unpacked(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None,
    group_size: int | None,
    radix: int | None,
) -> Shape:
    grouping = _Grouping.of(bits, radix, group_size)
    length = shapes.single(count)
    WORD_COUNT.require(not dims.less(length, 0), f"it is {length}")
    if x.shape is None:
        return None
    axis = shapes.check_axis(axis, len(x.shape))
    needed = grouping.words(length, x.dtype)
    found = f"{length} codes need {needed} word(s), and x has {x.shape[axis]}"
    WORD_COUNT.require(not dims.differ(needed, x.shape[axis]), found)
    return shapes.replaced(x.shape, axis, length)


@family.primitive(
    "Unpack",
    (29,),
    "W, int64 -> uint8",
    types={"W": _WORDS},
    rules=(ONE_SPELLING, CODE_SIZE, shapes.AXIS, shapes.SINGLE, WORD_COUNT),
    open=(NO_SUCH_CODE,),
    infer=_unpacked,
    allowance=EXACT,
)
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
    choose: Choices,
) -> Array:
    """The codes that Pack, with the same attributes, put in each row of words. Whatever fills up
    the last group and the last word is ignored.

    Takes:
        x: The words.
        count: How many codes a row holds, a single value.
        ...: As for Pack.
    Gives:
        replaced(x.shape, axis, count)

    >>> op.Unpack(array([0x21, 0xF3], uint8), 3, bits=4)
    uint8[3] [1, 2, 3]
    """
    grouping, length = _Grouping.of(bits, radix, group_size), count.item()
    groups = -(-length // grouping.size)
    stream = _to_bits(np.moveaxis(x, axis, -1), 8 * x.dtype.itemsize)
    numbers = _from_bits(stream, groups, grouping.width, grouping.dtype)
    digits = numbers[..., None] // grouping.places % grouping.radix
    codes = digits.reshape(*numbers.shape[:-1], groups * grouping.size)[..., :length]
    invalid = bool((numbers >= grouping.radix**grouping.size).any())
    return choose.undefined(NO_SUCH_CODE, np.moveaxis(codes, -1, axis), invalid)


def _dequantised(x: Tensor, *, format: str, output_dtype: DType, shape: Ints) -> Tensor:
    FORMAT.require(format in gguf_blocks.FORMATS, f"it is {format!r}")
    block = gguf_blocks.FORMATS[format]
    found = f"it is {list(shape)}, and a block has {block.elements} elements"
    WHOLE_BLOCKS.require(shape and min(shape) >= 0 and shape[-1] % block.elements == 0, found)
    needed = math.prod(shape) // block.elements * block.layout.itemsize
    (length,) = shapes.with_rank(PAYLOAD, x, 1)
    PAYLOAD.require(not dims.differ(length, needed), f"it has {length} bytes for {needed}")
    return Tensor(output_dtype, shape)


@family.primitive(
    "DequantizePacked",
    (29,),
    "uint8 -> T",
    types={"T": typesets.FLOATS},
    rules=(FORMAT, WHOLE_BLOCKS, PAYLOAD),
    infer=_dequantised,
    allowance=EXACT,
)
def dequantize_packed(
    x: Array, *, format: str, output_dtype: DType = dtypes.FLOAT32, shape: Ints
) -> Any:
    """Decodes a tensor from GGUF's blocks of bytes. Every step of decoding is rounded to float32,
    and the result is then cast.

    The seven formats from `gguf:iq1_s` to `gguf:iq3_xxs` look values up in large tables, which
    refgraph takes from the package `gguf`.

    Takes:
        x [length]: The blocks, which encode the elements in row-major order.
        format: The layout of a block, such as `gguf:q4_k`.
        output_dtype: The result's dtype.
        shape: The result's shape.
    Gives:
        shape

    >>> block = np.frombuffer(np.float16(0.5).tobytes() + bytes(range(32)), uint8)
    >>> op.DequantizePacked(block, format="gguf:q8_0", shape=[32]).tolist()[:4]
    [0.0, 0.5, 1.0, 1.5]
    """
    block = gguf_blocks.FORMATS[format]
    if not x.size:
        return np.zeros(shape, output_dtype)
    return block.decode(np.ascontiguousarray(x).view(block.layout)).reshape(shape)
