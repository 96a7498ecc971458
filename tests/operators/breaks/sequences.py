from tests.operators.breaks import graph, node


def using(line, s=([1], [2, 3]), p=0):
    ports = f"seq(float[?]) s, float[1] x, int64{'[2]' if isinstance(p, list) else ''} p"
    return graph(f"g ({ports}) => (y) {{ {line} }}", s=s, x=[1], p=p)


def mapping(other, body):
    line = f"y = SequenceMap(s, {other}) <body = b (e, f) => (o) {{ o = {body} }}>"
    return using(f"t = SequenceErase(s) {line}")


BREAKS = {
    "SequenceAt.C1": using("y = SequenceAt(s, p)", p=[0, 1]),
    "SequenceAt.C2": using("y = SequenceAt(s, p)", p=2),
    "SequenceInsert.C1": using("y = SequenceInsert(s, x, p)", p=[0, 1]),
    "SequenceInsert.C2": using("y = SequenceInsert(s, x, p)", p=-3),
    "SequenceErase.C1": using("y = SequenceErase(s, p)", p=[0, 1]),
    "SequenceErase.C2": using("y = SequenceErase(s)", s=[]),
    "ConcatFromSequence.C1": using("y = ConcatFromSequence<axis = 0, new_axis = 2>(s)"),
    "ConcatFromSequence.C2": using("y = ConcatFromSequence<axis = 0>(s)", s=[]),
    "ConcatFromSequence.C3": using("y = ConcatFromSequence<axis = 1>(s)"),
    "ConcatFromSequence.C4": using("y = ConcatFromSequence<axis = 0, new_axis = 1>(s)"),
    "SplitToSequence.C1": node("SplitToSequence", [1, 2], axis=1),
    "SplitToSequence.C2": node("SplitToSequence", [1, 2], [3, -1]),
    "SequenceMap.C1": mapping("t", "Add(e, f)"),
    "SequenceMap.C2": mapping("x", "SequenceConstruct(e, f)"),
}
