"""Subgraphs and control flow."""

import numpy as np
import pytest

from refgraph.dtype import DType
from refgraph.graph import Dim, Graph, Weight, ops
from tests.graph.support import (
    CPU,
    GPU0,
    assert_close,
    buffer,
    build,
    execute,
    floats,
    on_onnxruntime,
    tensor,
)

FLAG, COUNT = tensor(dtype=DType.bool), tensor(dtype=DType.int64)


def subgraph(forward, *types):
    return Graph.current.add_subgraph(f"sub{len(Graph.current.subgraphs)}", forward, types)


def placeholder(name):
    return ops.constant_external(name, tensor(), is_placeholder=True)


def check(graph, inputs, expected, weights=None):
    assert_close(execute(graph, *inputs, weights=weights), expected)
    assert_close(on_onnxruntime(graph, *inputs, weights=weights), expected)


def test_symbols_bind_across_a_call():
    def forward(x, y):
        longer = subgraph(lambda v: ops.pad(v, [0, 1]), tensor("n"))
        return [ops.call(longer, v)[0] for v in (x, y, ops.concat([x, x]))]

    graph, m = build(forward, tensor("m"), tensor(3)), Dim("m")
    assert [type.shape for type in graph.output_types] == [[m + 1], [4], [2 * m + 1]]
    assert len(graph.to_program().functions) == 1
    check(graph, [[1.0], [1.0, 2.0, 3.0]], [[1.0, 0.0], [1.0, 2.0, 3.0, 0.0], [1.0, 1.0, 0.0]])


def test_a_subgraph_uses_its_parents_symbols_through_any_depth():
    def forward(x):
        inner = subgraph(lambda v: v.broadcast_to(["n", 2]), tensor())
        outer = subgraph(lambda v: ops.call(inner, v + 1), tensor())
        return ops.call(outer, x[0])[0] * ops.unsqueeze(x, 1)

    check(build(forward, tensor("n")), [[2.0, 5.0]], [[[6.0, 6.0], [15.0, 15.0]]])


def test_a_size_that_a_callee_finds_differs_from_call_to_call():
    def forward(x, y):
        find = subgraph(lambda v: ops.nonzero(v, "k"), tensor(3))
        (a,), (b,) = ops.call(find, x), ops.call(find, y)
        assert a.shape[0] == "k" != b.shape[0]
        return ops.shape_to_tensor([a.shape[0], b.shape[0]])

    check(build(forward, tensor(3), tensor(3)), [[1.0, 0, 0], [1.0, 1, 0]], [[1, 2]])


def test_prefixes_compose_and_leave_ordinary_weights_alone():
    def forward(x):
        shared = Weight("shared", DType.float32, [], CPU)
        dense = subgraph(lambda v: v * placeholder("w") + shared, tensor())
        block = subgraph(lambda v: ops.call(dense, v + placeholder("b"), prefix="mlp."), tensor())
        for layer in range(2):
            (x,) = ops.call(block, x, prefix=f"{layer}.")
        return x

    values = {"shared": 0.5, "0.b": 1, "0.mlp.w": 2, "1.b": 3, "1.mlp.w": 4}
    weights = {name: np.array(value, np.float32) for name, value in values.items()}
    check(build(forward, tensor()), [1.0], [((1 + 1) * 2 + 0.5 + 3) * 4 + 0.5], weights)


def test_many_calls_share_one_body():
    def forward(x):
        layer = subgraph(lambda v: ops.tanh(v * placeholder("w")), x.type)
        subgraph(lambda: None)
        for i in range(62):
            (x,) = ops.call(layer, x, prefix=f"{i}.")
        return x

    program = build(forward, tensor(2)).to_program()
    assert (len(program.functions), len(program.main.nodes)) == (1, 63)


def test_subgraph_names_are_unique_within_their_parent():
    with Graph("g", input_types=[tensor()]) as graph:
        first = graph.add_subgraph("f", lambda x: x + 1, [tensor()])
        with pytest.raises(ValueError, match="already has a subgraph"):
            graph.add_subgraph("f")
        with graph.add_subgraph("outer", input_types=[tensor()]) as outer:
            second = outer.add_subgraph("f", lambda x: x * 10, [tensor()])
            outer.output(*ops.call(second, *ops.call(first, *outer.inputs)))
        graph.output(*ops.call(outer, *graph.inputs))
    check(graph, [1.0], [20.0])


