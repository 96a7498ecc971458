"""A Graph's life, its weights, and its files."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.driver import Accelerator, Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DevicePlacementPolicy, Dim, Graph, Weight, ops
from refgraph.onnx import to_proto
from tests.graph.support import (
    CPU,
    GPU0,
    assert_close,
    buffer,
    build,
    evaluate,
    execute,
    floats,
    operators,
    tensor,
)
from tests.support import onnxruntime_run, parse


def weight(name, *shape, device=CPU):
    return Weight(name, DType.float32, shape, device)


def test_current():
    with Graph("outer") as outer:
        with outer.add_subgraph("inner") as inner:
            assert Graph.current is inner
        assert Graph.current is outer
    with pytest.raises(LookupError):
        _ = Graph.current
    with pytest.raises(LookupError):
        ops.constant(1, DType.int8, CPU)


def test_forward_gets_the_extra_arguments():
    graph = Graph("g", lambda x, a, b: x * a + b, [tensor(1)], None, 3, b=4)
    assert execute(graph, [2.0])[0] == 10


def test_output_finishes_the_graph():
    with Graph("g", input_types=[tensor(2)]) as graph:
        (x,) = graph.inputs
        with pytest.raises(TypeError, match="no outputs yet"):
            _ = graph.output_types
        with pytest.raises(ValueError, match="no outputs yet"):
            InferenceSession().load(graph)
        assert "unfinished" in repr(graph)
        graph.output(x, x)
        with pytest.raises(ValueError, match="finished"):
            graph.output(x)
        with pytest.raises(ValueError, match="finished"):
            x + 1
    assert graph.output_types == [tensor(2)] * 2


def test_outputs_may_be_numbers_and_arrays():
    found = evaluate(lambda: [1.5, 2, True, np.int8([3])])
    assert_close(found, [np.float32(1.5), np.int64(2), np.True_, np.int8([3])])


@pytest.mark.parametrize("returned", [lambda b: b, lambda b: [[b[...]]], lambda b: [None]])
def test_what_cannot_be_an_output(returned):
    with pytest.raises(TypeError):
        build(returned, buffer(2))


def test_a_value_stays_in_its_graph():
    (foreign,) = Graph("other", input_types=[tensor(2)]).inputs
    with Graph("g", input_types=[tensor(2)]) as graph:
        with pytest.raises(ValueError, match="belongs to 'other'"):
            foreign + 1
        with pytest.raises(ValueError, match="belongs to 'other'"):
            graph.output(foreign)
        with graph.add_subgraph("sub"), pytest.raises(ValueError, match="as an input"):
            graph.inputs[0] + 1


def test_nothing_is_folded_while_building():
    graph = build(lambda: ops.constant(2, DType.int32, CPU) * 3)
    assert "Mul(" in repr(graph)


def test_profile_scopes_label_nodes():
    with Graph("g", input_types=[tensor(2)]) as graph:
        with graph.profile_scope("a"), graph.profile_scope("b"):
            y = -graph.inputs[0]
        graph.output(y)
    labels = [node.metadata.get("refgraph.scope") for node in graph.to_program().main.nodes]
    assert labels == ["a/b", None]


def test_one_value_for_each_weight():
    w = weight("w", 2)
    with Graph("g") as graph:
        assert graph.add_weight(w) is graph.add_weight(w)
        with pytest.raises(ValueError, match="another weight named 'w'"):
            graph.add_weight(weight("w", 2))
        with pytest.raises(ValueError, match="both"):
            ops.constant_external("w", tensor(3))


def test_a_weight_serves_any_number_of_graphs():
    w = weight("w", 2)

    def forward():
        same = Graph.current.add_subgraph("same", lambda: w * 10)
        twin = Graph.current.add_subgraph("twin", lambda: weight("w", 2) * 100)
        return w + ops.call(same)[0] + ops.call(twin)[0]

    for _ in range(2):
        (found,) = execute(build(forward), weights={"w": np.float32([1, 2])})
        assert found.tolist() == [111, 222]


def test_a_weight_may_have_any_name():
    names = ["input0", "output0", "Add", "a.b/c d"]
    graph = build(lambda x: sum((weight(name) for name in names), x + x), tensor())
    assert execute(graph, 0.5, weights=dict.fromkeys(names, np.float32(1)))[0] == 5


@pytest.mark.parametrize("on_host", [True, False])
def test_where_a_weight_starts(on_host):
    with Graph("g") as graph:
        graph.output(graph.add_weight(weight("w", 2, device=GPU0), on_host))
    assert graph.output_types == [tensor(2, device=GPU0)]
    assert ("Transfer" in operators(graph)) == on_host


def test_strict_device_placement():
    data = Buffer.from_numpy(np.float32([1])).to(Accelerator())

    def constant_in_subgraph(**options):
        return Graph("g", **options).add_subgraph("sub", lambda: ops.constant(data))

    ignored = constant_in_subgraph(strict_device_placement=DevicePlacementPolicy.Ignore)
    assert ignored.output_types == [tensor(1, device=GPU0)]
    with pytest.warns(refgraph.RefgraphWarning, match="to the host"):
        constant_in_subgraph()
    with pytest.raises(ValueError, match="to the host"):
        constant_in_subgraph(strict_device_placement=DevicePlacementPolicy.Error)


def test_a_module_holds_several_graphs():
    module, w = Graph.empty_module(), weight("w")
    Graph("plus", lambda x: x + w, [tensor()], module=module)
    Graph("times", lambda x: x * w, [tensor()], module=module)
    with pytest.raises(ValueError, match="already has"):
        Graph("plus", module=module)
    models = InferenceSession().load_all(module, weights_registry={"w": np.float32(3)})
    assert {name: one(2.0)[0].item() for name, one in models.items()} == {"plus": 5, "times": 6}
    with pytest.raises(ValueError, match="load_all"):
        InferenceSession().load(module)


def test_a_pure_graph_is_plain_onnx():
    def forward(x, flag):
        double = Graph.current.add_subgraph("double", lambda x: x * weight("w", 3), [x.type])
        return ops.cond(flag, [x.type], lambda: ops.call(double, x), lambda: x)

    model = to_proto(build(forward, tensor("n", 3), tensor(dtype=DType.bool)).to_program())
    onnx.checker.check_model(model, full_check=True)
    assert {one.domain: one.version for one in model.opset_import} == {"": 23, "refgraph.local": 1}
    x, w = floats(2, 3), floats(3)
    assert_close(onnxruntime_run(model, {"input0": x, "input1": np.array(True), "w": w}), [x * w])


def counting(total, x):
    step = Graph.current.add_subgraph("step", lambda x: x * weight("w", device=GPU0), [x.type])
    total[...] = total[...] + ops.call(step, x)[0]
    return ops.concat([x, total[...]])[1:], ops.nonzero(x, "k").to(CPU)


def test_a_saved_graph_loads_with_its_types(tmp_path):
    types = [buffer("n", device=GPU0), tensor("n", device=GPU0)]
    graph, path = build(counting, *types), tmp_path / "saved.onnx"
    refgraph.save(graph, path)
    for loaded in (Graph("loaded", path=path), graph.copy()):
        assert [value.type for value in loaded.inputs] == types
        assert loaded.output_types == graph.output_types
        assert loaded.output_types[0].shape == [2 * Dim("n") - 1]
        found, _ = execute(loaded, [1.0, 1.0], [2.0, 3.0], weights={"w": np.float32(2)})
        assert found.tolist() == [3, 5, 7]
    with pytest.raises(ValueError, match="takes"):
        Graph("loaded", input_types=[tensor(1)], path=path)


def test_a_saved_graph_as_a_subgraph(tmp_path):
    types = [buffer("n", device=GPU0), tensor("n", device=GPU0)]
    refgraph.save(build(counting, *types), tmp_path / "saved.onnx")

    def forward(total, x):
        mine = Graph.current.add_subgraph("step", lambda x: x + 1, [x.type])
        saved = Graph.current.add_subgraph("saved", path=tmp_path / "saved.onnx")
        total[...] = x
        for _ in range(2):
            ops.call(saved, total, *ops.call(mine, x))
        return total[...]

    graph = build(forward, buffer(2, device=GPU0), tensor(2, device=GPU0))
    (found,) = execute(graph, [0.0, 0.0], [1.0, 2.0], weights={"w": np.float32(10)})
    assert found.tolist() == [41, 62]


def test_a_saved_subgraph_keeps_its_placeholders_and_outer_dims(tmp_path):
    def layer():
        return ops.constant_external("w", tensor(), is_placeholder=True).broadcast_to(["n"])

    saved = Graph("parent", input_types=[tensor("n")]).add_subgraph("layer", layer)
    refgraph.save(saved, path := tmp_path / "layer.onnx")
    with Graph("g", input_types=[tensor("n")]) as graph:
        graph.output(*ops.call(graph.add_subgraph("layer", path=path), prefix="a."))
    assert execute(graph, floats(2), weights={"a.w": np.float32(4)})[0].tolist() == [4, 4]
    with pytest.raises(ValueError, match="parent's dim 'n'"):
        InferenceSession().load(path)


def test_any_onnx_model_can_be_a_subgraph(tmp_path):
    text = "g (float[?, 2] x, float k = {3}) => (float[?, 2] y) { y = Mul(x, k) }"
    onnx.save(parse(text, opset=13), path := tmp_path / "foreign.onnx")
    graph = build(lambda x: ops.call(Graph.current.add_subgraph("f", path=path), x), tensor(5, 2))
    assert graph.output_types == [tensor(5, 2)]
    assert_close(execute(graph, floats(5, 2)), [3 * floats(5, 2)])


def test_text_files(tmp_path):
    refgraph.save(build(lambda x: x[1:] + 1, tensor("n")), path := tmp_path / "g.onnxtxt")
    assert execute(Graph("g", path=path), [1.0, 2.0])[0].tolist() == [3]
    with pytest.raises(ValueError, match="text syntax"):
        refgraph.save(build(ops.buffer_load, buffer(2)), path)


def test_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match="cannot read"):
        Graph("g", path=tmp_path / "nothing.onnx")


def test_two_threads_build_at_once():
    in_step, w = threading.Barrier(2, timeout=20), weight("w")

    def work(amount):
        with Graph("g", input_types=[tensor()]) as graph:
            x = graph.inputs[0]
            for _ in range(10):
                in_step.wait()
                x = x + w * amount
            graph.output(x)
        return execute(graph, 0.0, weights={"w": np.float32(1)})[0]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [1, 2])) == [10, 20]


def test_nothing_keeps_a_graph_alive():
    w = weight("w")
    graph = build(lambda x: ops.call(Graph.current.add_subgraph("f", lambda: w))[0] + w, tensor())
    model = InferenceSession().load(graph, weights_registry={"w": np.float32(1)})
    references = [weakref.ref(graph), weakref.ref(graph.subgraphs["f"])]
    del graph
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert model.execute(0.0)[0].item() == 2
