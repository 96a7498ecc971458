from tests.operators.breaks import node

BREAKS = {
    **{
        f"{name}.C1": node(name, [1, 2], [1, 2, 3])
        for name in ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    },
    **{f"{name}.C1": node(name, [True] * 2, [True] * 3) for name in ("And", "Or", "Xor")},
    "Where.C1": node("Where", [True, False], [1], [1, 2, 3]),
}
