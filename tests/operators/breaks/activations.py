from tests.operators.breaks import node

BREAKS = {
    "Gelu.C1": node("Gelu", [1.0], approximate="fast"),
    "SwiGLU.C1": node("SwiGLU", [1.0, 2.0], [1.0]),
    "GeGLU.C1": node("GeGLU", [1.0, 2.0], [1.0]),
    "GeGLU.C2": node("GeGLU", [1.0], [1.0], approximate="fast"),
}
