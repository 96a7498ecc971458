from tests.operators.breaks import node

BREAKS = {
    "Gather.C1": node("Gather", [1, 2], [0], axis=1),
    "Gather.C2": node("Gather", [1, 2], [2]),
    "GatherElements.C1": node("GatherElements", [1, 2], [0], axis=1),
    "GatherElements.C2": node("GatherElements", [1, 2], [[0]]),
    "GatherElements.C3": node("GatherElements", [[1, 2]], [[0, 0, 0]]),
    "GatherElements.C4": node("GatherElements", [1, 2], [-3]),
    "GatherND.C1": node("GatherND", [[1, 2]], [0], batch_dims=1),
    "GatherND.C2": node("GatherND", [[1, 2]], [[0], [0]], batch_dims=1),
    "GatherND.C3": node("GatherND", [1, 2], [[0, 0]]),
    "GatherND.C4": node("GatherND", [[1, 2]], [[1, 0]]),
}
