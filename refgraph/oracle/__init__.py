"""Judging a result against the executions that the specification allows, with no tolerance given.

`judge(program, feeds, results).verdict` is `conforms`, `violation` or `inconclusive`.
"""

from refgraph.oracle.judgement import Doubt, Element, Error, Judgement, OpenQuestion
from refgraph.oracle.subjects import judge

__all__ = ["Doubt", "Element", "Error", "Judgement", "OpenQuestion", "judge"]
