"""Operators on whole values: control flow, containers and effects."""
