from tests.operators.breaks import node


def vectorizing(x=(1, 2), **changes):
    attributes = {
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 2,
        "max_skip_count": 0,
        "pool_int64s": (1, 1, 2),
        "ngram_counts": (0, 1),
        "ngram_indexes": (0, 1),
    }
    return node("TfIdfVectorizer", x, **attributes | changes)


BREAKS = {
    "StringConcat.C1": node("StringConcat", ["a", "b"], ["c", "d", "e"]),
    "StringNormalizer.C1": node("StringNormalizer", [["a"], ["b"]]),
    "StringNormalizer.C2": node("StringNormalizer", ["a"], case_change_action="TITLE"),
    "RegexFullMatch.C1": node("RegexFullMatch", ["a"], pattern=r"(a)\1"),
    "TfIdfVectorizer.C1": vectorizing(x=[[[1]]]),
    "TfIdfVectorizer.C2": vectorizing(mode="BM25"),
    "TfIdfVectorizer.C3": vectorizing(min_gram_length=3),
    "TfIdfVectorizer.C4": vectorizing(x=["a"]),
    "TfIdfVectorizer.C5": vectorizing(ngram_counts=(0, 2)),
    "TfIdfVectorizer.C6": vectorizing(weights=(1.0,)),
}
