from tests.operators.breaks import node

BREAKS = {
    "Gather.C1": node("Gather", [1, 2], [0], axis=1),
    "Gather.C2": node("Gather", [1, 2], [2]),
}
