"""Operators that look elements up in a list of categories.

Takes:
    x: The elements to look up.
    default_int64: The result for an element that is not found, if the result is of integers.
    default_string: The result for an element that is not found, if the result is of strings.
Gives:
    x.shape
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import typesets
from refgraph.semantics.allowances import EXACT, MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx_ml import common
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Categories", common.NAME)

KEY_TYPE = Rule("The keys are of the input's type.")
DEFAULT = Rule("`default_tensor` is one element of the values' type.")
LISTED = Rule("Unless `zeros` is set, each element is one of the categories.")

REPEATED_KEY = Unspecified(
    "Of the places of a key that is listed twice, canonically the last counts. The first may.",
    answers=("the last of equal keys counts", "the first of equal keys counts"),
)
SIGNED_KEY = Unspecified(
    "Canonically the two zeros are different keys. They may count as one.",
    strict=True,
    answers=("-0 does not match 0", "-0 matches 0"),
)
NO_INTEGER = Unspecified(
    "The category of a float that int64 cannot hold is undefined. Canonically it has none.",
    undefined=True,
)


def places(x: Array, keys: Array, choose: Choices | None, *, signed_zeros: bool = False) -> Array:
    """Where each element is among the keys, or -1. A NaN matches a NaN. Without `choose`, the last
    of equal keys counts."""

    def listed(items: Array) -> list[Hashable]:
        if not dtypes.is_float(items.dtype):
            return list(items.ravel().tolist())
        wide = items.ravel().astype(np.float64)
        return [(one if signed_zeros else one + 0.0).hex() for one in wide.tolist()]

    wanted, numbered = listed(x), [(key, i) for i, key in enumerate(listed(keys))]
    last, first = (
        np.array([table.get(one, -1) for one in wanted], np.int64).reshape(x.shape)
        for table in (dict(numbered), dict(reversed(numbered)))
    )
    return choose.either(REPEATED_KEY, last, first) if choose else last


def _picked(values: Array, default: Any, at: Array) -> Any:
    return np.append(values, np.array(default, values.dtype))[at]


def _table(given: Mapping[str, Any]) -> tuple[Array, Array, Any]:
    """The keys, the values and the default of a LabelEncoder."""
    forms = ("floats", "int64s", "strings", "tensor")
    keys, values = (common.one_of(given, *(f"{x}_{y}" for y in forms)) for x in ("keys", "values"))
    if (default := given.get("default_tensor")) is not None:
        DEFAULT.require(
            default.size == 1 and default.dtype == values.dtype, f"it is {Tensor.of(default)}"
        )
        return keys, values, default.item()
    kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    fits = (
        kind != "int64"
        or np.array(given["default_int64"]).astype(values.dtype) == given["default_int64"]
    )
    return keys, values, given[f"default_{kind}"] if fits else -1


def _encoded(x: Tensor, **given: Any) -> Tensor:
    keys, values, _ = _table(given)
    KEY_TYPE.require(keys.dtype == x.dtype, f"they are {dtypes.name_of(keys.dtype)} for {x}")
    common.check_length("values", values, len(keys))
    return Tensor(values.dtype, x.shape)


_ENCODED = typesets.growing(
    common.LABELS | typesets.of("float32"), {4: typesets.of("int16 int32 float64")}
)
_ENCODER: dict[str, Any] = {
    "types": {"T": _ENCODED, "U": _ENCODED},
    "infer": _encoded,
    "allowance": MOVED,
    "learnt": tuple(
        f"{x}_{y}" for x in ("keys", "values") for y in ("floats", "int64s", "strings", "tensor")
    ),
}
_ENCODER_RULES = (common.ONE_FORM, KEY_TYPE, common.LENGTHS)


@family.primitive("LabelEncoder", (4,), "T -> U", rules=(*_ENCODER_RULES, DEFAULT), **_ENCODER)
def label_encoder(
    x: Array,
    *,
    keys_floats: Floats | None = None,
    keys_int64s: Ints | None = None,
    keys_strings: Strings | None = None,
    keys_tensor: Array | None = None,
    values_floats: Floats | None = None,
    values_int64s: Ints | None = None,
    values_strings: Strings | None = None,
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
) -> Any:
    """Each element that is one of the keys becomes the value at the same position. A NaN matches a
    NaN. Of equal keys, the last counts.

    Takes:
        keys_floats, keys_int64s, keys_strings, keys_tensor: The keys. Exactly one of these is
            given.
        values_floats, values_int64s, values_strings, values_tensor: The value for each key. Exactly
            one of these is given.
        default_float: The result for an element that is not found, if the result is of floats.
        default_tensor: One element, which overrides the other defaults.

    >>> op.LabelEncoder(["b", "?", "a"], keys_strings=["a", "b"], values_int64s=[10, 20])
    int64[3] [20, -1, 10]
    >>> op.LabelEncoder([nan, 1.0], keys_floats=[1.0, nan], values_strings=["one", "missing"])
    string[2] ['missing', 'one']
    """
    keys, values, default = _table(locals())
    return _picked(values, default, places(x, keys, None))


@family.primitive(
    "LabelEncoder",
    (2,),
    "T -> U",
    rules=_ENCODER_RULES,
    open=(REPEATED_KEY, SIGNED_KEY),
    **_ENCODER,
)
def label_encoder_2(
    x: Array,
    *,
    keys_floats: Floats | None = None,
    keys_int64s: Ints | None = None,
    keys_strings: Strings | None = None,
    values_floats: Floats | None = None,
    values_int64s: Ints | None = None,
    values_strings: Strings | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    choose: Choices,
) -> Any:
    """Floats match by their bits, but all NaNs count as one.

    >>> op.LabelEncoder([2, 3], keys_int64s=[1, 2], values_floats=[0.5, 1.5], default_float=9.0)
    float32[2] [1.5, 9.0]
    """
    keys, values, default = _table(locals())
    readings = (places(x, keys, choose, signed_zeros=signed) for signed in (True, False))
    return _picked(values, default, choose.either(SIGNED_KEY, *readings))


def _other_kind(x: Tensor, **_: Any) -> Tensor:
    return Tensor(dtypes.INT64 if x.dtype == dtypes.STRING else dtypes.STRING, x.shape)


_BOTH_WAYS: dict[str, Any] = {
    "types": {"T": common.LABELS, "U": common.LABELS},
    "open": (REPEATED_KEY,),
    "allowance": MOVED,
}


@family.primitive(
    "LabelEncoder", (1,), "T -> U", infer=_other_kind, learnt=("classes_strings",), **_BOTH_WAYS
)
def label_encoder_1(
    x: Array,
    *,
    classes_strings: Strings | None = None,
    default_int64: int = -1,
    default_string: str = "_Unused",
    choose: Choices,
) -> Any:
    """It is a CategoryMapper between `classes_strings` and their positions.

    Takes:
        classes_strings: The strings. Each is paired with its position in this list.

    >>> op.LabelEncoder([1, 2], classes_strings=["a", "b"])
    string[2] ['b', '_Unused']
    """
    return category_mapper(
        x,
        cats_int64s=tuple(range(len(classes_strings or ()))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
        choose=choose,
    )


def _mapped(
    x: Tensor, *, cats_int64s: Ints | None, cats_strings: Strings | None, **_: Any
) -> Tensor:
    common.check_length("cats_strings", cats_strings, len(cats_int64s or ()))
    return _other_kind(x)


@family.primitive(
    "CategoryMapper",
    (1,),
    "T -> U",
    rules=(common.LENGTHS,),
    infer=_mapped,
    learnt=("cats_int64s", "cats_strings"),
    **_BOTH_WAYS,
)
def category_mapper(
    x: Array,
    *,
    cats_int64s: Ints | None = None,
    cats_strings: Strings | None = None,
    default_int64: int = -1,
    default_string: str = "_Unused",
    choose: Choices,
) -> Any:
    """Strings become integers, and integers become strings.

    Takes:
        cats_int64s: The integer of each category.
        cats_strings: The string of each category.

    >>> op.CategoryMapper(["cat", "eel"], cats_strings=["dog", "cat"], cats_int64s=[4, 7])
    int64[2] [7, -1]
    """
    numbers, texts = np.array(cats_int64s or (), np.int64), np.array(cats_strings or (), object)
    if x.dtype == dtypes.STRING:
        return _picked(numbers, default_int64, places(x, texts, choose))
    return _picked(texts, default_string, places(x, numbers, choose))


def _categories(given: Mapping[str, Any]) -> Array:
    return common.one_of(given, "cats_int64s", "cats_strings")


def _one_hot_shape(x: Tensor, **given: Any) -> Shape:
    categories = _categories(given)
    fits = (categories.dtype == dtypes.STRING) == (x.dtype == dtypes.STRING)
    KEY_TYPE.require(fits, f"they are {dtypes.name_of(categories.dtype)} for {x}")
    return None if x.shape is None else (*x.shape, len(categories))


@family.primitive(
    "OneHotEncoder",
    (1,),
    "T -> float32",
    types={"T": common.NUMBERS | typesets.STRING},
    rules=(common.ONE_FORM, KEY_TYPE, LISTED),
    open=(REPEATED_KEY, NO_INTEGER),
    infer=_one_hot_shape,
    allowance=EXACT,
    learnt=("cats_int64s", "cats_strings"),
)
def one_hot_encoder(
    x: Array,
    *,
    cats_int64s: Ints | None = None,
    cats_strings: Strings | None = None,
    zeros: int = 1,
    choose: Choices,
) -> Array:
    """For each element, a row that is 1 at the position of its category and 0 elsewhere.

    Takes:
        cats_int64s: The categories, if `x` holds numbers. A float is looked up without its
            fraction.
        cats_strings: The categories, if `x` holds strings.
        zeros: If 1, an element in no category gives a row of zeros. If 0, it is an error.
    Gives:
        [*x.shape, len(cats_int64s or cats_strings)]

    >>> op.OneHotEncoder([7.5, 3.0, 5.0], cats_int64s=[3, 7])
    float32[3, 2] [[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]]
    """
    categories, lost = _categories(locals()), np.zeros(x.shape, bool)
    if x.dtype.kind == "f":
        lost = ~((x >= -(2.0**63)) & (x < 2.0**63))
        x = np.where(lost, 0, x).astype(np.int64)
    at = np.where(lost, -1, places(x, categories, choose))
    LISTED.require(zeros or (at >= 0).all(), f"{np.count_nonzero(at < 0)} element(s) are not")
    hot = (at[..., None] == np.arange(len(categories))).astype(np.float32)
    return choose.undefined(NO_INTEGER, hot, lost[..., None])


def drawn_keys(s: Any, x: Array, count: int) -> list[Any]:
    """For a recipe: distinct keys, of which most are elements of `x`."""
    spare: list[Any] = ["other", "größe", "z", ""] if x.dtype == dtypes.STRING else [9, 0, -3, 1]
    present = [one for one in x.ravel().tolist() if one == one]
    return list(s.source.shuffled(list(dict.fromkeys([*present[: count - 1], *spare]))[:count]))


@family.recipe("LabelEncoder", "CategoryMapper")
def _lookup(s: Any) -> None:
    x, count = s.data((1, 2)), s.integer(1, 4)
    keys, numbers = drawn_keys(s, x.array, count), s.source.sample(range(-2, 9), count)
    texts = [f"label {number}" for number in numbers]
    defaults = {"default_int64": s.choice([-1, 42]), "default_string": s.choice(["_Unused", "?"])}
    if not s.has("keys_floats"):
        numbers, texts = (numbers, keys) if x.dtype == dtypes.STRING else (keys, texts)
        s.emit(x, cats_int64s=numbers, cats_strings=texts, classes_strings=texts, **defaults)
        return
    forms = {dtypes.FLOAT32: "floats", dtypes.INT64: "int64s", dtypes.STRING: "strings"}
    dtype = s.choice(s.result_dtypes())
    lists = {
        "keys": np.array(keys, x.dtype),
        "values": np.array(texts if dtype == dtypes.STRING else numbers, dtype),
    }
    given = {
        f"{name}_{forms.get(one.dtype, 'tensor')}": one.tolist() if one.dtype in forms else one
        for name, one in lists.items()
    }
    defaults["default_float"] = s.maybe(2.5)
    s.emit(x, **given, **(defaults if dtype in forms else {"default_tensor": np.array([5], dtype)}))


@family.recipe("OneHotEncoder")
def _one_hot(s: Any) -> None:
    x = s.data((1, 2))
    if x.dtype == dtypes.STRING:
        s.emit(x, cats_strings=drawn_keys(s, x.array, s.integer(1, 4)))
    else:
        whole = np.nan_to_num(x.array).clip(-99, 99).astype(np.int64)
        s.emit(x, cats_int64s=drawn_keys(s, whole, s.integer(1, 4)))
