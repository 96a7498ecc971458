"""Runs the examples in a text, with the names that `spec/notation.md` promises."""

import doctest

from refgraph import notation


def check(text, name, opset=21, names=None):
    """Fails unless every example gives what it shows. Gives the examples."""
    test = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    test.globs = names or notation.names(opset)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    return test.examples
