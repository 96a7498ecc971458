"""Custom operators, from the file that the manual shows."""

import re
from pathlib import Path

import numpy as np
import pytest

import refgraph
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import Graph, KernelLibrary, ops
from tests.graph.support import CPU, buffer, execute, tensor

MANUAL = (Path(__file__).parents[2] / "docs/graph-api.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(KERNELS,) = [block for block in BLOCKS if block.startswith("# kernels.py")]


@pytest.fixture
def kernels(tmp_path):
    (path := tmp_path / "kernels.py").write_text(KERNELS)
    return path


def scaled(x, **parameters):
    return ops.custom("scale", CPU, [x], [x.type], parameters)[0]


def test_custom_ops_in_a_subgraph(kernels):
    def step(total, x):
        (smooth,) = ops.custom("softsign", CPU, [scaled(x, factor=3)], [x.type])
        ops.inplace_custom("accumulate", CPU, [total, smooth])

    with Graph("g", input_types=[buffer("n"), tensor("n")]) as graph:
        types = [value.type for value in graph.inputs]
        sub = graph.add_subgraph("step", step, types, custom_extensions=[kernels.parent])
        ops.call(sub, *graph.inputs)
        ops.call(sub, *graph.inputs)
        graph.output(graph.inputs[0][...])
    assert graph.kernel_libraries_paths == [kernels.parent]
    assert execute(graph, [1.0, 1.0], [1.0, -1.0])[0].tolist() == [2.5, -0.5]


def test_operators_belong_to_their_library(kernels):
    library = KernelLibrary([kernels])
    assert list(library) == ["accumulate", "scale", "softsign"]
    graph = Graph("g", scaled, [tensor()], kernel_library=library, custom_extensions=[kernels])
    assert refgraph.compile(graph).run({"input0": np.float32(4)}) == [8]
    with pytest.raises(ValueError, match="no custom op 'scale'"):
        Graph("other", scaled, [tensor()])


def test_a_saved_graph_runs_no_code_by_itself(kernels, tmp_path):
    refgraph.save(Graph("g", scaled, [tensor()], custom_extensions=[kernels]), tmp_path / "g.onnx")
    with pytest.raises(ValueError, match="unknown operator 'scale'"):
        InferenceSession().load(tmp_path / "g.onnx")
    model = InferenceSession().load(tmp_path / "g.onnx", custom_extensions=kernels)
    assert model.execute(4.0)[0].item() == 8
    assert execute(Graph("g", path=tmp_path / "g.onnx", custom_extensions=[kernels]), 4.0) == [8]


def test_a_custom_op_is_held_to_its_definition(kernels):
    with Graph("g", input_types=[tensor(2), buffer(3)], custom_extensions=[kernels]) as graph:
        x, total = graph.inputs
        for wrong, message in [
            (lambda: scaled(x, amount=1), "no attribute 'amount'"),
            (lambda: scaled(x, factor="two"), "kind float"),
            (lambda: scaled(x.cast(DType.int8)), "int8"),
            (lambda: ops.custom("scale", CPU, [x, x], [x.type]), "at most 1 input"),
            (lambda: ops.custom("scale", CPU, [x], [tensor(3)]), "out_types"),
            (lambda: ops.custom("scale", CPU, [x], [x.type.cast(DType.int8)]), "out_types"),
            (lambda: ops.inplace_custom("scale", CPU, [total], [x.type]), "no chain"),
            (lambda: ops.inplace_custom("accumulate", CPU, [total, x]), "accumulate.C1"),
        ]:
            with pytest.raises(ValueError, match=message):
                wrong()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("kernels.mojopkg", None, "Mojo"),
        ("missing.py", None, "does not exist"),
        ("notes.txt", "", "not a Python file"),
        ("empty.py", "", "defines no operator"),
        ("again.py", KERNELS, "again"),
        ("untyped.py", KERNELS.replace("factor: float", "factor"), "annotation"),
    ],
)
def test_bad_extensions(kernels, name, text, message):
    path = kernels.with_name(name)
    if text is not None:
        path.write_text(text)
    with pytest.raises(ValueError, match=message):
        Graph("g", custom_extensions=[kernels, path])


def test_postponed_annotations(kernels):
    kernels.write_text("from __future__ import annotations\n" + KERNELS)
    assert execute(Graph("g", scaled, [tensor()], custom_extensions=[kernels]), 4.0) == [8]
