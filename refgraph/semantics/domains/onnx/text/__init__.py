"""Operators on strings and on encoded files."""
