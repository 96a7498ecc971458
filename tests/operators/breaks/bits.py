from tests.operators.breaks import node

BREAKS = {
    **{
        f"Bitwise{name}.C1": node(f"Bitwise{name}", [1, 2], [1, 2, 3])
        for name in ("And", "Or", "Xor")
    },
    "BitShift.C1": node("BitShift", [1, 2], [1, 2, 3], direction="LEFT"),
    "BitShift.C2": node("BitShift", [1], [1], direction="left"),
}
