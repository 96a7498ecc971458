from tests.operators.breaks import node

BREAKS = {
    "LayerNormalization.C1": node("LayerNormalization", [1.0], [1.0], axis=1),
    "LayerNormalization.C2": node("LayerNormalization", [1.0], [1.0], [1.0, 2.0]),
    "LayerNormalization.C3": node("LayerNormalization", [1.0], [1.0], stash_type=7),
    "RMSNormalization.C1": node("RMSNormalization", 1.0, 1.0),
    "RMSNormalization.C2": node("RMSNormalization", [1.0], [[1.0]]),
    "RMSNormalization.C3": node("RMSNormalization", [1.0], [1.0], stash_type=9),
    "LpNormalization.C1": node("LpNormalization", 1.0),
    "LpNormalization.C2": node("LpNormalization", [1.0], p=3),
    "MeanVarianceNormalization.C1": node("MeanVarianceNormalization", [[1.0]]),
}
