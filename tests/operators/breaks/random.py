from tests.operators.breaks import node

BREAKS = {
    "RandomNormal.C1": node("RandomNormal", shape=(2, -1)),
    "RandomNormal.C2": node("RandomNormal", shape=(2,), scale=-1.0),
    "RandomNormalLike.C1": node("RandomNormalLike", [1.0], scale=-1.0),
    "RandomUniform.C1": node("RandomUniform", shape=(-1,)),
    "RandomUniform.C2": node("RandomUniform", shape=(2,), low=2.0),
    "RandomUniformLike.C1": node("RandomUniformLike", [1.0], high=float("inf")),
    "Multinomial.C1": node("Multinomial", [1.0, 2.0]),
    "Multinomial.C2": node("Multinomial", [[1.0, 2.0]], sample_size=-1),
    "Dropout.C1": node("Dropout", [1.0], [0.1, 0.2]),
    "Dropout.C2": node("Dropout", [1.0], 1.0, True),
}
