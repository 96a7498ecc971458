"""Operators that one runtime adds to the standard ones."""
