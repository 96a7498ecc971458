"""The smallest uniform error that the oracle calls a violation, for operators with long sums.

    python -m benchmarks.sensitivity [PART OF A NAME ...]

Inputs are seeded normal values. The reference's result is scaled by 1 + e, and e is found by
bisection. Beside it stands the estimate that the judgement of the right result gives. It exits
with 1 if a figure misses its target.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
import onnx.parser

import refgraph
from refgraph.onnx import from_proto
from refgraph.oracle import judge


class Row(NamedTuple):
    name: str
    node: str
    shapes: dict[str, tuple[int, ...]]
    target: float
    precision: str | None = None


def _product(k: int, target: float, precision: str | None = None) -> Row:
    return Row(f"MatMul, K = {k:,}", "MatMul(a, b)", {"a": (4, k), "b": (k, 4)}, target, precision)


_CONV = {"x": (1, 512, 8, 8), "w": (8, 512, 3, 3)}
_NORM = {"x": (4, 4096), "s": (4096,)}
ROWS = [
    _product(4096, 3e-5),
    _product(65536, 1e-4),
    _product(4096, 1e-2, "tf32"),
    _product(4096, 1e-2, "float16"),
    _product(1024, 0.1, "bfloat16"),
    Row(
        "Einsum, K = 4,096",
        'Einsum<equation="ik,jk">(a, b)',
        {"a": (4, 4096), "b": (4, 4096)},
        3e-5,
    ),
    Row("Conv 1x1, K = 4,096", "Conv(x, w)", {"x": (1, 4096, 2, 2), "w": (4, 4096, 1, 1)}, 3e-5),
    Row("Conv 3x3, K = 4,608", "Conv(x, w)", _CONV, 3e-5),
    Row("Conv 3x3, K = 4,608", "Conv(x, w)", _CONV, 1e-2, "float16"),
    Row("ConvTranspose 3x3, K = 4,608", "ConvTranspose(x, w)", _CONV | {"w": (512, 8, 3, 3)}, 3e-5),
    Row("ReduceMean, K = 65,536", "ReduceMean<axes=[1]>(x)", {"x": (16, 65536)}, 1e-4),
    Row("ReduceL2, K = 65,536", "ReduceL2<axes=[1]>(x)", {"x": (4, 65536)}, 1e-4),
    Row("AveragePool, K = 1,024", "AveragePool<kernel_shape=[1024]>(x)", {"x": (4, 4, 1024)}, 3e-5),
    Row("Softmax, K = 32,768", "Softmax(x)", {"x": (2, 32768)}, 1e-4),
    Row("LayerNormalization, K = 4,096", "LayerNormalization(x, s)", _NORM, 3e-5),
    Row("LayerNormalization, K = 4,096", "LayerNormalization(x, s)", _NORM, 0.1, "bfloat16"),
    Row("DFT, n = 400", "DFT(x)", {"x": (4, 400, 1)}, 3e-5),
    Row("DFT, n = 16,000", "DFT(x)", {"x": (1, 16000, 1)}, 1e-4),
]


def measure(row: Row) -> tuple[float, float | None]:
    """The smallest error that is caught, to within 15%, and the oracle's own estimate of it."""
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in row.shapes.items())
    text = f'<ir_version: 10, opset_import: ["": 17]> g ({inputs}) => (y) {{ y = {row.node} }}'
    program, random = from_proto(onnx.parser.parse_model(text)), np.random.default_rng(0)
    feeds: dict[str, Any] = {
        name: random.standard_normal(shape).astype(np.float32) for name, shape in row.shapes.items()
    }
    (right,) = refgraph.compile(program, "reference").run(feeds)
    passes, caught = row.target / 100, row.target * 100
    while caught > 1.15 * passes:
        error = (passes * caught) ** 0.5
        scaled = (right.astype(np.float64) * (1 + error)).astype(np.float32)
        wrong = judge(program, feeds, [scaled], precision=row.precision).verdict == "violation"
        passes, caught = (passes, error) if wrong else (error, caught)
    return caught, judge(program, feeds, [right], precision=row.precision).sensitivity


def main(words: list[str]) -> bool:
    missed = False
    print("| Operator | Precision | Caught | Estimate | Target |\n|---|---|---|---|---|")
    for row in ROWS:
        if not words or any(word in row.name for word in words):
            caught, estimate = measure(row)
            missed |= caught > row.target
            figures = " | ".join(f"{x or 0:.1e}" for x in (caught, estimate, row.target))
            print(f"| {row.name} | {row.precision or 'float32'} | {figures} |", flush=True)
    return missed


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
