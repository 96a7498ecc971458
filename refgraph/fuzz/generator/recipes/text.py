"""Recipes for the operators on strings and tokens."""

from typing import Any

from refgraph.data.elements import Interval
from refgraph.fuzz.generator.context import Context, Recipe
from refgraph.ir import dtypes

_RANKS = (1, 2, 1, 0)
_PATTERNS = ("a", "[a-z]*", r"\w+", ".*b.*", r"-?\d+(\.\d+)?", "(?i)hello|a")


def _concat(s: Context) -> None:
    x = s.data(_RANKS)
    s.emit(x, s.operand(x.dtype, s.compatible(x.shape)))


def _split(s: Context) -> None:
    delimiter = s.maybe(s.choice([" ", ",", "l"]), 0.7)
    s.emit(s.data(_RANKS), delimiter=delimiter, maxsplit=s.maybe(1), results=2)


def _normalizer(s: Context) -> None:
    row = s.chance(0.5) and "symbolic_dims" not in s.scope.swarm  # the checker wants to see the 1
    x = s.shaped(*[1] * row, s.integer(1, 5))
    s.emit(x, stopwords=s.maybe(s.source.sample(["a", "hello", "b"], 2)))


def _tf_idf(s: Context) -> None:
    words = dtypes.STRING in s.allowed() and s.wants("pool_strings", 0.3)
    shape = (*s.shape((0, 1)), s.integer(3, 8))
    x = s.operand(dtypes.STRING if words else s.dtype(), shape, Interval(0, 2), 0)
    tokens: list[Any] = ["a", "b", "Hello"] if x.dtype == dtypes.STRING else [0, 1, 2]
    pairs = s.source.sample([(a, b) for a in tokens for b in tokens], 3)
    pool = [*s.source.sample(tokens, 2), *(token for pair in pairs for token in pair)]
    shortest = s.integer(1, 2)
    s.emit(
        x,
        pool_strings=pool if x.dtype == dtypes.STRING else None,
        pool_int64s=None if x.dtype == dtypes.STRING else pool,
        ngram_counts=[0, 2],
        ngram_indexes=s.source.shuffled(range(5)),
        weights=s.maybe([0.5, 2.0, 1.5, 3.0, 0.25]),
        min_gram_length=shortest,
        max_gram_length=s.integer(shortest, 2),
        max_skip_count=s.integer(0, 2),
    )


RECIPES: dict[str, Recipe] = {
    "StringConcat": _concat,
    "StringSplit": _split,
    "StringNormalizer": _normalizer,
    "RegexFullMatch": lambda s: s.emit(s.data(_RANKS), pattern=s.choice(_PATTERNS)),
    "TfIdfVectorizer": _tf_idf,
}
