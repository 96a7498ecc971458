from tests.operators.breaks import node

BREAKS = {
    "Einsum.C1": node("Einsum", [1.0], equation="i,j"),
    "Einsum.C2": node("Einsum", [1.0], equation="i->j"),
    "Einsum.C3": node("Einsum", [1.0], equation="ij"),
    "Einsum.C4": node("Einsum", [[1.0, 2.0]], equation="ii"),
}
