from tests.operators.breaks import node

BREAKS = {
    "Max.C1": node("Max", [1, 2], [1], [1, 2, 3]),
    "Max.C2": node("Max", [1.0, 2.0], [1.0], opset=7),
    "Min.C1": node("Min", [1, 2], [1], [1, 2, 3]),
    "Min.C2": node("Min", [1.0, 2.0], [1.0], opset=7),
    "Clip.C1": node("Clip", [1, 2], None, [1, 2]),
}
