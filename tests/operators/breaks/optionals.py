from tests.operators.breaks import graph, node

BREAKS = {
    "Optional.C1": node("Optional"),
    "OptionalGetElement.C1": graph(
        "g (optional(float) x) => (y) { y = OptionalGetElement(x) }", x=None
    ),
}
