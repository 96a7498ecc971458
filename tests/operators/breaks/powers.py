from tests.operators.breaks import node

BREAKS = {"Pow.C1": node("Pow", [1.0, 2.0], [1, 2, 3])}
