"""Operators that combine many elements into one: reductions and matrix products."""
