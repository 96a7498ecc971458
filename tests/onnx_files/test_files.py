"""Loading and saving: what survives, and what is refused."""

import os
import stat
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import refgraph
from refgraph import GraphError, InputError, LimitError
from refgraph.ir import Tensor, dtypes
from refgraph.onnx import from_proto, to_proto
from refgraph.onnx.files import model_with_data
from refgraph.onnx.tensors import read_tensor, write_tensor
from refgraph.passes import inline_calls
from tests import support

TEXT = """<ir_version: 9, opset_import: ["" : 11, "local" : 1], producer_name: "maker",
           metadata_props: ["key" : "value"]>
g (float[n,2] x, bool c) => (float[n,2] y) <float[2] w = {1, 2}, float[n,2] t> {
  [soft] t = Softmax<axis = 0>(x)
  y = If(c) <then_branch = a () => (float[n,2] p) { p = local.f<k = 0.5>(t) },
             else_branch = b () => (float[n,2] q) { q = Mul(t, w) }>
}
<domain: "local", opset_import: ["" : 11]>
f <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }
"""
FEEDS = {"x": np.zeros((2, 2), np.float32), "c": np.array(False)}
RESULT = [[0.25, 0.5], [0.25, 0.5]]


def result_of(source):
    return refgraph.compile(source).run(FEEDS)[0].tolist()


def test_a_loaded_model_is_saved_as_it_was():
    model = support.parse(TEXT)
    assert onnx.printer.to_text(to_proto(from_proto(model))) == onnx.printer.to_text(model)


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "a größe b.ONNXTXT", "m"])
def test_save_then_load(name, tmp_path):
    refgraph.save(support.program(TEXT), tmp_path / name)
    assert result_of(refgraph.load(tmp_path / name)) == RESULT
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("dtype", dtypes.TABLE, ids=dtypes.name_of)
@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
def test_every_dtype_is_saved_exactly_or_refused(dtype, suffix, tmp_path):
    array = np.array(["1", 'é"', ""] if dtype == dtypes.STRING else [1, 1 / 3, 0.5]).astype(dtype)
    assert read_tensor(write_tensor(array)).tolist() == array.tolist()
    port = refgraph.ir.Port("k", Tensor(dtype, (3,)))
    program = refgraph.ir.Program(
        refgraph.ir.Region("g", (), (), (port,), {"k": array}), {}, {"": 21}
    )
    try:
        refgraph.save(program, path := tmp_path / f"m{suffix}")
    except InputError as error:
        assert suffix == ".onnxtxt" and "use .onnx" in str(error)
        assert not path.exists()
    else:
        assert refgraph.load(path).main.constants["k"].tolist() == array.tolist()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_text_as_editors_save_it(encoding, newline, tmp_path):
    (file := tmp_path / "m.onnxtxt").write_bytes(
        f"# note\n{TEXT}".replace("\n", newline).encode(encoding)
    )
    assert result_of(file) == RESULT


def test_no_truncation_loads_as_something_else(tmp_path):
    data, file = support.parse(TEXT).SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(data)):
        file.write_bytes(data[:length])
        with pytest.raises(GraphError):
            refgraph.compile(file)


def test_nodes_in_any_order_and_the_long_name_of_the_default_domain():
    model = support.parse(TEXT)
    model.graph.node.reverse()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert result_of(model) == RESULT


def test_before_ir_version_4_an_initializer_is_no_input():
    text = "g (float x, float k) => (float y) <float k = {2}> { y = Mul(x, k) }"
    old = support.parse('<ir_version: 3, opset_import: ["" : 8]>' + text)
    assert [port.name for port in refgraph.compile(old).inputs] == ["x"]
    onnx.checker.check_model(to_proto(from_proto(old)))


def test_overloads_and_references_passed_on():
    header = '<domain: "local", overload: "{}", opset_import: ["" : 21, "local" : 1]>'
    text = f"""g (float x) => (a, b) {{ a = local.f:leak<k = 3.0>(x)  b = local.f:outer(x) }}
      {header.format("leak")} f <k> (v) => (w) {{ w = LeakyRelu<alpha: float = @k>(v) }}
      {header.format("outer")} f <j: float = 5.0> (v) => (w) {{
        w = local.f:leak<k: float = @j>(v) }}"""
    assert support.run(text, x=-1) == [-3, -5]
    assert refgraph.compile(to_proto(support.program(text))).run({"x": np.float32(-1)}) == [-3, -5]


