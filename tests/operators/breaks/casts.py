from tests.operators.breaks import node

BREAKS = {
    "Cast.C1": node("Cast", [1.0], to=24, round_mode="sideways"),
    "CastLike.C1": node("CastLike", [1.0], [1], round_mode="UP"),
    "BitCast.C1": node("BitCast", [1.0], to=7),
}
