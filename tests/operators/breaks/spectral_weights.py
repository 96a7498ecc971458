from tests.operators.breaks import node

TAPERS = ("HannWindow", "HammingWindow", "BlackmanWindow")

BREAKS = {
    **{f"{name}.C1": node(name, [2, 2]) for name in TAPERS},
    **{f"{name}.C2": node(name, -1) for name in TAPERS},
    "MelWeightMatrix.C1": node("MelWeightMatrix", [2, 2], 8, 100, 0.0, 50.0),
    "MelWeightMatrix.C2": node("MelWeightMatrix", -1, 8, 100, 0.0, 50.0),
    "MelWeightMatrix.C3": node("MelWeightMatrix", 2, 8, 0, 0.0, 50.0),
    "MelWeightMatrix.C4": node("MelWeightMatrix", 2, 8, 100, 30.0, 20.0),
}
