"""Runs the examples in a text, with the names that `spec/README.md` promises."""

import doctest
import math

import numpy as np

import refgraph
from refgraph.interpreter import eager
from refgraph.ir import Tensor, dtypes
from tests import support


def shown(value):
    if isinstance(value, list):
        return [shown(item) for item in value]
    return None if value is None else Tensor.of(value)


def namespace(opset, domain=""):
    return {
        **{name: dtype for name, dtype in dtypes.BY_NAME.items() if name != "bool"},
        "refgraph": refgraph,
        "op": eager(opset, domain),
        "program": lambda text: support.program(text, opset),
        "run": lambda text, /, **feeds: shown(support.run(text, opset, **feeds)),
        "types": lambda text: [p.type for p in refgraph.compile(support.parse(text)).outputs],
        "np": np,
        "array": np.array,
        "zeros": lambda shape: np.zeros(shape, np.float32),
        "ones": lambda shape: np.ones(shape, np.float32),
        "inf": math.inf,
        "nan": math.nan,
    }


def check(text, name, opset=21, names=None):
    """Fails unless every example gives what it shows. Gives the examples."""
    test = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    test.globs = names or namespace(opset)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    return test.examples


if __name__ == "__main__":  # for `python -i -m tests.doctests`
    globals().update(namespace(21))
