"""Operators that change how numbers are stored: casts, quantisation and packing."""
