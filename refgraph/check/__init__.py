"""Holding a backend, an optimiser or a stored result to the specification.

See `docs/checking.md`, and `docs/comparing.md` for `compare`.
"""

from refgraph.check.api import assert_conforms, check
from refgraph.check.report import Culprit, Report
from refgraph.compare.api import compare
from refgraph.compare.report import Comparison

__all__ = ["Comparison", "Culprit", "Report", "assert_conforms", "check", "compare"]
