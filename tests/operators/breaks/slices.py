from tests.operators.breaks import node

BREAKS = {
    "Slice.C1": node("Slice", [1, 2], 0, 1),
    "Slice.C2": node("Slice", [[1, 2]], [0, 0], [1]),
    "Slice.C3": node("Slice", [1, 2], [0, 0], [1, 1]),
    "Slice.C4": node("Slice", [1, 2], [0, 0], [1, 1], [0, -1]),
    "Slice.C5": node("Slice", [1, 2], [0], [1], None, [0]),
    "Trilu.C1": node("Trilu", [1, 2]),
    "Trilu.C2": node("Trilu", [[1, 2]], [0, 1]),
}
