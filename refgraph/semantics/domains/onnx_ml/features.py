"""Operators that select, join, fill in and rescale numeric features."""

from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import EXACT, MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints

family = Family("Features", common.NAME)

COLUMN = Rule("The input has a last axis, and each index is in [0, size - 1] for it.")
SAME_ROWS = Rule("All inputs have the same number of examples.")
REPLACEMENTS = Rule(
    "The imputed values are floats for floats, or else integers that the type holds."
)

NAN_AT_THRESHOLD = Unspecified(
    "A NaN lies on neither side of the threshold, so its result is undefined. Canonically it is 0.",
    undefined=True,
    strict=True,
)

_NUMBERS = {"T": common.NUMBERS}


def _extracted(x: Tensor, indices: Tensor) -> Shape:
    if x.shape is None:
        return None
    COLUMN.require(x.shape, f"found {x}")
    shapes.check_range(COLUMN, indices.data, x.shape[-1] - 1)
    return (*(x.shape[:-1] or (1,)), indices.size)


@family.primitive(
    "ArrayFeatureExtractor",
    (1,),
    "T, int64 -> T",
    types={"T": common.NUMBERS | typesets.STRING},
    rules=(COLUMN,),
    infer=_extracted,
    allowance=MOVED,
)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    """The elements at some positions along the last axis.

    Takes:
        x: The tensor to pick from. A vector counts as a matrix of one row.
        indices: The positions. Whatever their shape, they count as one flat list.
    Gives:
        [*(x.shape[:-1] or [1]), indices.size]

    >>> op.ArrayFeatureExtractor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], [2, 0])
    float32[2, 2] [[3.0, 1.0], [6.0, 4.0]]
    >>> op.ArrayFeatureExtractor([7, 8, 9], [[1], [1]])
    int64[1, 2] [[8, 8]]
    """
    return np.atleast_2d(x).take(indices.reshape(-1), -1)


def _joined(*inputs: Tensor, inputdimensions: Ints | None) -> Shape:
    common.check_length("inputdimensions", inputdimensions, len(inputs), 0)
    common.LENGTHS.require(min(inputdimensions or (0,)) >= 0, "a width is negative")
    rows, widths = zip(*map(common.rows_and_width, inputs), strict=True)
    width: Dim = sum(inputdimensions or widths)
    return shapes.merge_dims(SAME_ROWS, "the numbers of rows", *rows), width


@family.composite(
    "FeatureVectorizer",
    (1,),
    "T -> float32",
    types=_NUMBERS,
    rules=(common.ROWS, common.LENGTHS, SAME_ROWS),
    infer=_joined,
    moves=True,
)
def feature_vectorizer(op: Ops, *inputs: Term, inputdimensions: Ints | None = None) -> Any:
    """The features of all inputs side by side, as float32.

    Takes:
        inputs: Each has a row of features for each example, or is a vector of them for one example.
        inputdimensions: The width of each input. An input is cut to it, or filled up with zeros.
    Gives:
        [prod(inputs[0].shape[:-1]), sum(inputdimensions or [x.shape[-1] for x in inputs])]

    >>> op.FeatureVectorizer([[1, 2], [3, 4]], [[5], [6]], inputdimensions=[2, 1])
    float32[2, 3] [[1.0, 2.0, 5.0], [3.0, 4.0, 6.0]]
    """
    parts = [op.Cast(common.as_rows(op, x), to=dtypes.FLOAT32) for x in inputs]
    for i, width in enumerate(inputdimensions or ()):
        if more := width - parts[i].shape[1]:
            parts[i] = op.Pad(parts[i], [0, 0, 0, more])
    return op.Concat(*parts, axis=1)


@family.primitive(
    "Binarizer",
    (1,),
    "T -> T",
    types=_NUMBERS,
    open=(NAN_AT_THRESHOLD,),
    infer=shapes.same_shape,
    allowance=EXACT,
)
def binarizer(x: Array, *, threshold: float = 0.0, choose: Choices) -> Array:
    """1 where an element is above `threshold`, and 0 where it is not.

    Takes:
        x: The numbers.
        threshold: What they are compared with.
    Gives:
        x.shape

    >>> op.Binarizer([0.5, 1.0, 1.5], threshold=1.0)
    float32[3] [0.0, 0.0, 1.0]
    """
    return choose.undefined(NAN_AT_THRESHOLD, np.asarray(x > threshold, x.dtype), x != x)


def _imputed(x: Tensor, **given: Any) -> Shape:
    values = common.one_of(given, "imputed_value_floats", "imputed_value_int64s")
    fits = dtypes.is_float(values.dtype) == dtypes.is_float(x.dtype)
    if fits and dtypes.is_integer(x.dtype):
        fits = bool((values.astype(x.dtype) == values).all())
    REPLACEMENTS.require(fits, f"they do not suit {x}")
    width = UNKNOWN if x.shape is None else (1, *x.shape)[-1]
    fits = len(values) == 1 or not dims.differ(width, len(values))
    common.WIDTH.require(fits, f"{x} does not have {len(values)}")
    return x.shape


