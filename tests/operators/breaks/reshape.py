from tests.operators.breaks import node

BREAKS = {
    "Reshape.C1": node("Reshape", [1, 2], [[2]]),
    "Reshape.C2": node("Reshape", [1, 2], [-1, -1]),
    "Reshape.C3": node("Reshape", [1, 2], [2, 0]),
    "Reshape.C4": node("Reshape", [1, 2, 3], [2, -1]),
    "Unsqueeze.C1": node("Unsqueeze", [1], [[0]]),
    "Unsqueeze.C2": node("Unsqueeze", [1], [2]),
    "Unsqueeze.C3": node("Unsqueeze", [1], [0, -3]),
    "Flatten.C1": node("Flatten", [1, 2], axis=2),
    "Squeeze.C1": node("Squeeze", [[1]], [[0]]),
    "Squeeze.C2": node("Squeeze", [[1]], [2]),
    "Squeeze.C3": node("Squeeze", [[1]], [0, -2]),
    "Squeeze.C4": node("Squeeze", [[1, 2]], [1]),
}
