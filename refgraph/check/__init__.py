"""Holding a backend, an optimiser or a stored result to the specification.

See `docs/checking.md`.
"""

from refgraph.check.api import assert_conforms, check
from refgraph.check.report import Culprit, Report

__all__ = ["Culprit", "Report", "assert_conforms", "check"]
