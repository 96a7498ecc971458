"""What code makes of sizes on one example holds for all that pass its guards."""

import itertools
import operator
import random

import numpy as np
import pytest

from refgraph.ir import dims, sizes

STEPS = [
    *(operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv, operator.mod),
    *(dims.maximum, dims.minimum, dims.ceil_divide, max, min),
    lambda a, b: abs(a) - b,
    lambda a, b: a * b // b,
    lambda a, b: a + 1 if a == b else b,
    lambda a, b: a if a else -b,
    lambda a, b: a if a <= b else 2 * b,
    lambda a, b: len(range(a % 4)) + b,
    lambda a, b: {a: 1}.get(b, 2),
    lambda a, b: int(np.array([a, b]).sum()),
    lambda a, b: int(a / 2) + b,
    lambda a, b: b + sizes.computed(lambda x: x * x % 7, a),
]


def calculation(seed, *given):
    draw, values = random.Random(seed), [*given, 2, 6, -3]
    for _ in range(6):
        values.append(draw.choice(STEPS)(draw.choice(values[-3:] + values), draw.choice(values)))
    return values


def test_results_hold_wherever_the_guards_do():
    served = 0
    for seed in range(200):
        symbols = sizes.Symbols()
        examples = random.Random(seed).choices(range(5), k=3)
        try:
            expected = calculation(seed, *examples)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError):
                calculation(seed, *map(symbols.symbol, examples))
            continue
        found = calculation(seed, *map(symbols.symbol, examples))
        symbols.close()
        assert [sizes.value_of(x, symbols.solve(examples)) for x in found] == expected
        for other in itertools.product((0, 1, 2, 3, 12), repeat=3):
            if solution := symbols.solve(other):
                served += 1
                for form in (found, map(sizes.settled, found)):
                    assert [sizes.value_of(x, solution) for x in form] == calculation(seed, *other)
    assert served > 3000


def test_equal_polynomials_need_no_guard():
    symbols = sizes.Symbols()
    n, m = symbols.symbol(1), symbols.symbol(0)
    assert (n + m) * 6 * n // (3 * n) == 2 * m + n + n and n + 1 > 0 and isinstance(n, int)
    assert not sizes.same(n, 1) and sizes.typical(m) == 2
    assert symbols.solve([7, 9]) is not None


def test_an_equality_makes_sizes_the_same():
    symbols = sizes.Symbols()
    total, past, new = map(symbols.symbol, (5, 3, 2))
    wide = 4 * total
    assert total == past + new and sizes.same(wide, 4 * new + 4 * past)
    assert symbols.solve([9, 8, 1]) and not symbols.solve([9, 8, 2])


def test_a_finished_plan_s_size_gives_no_stale_number():
    symbols = sizes.Symbols()
    n = symbols.symbol(3)
    symbols.close()
    assert "3" not in f"{n}"
    with pytest.raises(RuntimeError, match="after its plan was finished"):
        range(n)
