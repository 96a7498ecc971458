from pathlib import Path

import numpy as np

from tests import support

BACKENDS = Path(__file__).with_name("backends.py")

LINE = """g (float[4,6] x) => (float[4,6] y) {
    [first] a = Neg(x)  [second] b = Sin(a)  [third] c = Tanh(b)  [fourth] y = Add(c, x) }"""
X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(4, 6)


def line_of_nodes():
    return support.parse(LINE)


def named(function):
    return f"{BACKENDS}:{function}"
