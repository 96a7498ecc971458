"""Judging a result against the executions that the specification allows, with no tolerance given.

`judge(program, feeds, results).verdict` is `conforms`, `violation` or `inconclusive`.
"""

from refgraph.oracle.envelope import Element
from refgraph.oracle.subjects import judge
from refgraph.oracle.trial import Judgement

__all__ = ["Element", "Judgement", "judge"]
