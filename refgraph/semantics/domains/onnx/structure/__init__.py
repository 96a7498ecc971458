"""Operators that make, rearrange or pick elements, with next to no arithmetic."""
