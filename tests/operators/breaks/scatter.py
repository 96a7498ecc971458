from tests.operators.breaks import node

BREAKS = {
    "ScatterND.C1": node("ScatterND", [1], [[0]], [2], reduction="mean", opset=18),
    "ScatterND.C2": node("ScatterND", ["a"], [[0]], ["b"], reduction="add"),
    "ScatterND.C3": node("ScatterND", [1], 0, 2),
    "ScatterND.C4": node("ScatterND", [1], [[0, 0]], [2]),
    "ScatterND.C5": node("ScatterND", [1, 2], [[0], [1]], [3]),
    "ScatterND.C6": node("ScatterND", [1], [[1]], [2]),
    "ScatterElements.C1": node("ScatterElements", [1], [0], [2], reduction="max", opset=16),
    "ScatterElements.C2": node("ScatterElements", [True], [0], [True], reduction="mean"),
    "ScatterElements.C3": node("ScatterElements", [1], [0], [2], axis=1),
    "ScatterElements.C4": node("ScatterElements", [1], [[0]], [[2]]),
    "ScatterElements.C5": node("ScatterElements", [[1]], [[0, 0]], [[2, 3]]),
    "ScatterElements.C6": node("ScatterElements", [1], [-2], [2]),
    "ScatterElements.C7": node("ScatterElements", [1], [0], [2, 3]),
    "Scatter.C1": node("Scatter", [1], [0], [2], axis=1, opset=10),
    "Scatter.C2": node("Scatter", [1], [[0]], [[2]], opset=10),
    "Scatter.C3": node("Scatter", [[1]], [[0, 0]], [[2, 3]], opset=10),
    "Scatter.C4": node("Scatter", [1], [1], [2], opset=10),
    "Scatter.C5": node("Scatter", [1], [0], [2, 3], opset=10),
}
