from tests.operators.breaks import node

BREAKS = {
    f"{name}.C1": node(name, [1.0, 2.0], [1.0, 2.0, 3.0]) for name in ("Add", "Sub", "Mul", "Div")
}
