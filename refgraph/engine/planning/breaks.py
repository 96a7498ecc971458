"""Why a node cannot be planned: it needs something that only the run knows."""

from refgraph.semantics.operator import Operator

SHAPE = "a value that decides a shape"
FAILS = "the node has no result for these inputs"
TOO_LARGE = "a call that is too large to join the segment"

_REASONS = {
    "If": "the If condition",
    "Loop": "the Loop trip count and condition",
    "Scan": "the Scan iterations",
    "SequenceMap": "the SequenceMap items",
    "Compress": "the Compress condition",
    "NonZero": "the NonZero input",
    "Unique": "the Unique input",
    "NonMaxSuppression": "the NonMaxSuppression input",
    "OneHot": "the OneHot depth",
    "ImageDecoder": "the ImageDecoder input",
    "StringNormalizer": "the StringNormalizer input",
    "StringSplit": "the StringSplit input",
    "SequenceAt": "the shapes in a sequence",
    "ConcatFromSequence": "the shapes in a sequence",
    "OptionalGetElement": "the shape in an optional",
    "Print": "the value to print",
}


class Break(Exception):
    """Ends a segment. The node then runs on the host, in every run."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def at(operator: Operator) -> Break:
    return Break(_REASONS.get(operator.name, SHAPE))