def test_a_node_is_never_saved_under_an_opset_that_changes_its_meaning():
    program = support.program("""g (float[1,2,2] x) => (y) { y = local.f(x) }
        <domain: "local", opset_import: ["" : 11]> f (a) => (b) { b = Softmax<axis = 1>(a) }""")
    with pytest.raises(GraphError, match=r"opset 11.*opset 21"):
        to_proto(inline_calls(program))


def sparse_model(indices, shape=(2, 2)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)
    model = support.parse("g () => (y, z) { y = Identity(s) }")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(helper.make_node("Constant", [], ["z"], sparse_value=sparse))
    return model


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_tensors(indices):
    for model in (sparse_model(indices), to_proto(from_proto(sparse_model(indices)))):
        assert [x.tolist() for x in refgraph.compile(model).run()] == [[[0, 5], [7, 0]]] * 2


@pytest.mark.parametrize("indices", [[1, 4], [-1, 2], [1], [[0, 2], [1, 0]]])
def test_bad_sparse_indices(indices):
    with pytest.raises(GraphError, match="'s' has bad indices"):
        from_proto(sparse_model(indices))


def test_a_sparse_tensor_cannot_ask_for_any_size():
    with pytest.raises(LimitError, match="when made dense"):
        from_proto(sparse_model([0, 1], (10**6, 10**6)))


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.INT4, TensorProto.FLOAT6E2M3])
@pytest.mark.parametrize("length", [1, 100])
def test_bytes_that_do_not_match_the_shape(dtype, length):
    proto = TensorProto(name="w", data_type=dtype, dims=[8], raw_data=bytes(length))
    with pytest.raises(GraphError, match=r"'w'.*does not fit"):
        read_tensor(proto)


def external_model(folder, location, offset=4):
    model = support.parse(TEXT)
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": 8}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_beside_the_model_or_behind_a_link(tmp_path):
    file = external_model(tmp_path / "model", "w.bin")
    (blob := file.with_name("blob")).write_bytes(np.array([9, 1, 2], np.float32).tobytes())
    with pytest.raises(GraphError, match=r"w\.bin: No such file"):
        refgraph.load(file)
    file.with_name("w.bin").symlink_to(blob)
    assert result_of(file) == RESULT
    with pytest.raises(GraphError, match="too short"):
        refgraph.load(external_model(tmp_path / "model", "w.bin", offset=8))
    with pytest.raises(GraphError, match="load the model by its path"):
        refgraph.compile(onnx.load(file, load_external_data=False))


def test_external_data_outside_the_folder_is_refused(tmp_path):
    (blob := tmp_path / "blob").write_bytes(bytes(12))
    for location in ("../blob", blob):
        with pytest.raises(GraphError, match="outside the model's folder"):
            refgraph.load(external_model(tmp_path / "model", location))


@pytest.mark.parametrize("location", ["w.bin", "linked/blob"])
@pytest.mark.parametrize("read", [refgraph.load, model_with_data])
def test_a_link_that_leaves_the_folder_is_refused(tmp_path, location, read):
    (blob := tmp_path / "blob").write_bytes(bytes(12))
    file = external_model(tmp_path / "model", location)
    file.with_name("w.bin").symlink_to(blob)
    file.with_name("linked").symlink_to(tmp_path)
    with pytest.raises(GraphError, match="a link leads outside the model's folder"):
        read(file)


