"""Holding a backend, an optimiser or a stored result to the specification."""

from refgraph.check.checking import assert_conforms, check
from refgraph.check.report import Report

__all__ = ["Report", "assert_conforms", "check"]
