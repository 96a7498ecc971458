from tests.operators.breaks import node

BREAKS = {
    "CumSum.C1": node("CumSum", [1.0], [0, 0]),
    "CumSum.C2": node("CumSum", [1.0], 1),
    "CumProd.C1": node("CumProd", [1.0], [0, 0]),
    "CumProd.C2": node("CumProd", 1.0, 0),
    "LogCumSumExp.C1": node("LogCumSumExp", [1.0], axis=-2),
}