@pytest.mark.parametrize(
    ("store", "allowed"),
    [("models--a--b/blobs", True), ("blobs/c0", True), ("models--a--other/blobs", False)],
)
def test_a_hub_cache_may_link_to_its_own_blobs(tmp_path, store, allowed):
    (tmp_path / store).mkdir(parents=True)
    (blob := tmp_path / store / "c0de").write_bytes(np.array([9, 1, 2], np.float32).tobytes())
    (snapshot := tmp_path / "models--a--b/snapshots/revision").mkdir(parents=True)
    file = external_model(snapshot / "onnx", "w.bin")
    file.with_name("w.bin").symlink_to(blob)
    if allowed:
        assert result_of(file) == RESULT
    else:
        with pytest.raises(GraphError, match="a link leads outside"):
            refgraph.load(file)


def test_a_large_model_may_itself_be_a_link(tmp_path):
    model = support.parse("g () => (float[20000] y) { y = Neg(w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(20000, np.float32), "w"))
    onnx.save(model, tmp_path / "real.onnx")
    (tmp_path / "other").mkdir()
    (link := tmp_path / "other/m.onnx").symlink_to(tmp_path / "real.onnx")
    assert refgraph.load(link).main.constants["w"].sum() == 20000


@pytest.mark.parametrize(
    "suffix", [".onnxtext", ".ONNXTEXT", ".pbtxt", ".TextProto", ".json", ".pb"]
)
def test_each_suffix_that_onnx_registers_has_its_format(tmp_path, suffix):
    model, file = onnx.parser.parse_model(TEXT), tmp_path / f"m{suffix}"
    form = onnx.serialization.registry.get_format_from_file_extension(suffix.lower())
    onnx.save(model, file, format=form)
    assert result_of(file) == RESULT
    refgraph.save(file, file)
    with warnings.catch_warnings(action="ignore"):  # onnx calls its text syntax experimental
        assert result_of(onnx.load(file, format=form)) == RESULT
    file.write_bytes(model.SerializeToString())
    assert result_of(file) == RESULT
    file.write_text("[1, 2]")
    with pytest.raises(GraphError, match=r"is not .*ONNX"):
        refgraph.load(file)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(GraphError, match="format version 2"):
        support.program('<ir_version: 10, opset_import: ["refgraph" : 2]> g (float x) => (x) {}')


def test_saving_keeps_a_files_mode(tmp_path):
    (file := tmp_path / "private.onnx").touch(0o600)
    refgraph.save(support.parse(TEXT), file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_saving_to_a_pipe_writes_into_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        refgraph.save(support.parse(TEXT), pipe)
        assert onnx.load_from_string(reader.read()).producer_name == "maker"


def test_a_string_that_is_not_text_cannot_be_saved():
    with pytest.raises(GraphError, match="cannot be saved as UTF-8"):
        write_tensor(np.array(["\udcff"], object))


def test_regions_cannot_nest_without_end():
    model = support.parse(TEXT)
    graph = model.graph
    for _ in range(400):
        graph = graph.node.add().attribute.add(type=onnx.AttributeProto.GRAPH).g
    with pytest.raises(LimitError, match="nest more than"):
        from_proto(model)


def test_a_failed_save_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"cannot write .*m\.onnx"):
        refgraph.save(support.program(TEXT), tmp_path / "missing" / "m.onnx")


def test_the_hub_is_asked_for_external_data_at_any_depth(tmp_path, monkeypatch):
    model = support.parse("""g (bool c) => (y) { y = If(c) <
      then_branch = a () => (p) <float[1] w = {1}> { p = Neg(w) },
      else_branch = b () => (q) { q = Constant<value = float[1] {2}>() }> }""")
    then, otherwise = (one.g for one in model.graph.node[0].attribute)
    served = {}
    for tensor, name in [(then.initializer[0], "a.bin"), (otherwise.node[0].attribute[0].t, "b")]:
        served[f"in/{name}"] = numpy_helper.to_array(tensor).tobytes()
        tensor.ClearField("float_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    served["in/m.onnx"] = model.SerializeToString()

    def fetch(repo, inside):
        (tmp_path / inside.name).write_bytes(served[str(inside)])
        return tmp_path / inside.name

    monkeypatch.setattr("refgraph.onnx.hub._fetch", fetch)
    compiled = refgraph.compile("hf:owner/repo/in/m.onnx")
    assert [compiled.run({"c": np.array(c)})[0].item() for c in (True, False)] == [-1, 2]
