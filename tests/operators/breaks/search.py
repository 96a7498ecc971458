from tests.operators.breaks import node

BREAKS = {
    "TopK.C1": node("TopK", [1, 2], [1, 1], outputs=2),
    "TopK.C2": node("TopK", [1, 2], [1], axis=1, outputs=2),
    "TopK.C3": node("TopK", [1, 2], [3], outputs=2),
    "Compress.C1": node("Compress", [1, 2], [[True]]),
    "Compress.C2": node("Compress", [1, 2], [True], axis=1),
    "Compress.C3": node("Compress", [1], [False, True]),
    "Unique.C1": node("Unique", [1], sorted=2),
    "Unique.C2": node("Unique", [1], axis=1),
}
