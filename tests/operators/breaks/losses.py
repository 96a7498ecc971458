from tests.operators.breaks import node

BREAKS = {
    f"{name}.{number}": case
    for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    for number, case in {
        "C1": node(name, [[1.0]], [0, 0]),
        "C2": node(name, [[1.0]], [-1], ignore_index=-2),
        "C3": node(name, [[1.0]], [0], reduction="max"),
    }.items()
}
