"""The operators that make a map or read one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Map, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common
from refgraph.semantics.domains.onnx_ml.categories import KEY_TYPE, places
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import OPERAND_TYPES, Rule
from refgraph.semantics.signature import Ints, Strings

family = Family("Maps", common.NAME)

DISTINCT_KEYS = Rule("No key is listed twice.")
POSITIONS = Rule("In the sparse form, `max_map` is positive and each key is in [0, max_map - 1].")

UNLISTED_KEY = Unspecified(
    "The result for a map with a key that is not in the vocabulary is undefined. Canonically that"
    " key is ignored.",
    undefined=True,
)
ZERO_TEXT = Unspecified(
    "Among strings, the zero that stands for an absent key is undefined. Canonically it is empty.",
    undefined=True,
)


@family.structural(
    "ZipMap",
    (1,),
    "float32 -> map(float32)",
    rules=(common.ONE_FORM, DISTINCT_KEYS, common.ROWS, common.WIDTH),
    learnt=("classlabels_strings",),
)
def zip_map(
    x: Tensor, *, classlabels_int64s: Ints | None = None, classlabels_strings: Strings | None = None
) -> Map:
    """A sequence with a map for each row of `x`, from each label to the element in its column.

    Gives:
        sequence

    >>> op.ZipMap([[0.25, 0.75], [1.0, 0.0]], classlabels_strings=["no", "yes"])
    seq(map(string, float32)) ['no', 'yes']: [[0.25, 0.75], [1.0, 0.0]]
    """
    keys = common.one_of(locals(), "classlabels_int64s", "classlabels_strings")
    DISTINCT_KEYS.require(len(set(keys.tolist())) == len(keys), "a label is")
    shape = common.rows_and_width(x, len(keys))[0], len(keys)
    return Map(
        Tensor.of(keys), Tensor(x.dtype, shape, None if x.data is None else np.atleast_2d(x.data))
    )


def _check_one(x: Map) -> None:
    fits = not x.is_sequence and x.keys.dtype != x.element.dtype
    OPERAND_TYPES.require(fits, f"x is {x}, not one map whose keys and values differ in type")


def _spread(values: Array, at: Array, choose: Choices) -> Tensor:
    """A row of the values at these places, with a zero for each -1."""
    row = np.append(values, np.array(dtypes.zero(values.dtype), values.dtype))[at][None]
    absent = (at < 0)[None] & (values.dtype == dtypes.STRING)
    return Tensor.of(choose.undefined(ZERO_TEXT, row, absent))


def vocabulary(given: Mapping[str, Any]) -> Array:
    return common.one_of(given, "int64_vocabulary", "string_vocabulary")


def _vectorised(x: Map, **given: Any) -> Tensor:
    _check_one(x)
    keys = vocabulary(given)
    KEY_TYPE.require(keys.dtype == x.keys.dtype, f"they are {dtypes.name_of(keys.dtype)} for {x}")
    return Tensor(x.element.dtype, (1, len(keys)))


@family.structural(
    "DictVectorizer",
    (1,),
    "map(T) -> T",
    types={"T": common.LABELS | typesets.of("float32 float64")},
    rules=(common.ONE_FORM, KEY_TYPE),
    open=(UNLISTED_KEY, ZERO_TEXT),
    infer=_vectorised,
    learnt=("int64_vocabulary", "string_vocabulary"),
)
def dict_vectorizer(
    x: Map,
    *,
    int64_vocabulary: Ints | None = None,
    string_vocabulary: Strings | None = None,
    choose: Choices,
) -> Tensor:
    """One row, with the map's value for each key of a vocabulary, or zero if the map lacks that
    key.

    Takes:
        x: A map.
        int64_vocabulary, string_vocabulary: The key for each column. The list that suits `x` is
            given.
    Gives:
        [1, len(int64_vocabulary or string_vocabulary)]

    >>> op.DictVectorizer({"size": 4.0, "age": 8.0}, string_vocabulary=["age", "cost", "size"])
    float32[1, 3] [[8.0, 0.0, 4.0]]
    """
    keys = vocabulary(locals())
    row = _spread(x.element.array, places(keys, x.keys.array, None), choose)
    choose.undefined(UNLISTED_KEY, row.array, not set(keys.tolist()).issuperset(x.keys.array))
    return row


_CASTS = {"TO_FLOAT": dtypes.FLOAT32, "TO_INT64": dtypes.INT64, "TO_STRING": dtypes.STRING}


def _cast(x: Map, *, cast_to: str, map_form: str, max_map: int) -> Tensor:
    _check_one(x)
    KEY_TYPE.require(x.keys.dtype == dtypes.INT64, f"those of {x} are not int64")
    common.check_choice("cast_to", cast_to, _CASTS)
    common.check_choice("map_form", map_form, ("DENSE", "SPARSE"))
    if map_form == "DENSE":
        return Tensor(_CASTS[cast_to], (1, UNKNOWN if x.keys.data is None else x.keys.size))
    POSITIONS.require(max_map > 0, f"it is {max_map}")
    shapes.check_range(POSITIONS, x.keys.data, max_map - 1)
    return Tensor(_CASTS[cast_to], (1, max_map))


@family.composite(
    "CastMap",
    (1,),
    "map(T) -> U",
    types={"T": typesets.of("float32 string"), "U": frozenset(_CASTS.values())},
    rules=(KEY_TYPE, common.KNOWN_CHOICE, POSITIONS),
    open=(ZERO_TEXT,),
    infer=_cast,
    moves=True,
    sized_by_values=True,
)
def cast_map(
    op: Ops, x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Any:
    """The values of a map as one row, after a Cast.

    Takes:
        x: A map with int64 keys.
        cast_to: The result's dtype: TO_FLOAT, TO_INT64 or TO_STRING.
        map_form: DENSE lists the values in the order of their keys. SPARSE puts each value at the
            position that is its key, and zeros elsewhere.
        max_map: The length of a SPARSE row.
    Gives:
        [1, max_map if map_form == "SPARSE" else keys]
    Where:
        keys: The number of keys in `x`.

    >>> op.CastMap({3: 1.5, 1: 2.5})
    float32[1, 2] [[2.5, 1.5]]
    >>> op.CastMap({3: 1.5, 1: 2.5}, map_form="SPARSE", max_map=5)
    float32[1, 5] [[0.0, 2.5, 0.0, 1.5, 0.0]]
    """
    keys, dtype = np.array(Term(x.keys, op).tolist(), np.int64), _CASTS[cast_to]
    values, at = op.Cast(x.element, to=dtype), np.argsort(keys)
    if map_form == "SPARSE":
        at = np.full(max_map, -1)
        at[keys] = np.arange(len(keys))
        values = op.Concat(values, np.full(1, dtypes.zero(dtype), dtype), axis=0)
        op.choose.undefined(ZERO_TEXT, at[None], (at < 0)[None] & (dtype == dtypes.STRING))
    return op.Gather(values, at[None])


@family.recipe("ZipMap")
def _labelled(s: Any) -> None:
    x = s.shaped(s.size(), s.integer(1, 4))
    s.emit(x, **common.drawn_labels(s, x.shape[1], "classlabels_int64s"))


@family.recipe("DictVectorizer", "CastMap")
def _entries(s: Any) -> None:
    dtype, count = s.dtype(), s.integer(1, 4)
    listed = s.source.sample(range(6), s.integer(count, 6))
    by_text = (
        s.has("string_vocabulary")
        and dtype != dtypes.STRING
        and (dtype == dtypes.INT64 or s.chance(0.5))
    )
    keys = np.array([f"key {i}" for i in listed], object) if by_text else np.array(listed)
    casts = ["TO_STRING"] if dtype == dtypes.STRING else ["TO_FLOAT", "TO_INT64"]
    s.emit(
        s.map(keys[-count:], dtype),
        cast_to=s.choice(casts),
        map_form=s.choice(["DENSE", "SPARSE"]),
        max_map=6,
        **{"string_vocabulary" if by_text else "int64_vocabulary": keys.tolist()},
    )