@family.composite(
    "Imputer",
    (1,),
    "T -> T",
    types=_NUMBERS,
    rules=(common.ONE_FORM, REPLACEMENTS, common.WIDTH),
    infer=_imputed,
    moves=True,
    learnt=("imputed_value_floats", "imputed_value_int64s"),
)
def imputer(
    op: Ops,
    x: Term,
    *,
    imputed_value_floats: Floats | None = None,
    imputed_value_int64s: Ints | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Any:
    """`x` with a stand-in, the *imputed value*, in place of each missing element.

    Takes:
        x: The numbers.
        imputed_value_floats, imputed_value_int64s: One imputed value, or one for each position on
            the last axis. The list that suits `x` is given.
        replaced_value_float: The float that marks a missing element. It may be NaN.
        replaced_value_int64: The integer that marks a missing element.
    Gives:
        x.shape

    >>> op.Imputer([[nan, 2.0], [3.0, nan]], imputed_value_floats=[7, 8], replaced_value_float=nan)
    float32[2, 2] [[7.0, 2.0], [3.0, 8.0]]
    """
    values = imputed_value_floats or imputed_value_int64s or ()
    if imputed_value_int64s:
        missing = op.Equal(op.Cast(x, to=dtypes.INT64), replaced_value_int64)
    else:
        missing = (
            op.IsNaN(x) if np.isnan(replaced_value_float) else op.Equal(x, replaced_value_float)
        )
    return op.Where(missing, values if len(values) > 1 else values[0], x)


def _scaled(x: Tensor, *, offset: Floats | None, scale: Floats | None) -> Shape:
    common.LENGTHS.require(scale, "`scale` is missing")
    common.check_length("offset", offset, count := len(scale or ()))
    if count > 1:
        common.rows_and_width(x, count)
    return x.shape


@family.composite(
    "Scaler",
    (1,),
    "T -> float32",
    types=_NUMBERS,
    rules=(common.LENGTHS, common.ROWS, common.WIDTH),
    infer=_scaled,
    learnt=("offset", "scale"),
)
def scaler(op: Ops, x: Term, *, offset: Floats | None = None, scale: Floats | None = None) -> Any:
    """`(x - offset) * scale`. If both lists have just one entry, `x` may have any shape.

    Takes:
        offset: What is taken off each feature.
        scale: The factor for each feature.
    Gives:
        x.shape

    >>> op.Scaler([[3.0, 3.0]], offset=[1.0, 2.0], scale=[0.5, 10.0])
    float32[1, 2] [[1.0, 10.0]]
    """
    shift, factor = (one if len(one) > 1 else one[0] for one in (offset or (), scale or ()))
    return (x.computed_as(dtypes.FLOAT32) - shift) * factor


_NORMS = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}


def _normalised(x: Tensor, *, norm: str) -> Shape:
    common.check_choice("norm", norm, _NORMS)
    common.rows_and_width(x)
    return x.shape


@family.composite(
    "Normalizer",
    (1,),
    "T -> float32",
    types=_NUMBERS,
    rules=(common.ROWS, common.KNOWN_CHOICE),
    infer=_normalised,
)
def normalizer(op: Ops, x: Term, *, norm: str = "MAX") -> Any:
    """Each row divided by its norm. A row whose norm is zero stays as it is.

    Takes:
        norm: MAX is the row's greatest element, with its sign. L1 is the sum of its magnitudes, and
            L2 is its Euclidean length.
    Gives:
        x.shape

    >>> op.Normalizer([[3.0, -4.0], [0.0, 0.0]], norm="L2")
    float32[2, 2] [[0.6, -0.8], [0.0, 0.0]]
    >>> op.Normalizer([[2.0, -4.0]])
    float32[1, 2] [[1.0, -2.0]]
    """
    x = x.computed_as(dtypes.FLOAT32)
    divisor = op.step(_NORMS[norm], x, [-1])
    return x / op.Where(op.Equal(divisor, 0), 1, divisor)


@family.recipe("ArrayFeatureExtractor")
def _columns(s: Any) -> None:
    x = s.data((2, 1, 3), empty=False)
    s.emit(x, s.within(dtypes.INT64, s.shape((1, 1, 2)), 0, x.shape[-1] - 1))


@family.recipe("FeatureVectorizer")
def _groups(s: Any) -> None:
    x = s.data((2,), empty=False)
    inputs = [x, *(s.operand(x.dtype, (x.shape[0], s.size())) for _ in range(s.integer(0, 2)))]
    s.emit(*inputs, inputdimensions=[one.shape[1] + s.choice([0, 0, 0, 1]) for one in inputs])


@family.recipe("Binarizer", "Normalizer", "Scaler")
def _rescaled(s: Any) -> None:
    x = s.data((2, 1), empty=False)
    offset, scale = np.reshape(common.drawn_floats(s, 2 * s.choice([x.shape[-1], 1])), (2, -1))
    s.emit(x, threshold=offset[0], norm=s.choice(list(_NORMS)), offset=offset, scale=scale)


@family.recipe("Imputer")
def _missing(s: Any) -> None:
    x = s.data((2, 1), empty=False)
    values = [s.integer(-9, 9) for _ in range(s.choice([x.shape[-1], 1]))]
    replaced = s.choice(x.array.ravel().tolist())
    if dtypes.is_float(x.dtype):
        s.emit(x, imputed_value_floats=values, replaced_value_float=replaced)
    else:
        s.emit(x, imputed_value_int64s=values, replaced_value_int64=replaced)
