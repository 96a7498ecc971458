from tests.operators.breaks import node

KINDS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
BAD_AXES = {"C1": [[0]], "C2": [1]}

BREAKS = {
    f"Reduce{kind}.{number}": node(f"Reduce{kind}", [1.0], axes)
    for kind in KINDS
    for number, axes in BAD_AXES.items()
}
