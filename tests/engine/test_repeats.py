"""Groups that differ only in where their operands lie share a kernel, and no others do."""

import numpy as np
import pytest
from onnx import numpy_helper

from refgraph.engine.cpu import codegen
from tests.engine.support import assert_on_kernels, check, judged, normal
from tests.engine.test_growth import calls_of, compiled
from tests.support import parse


def chain(steps, dtype=np.float32, **weights):
    """Each step is a group of its own."""
    nodes = (
        f"a{i} = {x.format(f'x{i}')}  x{i + 1} = Concat<axis=0>(a{i})" for i, x in enumerate(steps)
    )
    kind = "float" if dtype is np.float32 else "float16"
    model = parse(f"g ({kind}[20, 20] x0) => (x{len(steps)}) {{ {' '.join(nodes)} }}")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    assert_on_kernels(judged(model, {"x0": normal((20, 20), dtype)}))


def test_a_loop_that_repeats_is_translated_twice(monkeypatch):
    translations = calls_of(monkeypatch, codegen, "translate")
    weights = {f"w{i}": normal(20, seed=i) for i in range(9)}
    chain([f"Add({{}}, {name})" for name in weights], **weights)
    assert len(translations) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ("Add({}, one)", "Add({}, two)"),
        ("Add({}, row)", "Add({}, column)"),
        ("Sub({}, row)", "Sub(row, {})"),
        ("Add({}, x0)", "Add({0}, {0})"),
        ("Softmax<axis=0>({})", "Softmax<axis=1>({})"),
        ("Elu<alpha=1.0>({})", "Elu<alpha=2.0>({})"),
    ],
)
def test_a_loop_that_differs_gets_its_own_kernel(usual, last, dtype):
    numbers = {"one": np.array(1, dtype), "two": np.array(2, dtype)}
    lines = {"row": normal((1, 20), dtype), "column": normal((20, 1), dtype, 1)}
    chain([usual] * 4 + [last], dtype, **numbers, **lines)


@pytest.mark.parametrize("constant", [(), (0,), (1,)])
def test_small_products(constant):
    check("MatMul", normal((3, 5)), normal((5, 7)), constant=constant)


def test_a_row_has_the_same_bits_alone_as_in_a_batch(every_path):
    model, x = (
        compiled("g (float[n, 9] x) => (y) { y = MatMul(x, w) }", w=normal((9, 5))),
        normal((4, 9)),
    )
    (alone,), (together,) = (model.run({"x": rows}) for rows in (x[:1], x))
    np.testing.assert_array_equal(alone, together[:1])
