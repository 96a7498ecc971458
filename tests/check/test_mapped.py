"""Weights stay in the user's files, with the limits on size set low."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import refgraph
from refgraph.check import check, redaction
from refgraph.errors import GraphError
from refgraph.interpreter import primitives
from refgraph.onnx import external, mapped
from refgraph.onnx import format as onnx_format
from refgraph.onnx.files import with_original
from tests import support

RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.standard_normal((128, 128), np.float32) / 11 for name in "vw"}
FEEDS = {"x": RANDOM.standard_normal((3, 128), np.float32)}


def model():
    proto = support.parse("""g (float[3,128] x) => (float[3,128] y) {
        [first] a = MatMul(x, v)  [middle] b = Tanh(a)  [last] y = MatMul(b, w) }""")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in WEIGHTS.items())
    return proto


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "MAPPED_FILE", 1)
    (folder := tmp_path / "model").mkdir()
    onnx.save(model(), folder / "model.onnx", save_as_external_data=True, location="data")
    return folder / "model.onnx"


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(external, "MAX_EMBEDDED_BYTES", 20_000)


def run(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def spoiling(name, op_type):
    def backend(model, feeds):
        for node in model.graph.node:
            if node.name == name and op_type:
                node.op_type = op_type
            elif node.name == name:
                node.op_type = "Gemm"
                node.attribute.append(onnx.helper.make_attribute("alpha", 1.01))
        return run(model, feeds)

    return backend


def test_a_check_maps_the_weights_and_load_owns_them(file):
    checked, loaded = (x.main.constants["v"] for x in (with_original(file)[0], refgraph.load(file)))
    with open(file.with_name("data"), "r+b") as data:
        data.write(bytes(4))
    assert (checked[0, 0], loaded[0, 0]) == (0, WEIGHTS["v"][0, 0])


@pytest.mark.parametrize("one_file", [False, True])
def test_a_derived_graph_names_the_users_file(file, one_file):
    if one_file:
        onnx.save(model(), file)
    artifact = onnx_format.export(with_original(file).program, None)
    assert len(artifact.source) < 1_000 and artifact.folder == file.parent.resolve()
    inside = artifact.open(reads_files=False).graph.initializer
    assert all(np.array_equal(onnx.numpy_helper.to_array(x), WEIGHTS[x.name]) for x in inside)


def test_a_model_too_large_for_protobuf_is_judged_and_its_folder_left_alone(file, too_large):
    before = file.parent.stat().st_mtime_ns, os.getcwd()
    for backend in ("onnxruntime", run):
        report = check(file, FEEDS, backend=backend)
        assert (report.verdict, report.nodes_judged) == ("conforms", 3)
    assert (file.parent.stat().st_mtime_ns, os.getcwd()) == before


def test_weights_from_no_file_go_through_a_temporary_one(too_large):
    program = refgraph.onnx.from_proto(model())
    assert check(program, FEEDS, backend=run).nodes_judged == 3
    folder = onnx_format.export(program, None).folder
    assert folder and not folder.exists()


@pytest.mark.parametrize(("name", "op_type"), [("middle", "Softsign"), ("last", None)])
def test_a_fault_in_it_is_reduced(file, too_large, tmp_path, name, op_type):
    report = check(file, FEEDS, backend=spoiling(name, op_type), out=tmp_path / "out")
    assert (report.verdict, report.node.name, report.reproducer_nodes) == ("violation", name, 1)


def test_a_finding_that_stays_large_has_its_data_beside_it(file, too_large, tmp_path):
    report = check(file, FEEDS, outputs=[FEEDS["x"]], out=tmp_path / "out")
    assert (report.reproducer / "model.onnx.data").exists()
    again = refgraph.load(report.reproducer / "model.onnx")
    assert np.array_equal(again.main.constants["w"], WEIGHTS["w"])


def test_a_vast_weight_is_replaced_in_a_finding_too(file, tmp_path, monkeypatch):
    monkeypatch.setattr(redaction, "_MOST_DRAWN", 3)
    report = check(file, FEEDS, backend=spoiling("last", None), out=tmp_path / "out")
    (weight,) = refgraph.load(report.reproducer / "model.onnx").main.constants.values()
    assert report.reproducer_holds.startswith("none") and len(np.unique(weight)) <= 3


def test_a_link_out_of_the_folder_is_not_mapped(file, tmp_path):
    data = file.with_name("data")
    data.symlink_to(data.rename(tmp_path / "elsewhere"))
    with pytest.raises(GraphError, match="a link leads outside"):
        check(file, FEEDS, backend=run)


def test_a_model_in_the_hubs_cache_runs_by_reference(file, tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    for number, name in enumerate(["model.onnx", "data"]):
        (snapshot / name).symlink_to(file.with_name(name).rename(blobs / str(number)))
    report = check(snapshot / "model.onnx", FEEDS, backend="onnxruntime")
    assert (report.verdict, report.nodes_judged) == ("conforms", 3)


def test_even_shapes_may_be_external(tmp_path):
    proto = support.parse("g (float[3,128] x) => (float[384] y) { y = Reshape(x, flat) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "flat"))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert check(tmp_path / "model.onnx", FEEDS, backend="onnxruntime").verdict == "conforms"


@pytest.mark.parametrize("shapes", [((5, 7), (7, 9)), ((7,), (2, 7, 9)), ((3, 1, 5, 7), (2, 7, 9))])
def test_a_product_widens_its_weight_block_by_block(monkeypatch, shapes):
    a, b = (RANDOM.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    widened, widen = [], primitives._widened
    monkeypatch.setattr(primitives, "WIDENED", 30)
    monkeypatch.setattr(
        primitives, "_widened", lambda x, *rest: widened.append(x[1].size) or widen(x, *rest)
    )
    program = support.program("g (float[] a, float[] b) => (float[] y) { y = MatMul(a, b) }")
    assert np.array_equal(refgraph.compile(program).run({"a": a, "b": b})[0], a @ b)
    assert max(widened) <= 30 and sum(widened) == b.size
