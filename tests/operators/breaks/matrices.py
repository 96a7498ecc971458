import numpy as np

from tests.operators.breaks import node

BREAKS = {
    "MatMul.C1": node("MatMul", 1.0, [1.0]),
    "MatMul.C2": node("MatMul", [1.0, 2.0], [1.0]),
    "MatMul.C3": node("MatMul", np.ones((2, 1, 1)), np.ones((3, 1, 1))),
    "Gemm.C1": node("Gemm", [[1.0]], [1.0]),
    "Gemm.C2": node("Gemm", [[1.0, 2.0]], [[1.0], [2.0]], transA=1),
    "Gemm.C3": node("Gemm", [[1.0]], [[1.0]], [1.0, 2.0]),
    "Gemm.C4": node("Gemm", [1.0], [[1.0]], opset=13),
    "GroupedMatMul.C1": node("GroupedMatMul", [[1.0]], [[[1.0]]], [[0], [0]]),
    "GroupedMatMul.C2": node("GroupedMatMul", [[1.0]], [[[1.0]]], [[-1]]),
    "Det.C1": node("Det", [[1.0, 2.0]]),
}
