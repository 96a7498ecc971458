from tests.operators.breaks import node

BREAKS = {
    "TensorScatter.C1": node("TensorScatter", [[1, 2]], [[3]], axis=1, mode="ring"),
    "TensorScatter.C2": node("TensorScatter", [[1, 2]], [[3]], axis=2),
    "TensorScatter.C3": node("TensorScatter", [[1, 2]], [[3, 4]]),
    "TensorScatter.C4": node("TensorScatter", [[1, 2]], [[3, 4, 5]], axis=1),
    "TensorScatter.C5": node("TensorScatter", [[1, 2]], [[3]], [0, 0], axis=1),
    "TensorScatter.C6": node("TensorScatter", [[1, 2]], [[3, 4]], [1], axis=1),
}
