"""For each numbered constraint, a case that breaks it: one module for each family.

A module has a dict `BREAKS` from a constraint's label to a function that must raise its error.
"""

from functools import partial

from tests import support


def node(op, *inputs, **options):
    return partial(support.apply, op, *inputs, **options)


def graph(text, /, **feeds):
    return partial(support.run, text, **feeds)
