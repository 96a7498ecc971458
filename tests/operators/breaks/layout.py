from tests.operators.breaks import node

BREAKS = {
    "Transpose.C1": node("Transpose", [[1]], perm=[0, -1]),
    "Concat.C1": node("Concat", 1, 2, axis=0),
    "Concat.C2": node("Concat", [1], [[2]], axis=0),
    "Concat.C3": node("Concat", [[1]], [[2, 3]], axis=0),
    "Split.C1": node("Split", [1, 2], outputs=2),
    "Split.C2": node("Split", [1, 2], [[1, 1]], outputs=2),
    "Split.C3": node("Split", [1, 2], [1, 1], outputs=1),
    "Split.C4": node("Split", [1, 2], [-1, 3], outputs=2),
    "Split.C5": node("Split", [1, 2], [1, 1], axis=1, outputs=2),
    "Split.C6": node("Split", [1, 2, 3, 4, 5], num_outputs=4, outputs=4),
    "Split.C7": node("Split", [1, 2, 3], outputs=2, opset=13),
    "Expand.C1": node("Expand", [1], [[2]]),
    "Expand.C2": node("Expand", [1], [-1]),
    "Expand.C3": node("Expand", [1, 2], [3]),
    "Tile.C1": node("Tile", [1], 2),
    "Tile.C2": node("Tile", [1], [-1]),
    "Tile.C3": node("Tile", [1], [2, 2]),
    "ReverseSequence.C1": node("ReverseSequence", [[1]], [1], batch_axis=0),
    "ReverseSequence.C2": node("ReverseSequence", [[1]], [1, 1]),
    "ReverseSequence.C3": node("ReverseSequence", [[1]], [2]),
}
