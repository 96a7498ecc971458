"""Operators on text.

Takes:
    x: The strings.
"""

import math
import re
import string
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from refgraph.errors import LimitError
from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor, span, stored_bytes
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.text.extras import require_extra
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Text")

ONE_ROW = Rule("`x` has the shape [C] or [1, C].")
CASE_ACTION = Rule("`case_change_action` is `LOWER`, `UPPER` or `NONE`.")
SYNTAX = Rule("`pattern` is a regular expression in RE2's syntax.")
TOKENS = Rule("`x` has rank 1 or 2.")
MODE = Rule("`mode` is `TF`, `IDF` or `TFIDF`.")
GRAM_LENGTHS = Rule("1 <= `min_gram_length` <= `max_gram_length`, and `max_skip_count` >= 0.")
ONE_POOL = Rule("Just one pool is given: `pool_strings` for strings, `pool_int64s` for integers.")
POOL_PARTS = Rule("`ngram_counts` cuts the pool into a whole number of n-grams for each n.")
PER_GRAM = Rule("Each n-gram of the pool has one index, not negative, and one weight if any has.")

WHITESPACE = Unspecified(
    "Whitespace is canonically the six ASCII characters of that name. It may also be all that"
    " Unicode calls so, or the space alone.",
    answers=("the six ASCII characters", "all of Unicode's", "the space alone"),
)
NOTHING_TO_SPLIT = Unspecified(
    "With a delimiter, an empty string canonically has one part, which is empty. It may have none.",
    answers=("one empty part", "no part"),
)
LETTER_CASE = Unspecified(
    "Outside ASCII, case depends on the locale. Canonically `locale` is ignored and each character"
    " changes alone, if Unicode maps it to one other. Unicode's full mappings, such as ß to SS, are"
    " allowed, and so is changing only ASCII letters.",
    answers=(
        "each character changes alone",
        "Unicode's full mappings",
        "only ASCII letters change",
    ),
)


def _each(function: Callable[..., Any], *operands: Array, dtype: Any = object) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), dtype)


def _decide(choose: Choices, question: Unspecified, *answers: Any) -> Any:
    """Like `choose.either`, for answers that are not arrays."""
    if all(answer == answers[0] for answer in answers):
        return answers[0]
    return answers[choose.either(question, *range(len(answers)))]


def _joined_bytes(a: Tensor, b: Tensor) -> int:
    count = math.prod(np.broadcast_shapes(a.array.shape, b.array.shape))
    texts = ((stored_bytes(x) - x.nbytes) * count // max(x.size, 1) for x in (a.array, b.array))
    return count * dtypes.STRING.itemsize + sum(texts)


@family.primitive(
    "StringConcat",
    (20,),
    "string, string -> string",
    rules=(shapes.BROADCAST,),
    infer=shapes.broadcast,
    result_bytes=_joined_bytes,
    allowance=EXACT,
)
def string_concat(a: Array, b: Array) -> Array:
    """Each string of `a`, followed by that of `b`.

    Takes:
        a: The strings that go first.
        b: The strings that go after them.
    Gives:
        broadcast(a.shape, b.shape)

    >>> op.StringConcat(["in", "out"], "put")
    string[2] ['input', 'output']
    """
    return _each(str.__add__, a, b)


def _split_shapes(x: Tensor, **_: Any) -> list[Shape]:
    return [None if x.shape is None else (*x.shape, UNKNOWN), x.shape]


def _padded_bytes(x: Tensor, *, delimiter: str | None, maxsplit: int | None) -> int:
    """Each string gets as many places as the one with the most parts."""

    def parts(text: str) -> int:
        if delimiter:
            return text.count(delimiter) + 1
        return sum(1 for _ in re.finditer(f"[^{string.whitespace}]+", text))

    width = max(map(parts, x.array.flat), default=0)
    width = width if maxsplit is None or maxsplit < 0 else min(width, maxsplit + 1)
    return x.array.size * width * dtypes.STRING.itemsize


@family.primitive(
    "StringSplit",
    (20,),
    "string -> string, int64",
    open=(WHITESPACE, NOTHING_TO_SPLIT),
    infer=_split_shapes,
    result_bytes=_padded_bytes,
    allowance=EXACT,
    sized_by_values=True,
)
def string_split(
    x: Array, *, delimiter: str | None = None, maxsplit: int | None = None, choose: Choices
) -> list[Array]:
    """Cuts each string into parts, from the left.

    Takes:
        delimiter: Where to cut. If it is omitted or empty, a string loses the whitespace at its
            ends and is cut at each run of whitespace.
        maxsplit: The most cuts in a string. If it is omitted or negative, there is no limit.
    Gives:
        [*x.shape, most]: The parts of each string, filled up with empty strings.
        x.shape: How many parts each string has.
    Where:
        most: The greatest number of parts that a string has.

    >>> op.StringSplit(["a,b,c", "d"], delimiter=",", maxsplit=1)
    [string[2, 2] [['a', 'b,c'], ['d', '']], int64[2] [2, 1]]
    """
    most = -1 if maxsplit is None or maxsplit < 0 else maxsplit
    if delimiter:
        parts = [text.split(delimiter, most) for text in x.flat]
        parts = _decide(choose, NOTHING_TO_SPLIT, parts, [p if p != [""] else [] for p in parts])
    else:
        unicode = "".join({c for text in x.flat for c in text if c.isspace()} | {" "})
        kinds = (string.whitespace, unicode, " ")
        options = [[_words(text, blanks, most) for text in x.flat] for blanks in kinds]
        parts = _decide(choose, WHITESPACE, *options)
    width = max(map(len, parts), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in parts], object)
    return [padded.reshape(*x.shape, width), np.reshape([len(row) for row in parts], x.shape)]