def test_bad_calls():
    types = [tensor("m"), tensor(3), buffer(3), tensor(3, dtype=DType.int8), tensor(3, device=GPU0)]
    with Graph("g", input_types=types) as graph:
        m, three, place, small, far = graph.inputs
        fixed = subgraph(lambda x: x, tensor(3))
        for arguments in ([], [m], [place], [small], [far], [three[:2]], [three[0]], [floats(3)]):
            with pytest.raises(ValueError, match=r"input|argument"):
                ops.call(fixed, *arguments)
        with pytest.raises(ValueError, match="n is already m"):
            ops.call(subgraph(ops.add, tensor("n"), tensor("n")), m, three)
        with pytest.raises(TypeError, match="no outputs yet"):
            ops.call(graph.add_subgraph("unfinished"))
        for unrelated in (build(lambda: None), Graph("other").add_subgraph("f", lambda: None)):
            with pytest.raises(ValueError, match="not a subgraph"):
                ops.call(unrelated)
        copy = subgraph(lambda a, b: ops.buffer_store(a, b[...]), buffer(3), buffer(3))
        nested = subgraph(lambda a, b: ops.call(copy, a, b), buffer(3), buffer(3))
        with pytest.raises(ValueError, match="passed twice"):
            ops.call(nested, place, place)


@pytest.mark.parametrize(("p", "q", "expected"), [(1, 1, 6.0), (1, 0, -3.0), (0, 1, 0.5)])
def test_nested_branches_with_calls(p, q, expected):
    def forward(x, p, q):
        double = subgraph(lambda v: v * 2, x.type)

        def inner():
            return ops.cond(q, [x.type], lambda: ops.call(double, x), lambda: -x)

        return ops.cond(p, [x.type], inner, lambda: 0.5)

    check(build(forward, tensor(), FLAG, FLAG), [3.0, bool(p), bool(q)], [expected])


def test_a_loop_with_a_branch_a_call_and_a_weight():
    def forward(x, limit):
        w = Weight("w", DType.float32, [], CPU)
        scale = subgraph(lambda v: v * placeholder("w"), x.type)

        def body(i, v):
            (v,) = ops.cond(i % 2 == 0, [x.type], lambda: ops.call(scale, v), lambda: v + x * w)
            return i + 1, v

        return ops.while_loop([limit * 0, x], lambda i, v: i < limit, body)[1] + w

    graph, weights = build(forward, tensor("n"), COUNT), {"w": np.array(2, np.float32)}
    check(graph, [[1.0, 2.0], 3], [[10.0, 18.0]], weights)
    check(graph, [[1.0, 2.0], 0], [[3.0, 4.0]], weights)


def test_a_loop_may_swap_and_repeat_its_values():
    def forward(a, b, i):
        return ops.while_loop(
            [a, b, a, i], lambda *v: v[3] > 0, lambda a, b, c, i: [b, a, a, i - 1]
        )

    check(build(forward, tensor(), tensor(), COUNT), [1.0, 2.0, 3], [2.0, 1.0, 1.0, 0])


def test_a_branch_may_introduce_a_symbol():
    def forward(x, flag):
        found = [tensor("k", 1, dtype=DType.int64)]
        (rows,) = ops.cond(
            flag, found, lambda: ops.nonzero(x, "k"), lambda: ops.nonzero(x < 1, "k")
        )
        return rows.shape[0]

    check(build(forward, tensor(3), FLAG), [[0.0, 0.0, 1.0], False], [2])


def test_a_value_cannot_leak_from_a_branch():
    leaked = []
    with Graph("g", input_types=[tensor(), FLAG]) as graph:
        x, flag = graph.inputs
        assert ops.cond(flag, None, lambda: leaked.append(x + 1), lambda: None) == []
        with pytest.raises(ValueError, match="inside a branch"):
            leaked[0] + 1
        with pytest.raises(ValueError, match="cannot call `output`"):
            ops.cond(flag, None, graph.output, graph.output)
