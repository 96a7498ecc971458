from tests.operators.breaks import node

TWO, THREE = [1.0, 2.0], [1.0, 2.0, 3.0]

BREAKS = {
    **{
        f"{name}.C1": node(name, TWO, THREE)
        for name in ("Add", "Sub", "Mul", "Div", "Mod", "Sum", "Mean")
    },
    "Mod.C2": node("Mod", [1], [2], fmod=2),
    "Mod.C3": node("Mod", [1.0], [2.0], opset=13),
    "Sum.C2": node("Sum", TWO, [1.0], opset=7),
    "Mean.C2": node("Mean", TWO, [1.0], opset=7),
}
