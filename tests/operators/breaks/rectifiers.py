from tests.operators.breaks import node

BREAKS = {
    "PRelu.C1": node("PRelu", [1.0], [1.0, 2.0]),
    "Shrink.C1": node("Shrink", [1], bias=float("inf")),
    "Celu.C1": node("Celu", [1.0], alpha=0.0),
}
