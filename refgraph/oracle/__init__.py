"""Judging a result against the executions that the specification allows, with no tolerance given.

`judge(program, feeds, results).verdict` is `conforms`, `violation` or `inconclusive`.
"""

from refgraph.oracle.envelope import Element
from refgraph.oracle.judging import Judgement
from refgraph.oracle.subjects import judge

__all__ = ["Element", "Judgement", "judge"]