def _words(text: str, blanks: str, most: int) -> list[str]:
    text = text.strip(blanks)
    if not text or not most:  # to `re`, at most 0 cuts means any number
        return [text] if text else []
    return re.split(f"[{blanks}]+", text, maxsplit=max(most, 0))


def _normalized(
    x: Tensor, *, case_change_action: str, stopwords: Strings | None, **_: Any
) -> Shape:
    known = case_change_action in ("LOWER", "UPPER", "NONE")
    CASE_ACTION.require(known, f"it is {case_change_action!r}")
    if x.shape is None:
        return None
    ONE_ROW.require(x.rank == 1 or (x.rank == 2 and not dims.differ(x.shape[0], 1)), f"it is {x}")
    return (*[1] * (len(x.shape) - 1), UNKNOWN if stopwords else dims.maximum(x.shape[-1], 1))


def _singly(change: Callable[[str], str], text: str) -> str:
    return "".join(change(c) if len(change(c)) == 1 else c for c in text)


def _fully(change: Callable[[str], str], text: str) -> str:
    return change(text)


def _in_ascii(change: Callable[[str], str], text: str) -> str:
    return "".join(change(c) if c.isascii() else c for c in text)


@family.primitive(
    "StringNormalizer",
    (10,),
    "string -> string",
    rules=(ONE_ROW, CASE_ACTION),
    open=(LETTER_CASE,),
    infer=_normalized,
    allowance=EXACT,
    sized_by_values=True,
)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str | None = None,
    stopwords: Strings | None = None,
    choose: Choices,
) -> Array:
    """Drops each string that is a stop word, and changes the case of the others.

    Takes:
        x: The strings, as [C] or [1, C].
        case_change_action: LOWER, UPPER or NONE.
        is_case_sensitive: If 0, a stop word matches in capital or small letters.
        locale: The locale that decides how case changes. Canonically it is ignored.
        stopwords: The strings to drop.
    Gives:
        [*x.shape[:-1], max(kept, 1)]: If no string is kept, it holds one empty string.
    Where:
        kept: The number of strings that are no stop word.

    >>> op.StringNormalizer(["The", "graph"], stopwords=["the"], case_change_action="UPPER")
    string[1] ['GRAPH']
    """
    fold: Callable[[str], str] = str if is_case_sensitive else str.lower
    changes: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}

    def normalized(how: Callable[[Callable[[str], str], str], str]) -> list[str]:
        dropped = {how(fold, word) for word in stopwords or ()}
        kept = [text for text in x.flat if how(fold, text) not in dropped]
        return [how(changes[case_change_action], text) for text in kept] or [""]

    words = _decide(choose, LETTER_CASE, *map(normalized, (_singly, _fully, _in_ascii)))
    return np.array(words, object).reshape(*x.shape[:-1], -1)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _compiled(pattern: str | None) -> Any:
    require_extra("RegexFullMatch")
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(_utf8(pattern or ""), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
    if reason.startswith("pattern too large"):  # its bindings give no error code
        raise LimitError("the pattern is too large for RE2")
    return SYNTAX.fail(reason)


def _matched(x: Tensor, *, pattern: str | None) -> Shape:
    _compiled(pattern)
    return x.shape


@family.primitive(
    "RegexFullMatch",
    (20,),
    "string -> bool",
    rules=(SYNTAX,),
    infer=_matched,
    allowance=EXACT,
)
def regex_full_match(x: Array, *, pattern: str | None = None) -> Array:
    r"""Whether a regular expression matches the whole of each string.

    RE2 itself does the matching, so this operator needs `pip install 'refgraph[re2]'`.

    Takes:
        pattern: The expression, in RE2's syntax. There `\d`, `\s`, `\w` and `\b` know only ASCII.
            By default it is empty.
    Gives:
        x.shape

    >>> op.RegexFullMatch(["a1", "a1!"], pattern=r"[[:alpha:]]\d+")
    bool[2] [True, False]
    """
    compiled = _compiled(pattern)
    return _each(lambda text: compiled.fullmatch(_utf8(text)) is not None, x, dtype=bool)


def _grams(pool: Ints | Strings, starts: Ints) -> list[tuple[Any, ...]]:
    """The n-grams of a pool, in order."""
    grams: list[tuple[Any, ...]] = []
    for n, (start, end) in enumerate(zip(starts, (*starts[1:], len(pool)), strict=False), 1):
        whole = 0 <= start <= end <= len(pool) and (end - start) % n == 0
        POOL_PARTS.require(whole, f"the {n}-grams lie from {start} to {end} of {len(pool)}")
        grams += [pool[first : first + n] for first in range(start, end, n)]
    return grams


def _vectorized(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints | None,
    pool_strings: Strings | None,
    weights: Floats | None,
) -> Shape:
    TOKENS.require(x.rank in (None, 1, 2), f"it is {x}")
    MODE.require(mode in ("TF", "IDF", "TFIDF"), f"it is {mode!r}")
    found = f"they are {min_gram_length}, {max_gram_length} and {max_skip_count}"
    GRAM_LENGTHS.require(1 <= min_gram_length <= max_gram_length and max_skip_count >= 0, found)
    is_text = x.dtype == dtypes.STRING
    pool, other = (pool_strings, pool_int64s) if is_text else (pool_int64s, pool_strings)
    ONE_POOL.require(pool is not None and not other, f"x is {x}")
    count = len(_grams(pool or (), ngram_counts))
    found = (
        f"there are {count} n-grams, {len(ngram_indexes)} indexes and {len(weights or ())} weights"
    )
    PER_GRAM.require(count == len(ngram_indexes) == len(weights or ngram_indexes), found)
    PER_GRAM.require(min(ngram_indexes, default=0) >= 0, "an index is negative")
    return None if x.shape is None else (*x.shape[:-1], max(ngram_indexes, default=-1) + 1)


@family.primitive(
    "TfIdfVectorizer",
    (9,),
    "T -> float32",
    types={"T": typesets.STRING | typesets.INDEX},
    rules=(TOKENS, MODE, GRAM_LENGTHS, ONE_POOL, POOL_PARTS, PER_GRAM),
    infer=_vectorized,
    iterations=lambda x, **_: span(x.shape[:-1]),
    allowance=allowances.relative(1),
)
def tf_idf_vectorizer(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints | None = None,
    pool_strings: Strings | None = None,
    weights: Floats | None = None,
) -> Array:
    """Counts how often each n-gram of a *pool* occurs in each row of `x`. An n-gram is a list of n
    tokens. It occurs wherever those tokens stand in order, evenly spaced.

    Takes:
        x: A row of tokens, or a matrix of such rows.
        max_gram_length: The greatest n that is counted.
        max_skip_count: The most other tokens between two of an n-gram's.
        min_gram_length: The least n that is counted.
        mode: TF gives each count as it is. TFIDF multiplies it by its weight. IDF caps it at 1, and
            then multiplies it by its weight.
        ngram_counts: Where in the pool the 1-grams start, where the 2-grams start, and so on.
        ngram_indexes: For each n-gram of the pool, the column that its count is added to.
        pool_int64s, pool_strings: The pool: the tokens of all its 1-grams, then of all its 2-grams,
            and so on. The one that suits `x` is given.
        weights: The weight of each n-gram of the pool. By default it is 1.
    Gives:
        [*x.shape[:-1], max(ngram_indexes) + 1]

    >>> op.TfIdfVectorizer([7, 8, 7, 9], pool_int64s=[7, 7, 9, 8, 9], ngram_counts=[0, 1],
    ...                    ngram_indexes=[2, 1, 0], mode="TF",
    ...                    min_gram_length=1, max_gram_length=2, max_skip_count=1)
    float32[3] [1.0, 1.0, 2.0]
    """
    grams = _grams(pool_strings or pool_int64s or (), ngram_counts)
    rows = np.atleast_2d(x).tolist()
    result = np.zeros((len(rows), max(ngram_indexes, default=-1) + 1))
    for tokens, vector in zip(rows, result, strict=True):
        seen: Counter[tuple[Any, ...]] = Counter()
        for n in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
            for gap in range(1, 2 + (min(max_skip_count, len(tokens)) if n > 1 else 0)):
                seen.update(zip(*(tokens[k * gap :] for k in range(n)), strict=False))
        counts = np.array([seen[gram] for gram in grams], np.float64)
        counts = np.minimum(counts, 1) if mode == "IDF" else counts
        weighted = counts * weights if weights and mode != "TF" else counts
        np.add.at(vector, np.array(ngram_indexes, np.intp), weighted)
    return result if x.ndim == 2 else result[0]
