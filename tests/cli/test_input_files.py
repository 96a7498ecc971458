"""Every form of an input file gives what a clean one does, or a message that names the cause."""

import json
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

from refgraph.cli import main
from refgraph.data.conversion import losslessly
from refgraph.errors import InputError
from tests import support

X, I = np.float32([[1, 2], [3, 4.5]]), np.array([1, 0])  # noqa: E741
RESULT = "y = float32[2, 2] [[3.0, 4.5], [1.0, 2.0]]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model("g (float[n, 2] x, int64[n] i) => (y) { y = Gather(x, i) }")
    return tmp_path


def model(text):
    onnx.save(support.parse(text), "m.onnx")


def run(capsys, *inputs):
    code = main(["run", "m.onnx", *(f"--inputs={name}" for name in inputs)])
    return code, *capsys.readouterr()


def data_set(folder, **files):
    folder.mkdir(parents=True)
    for stem, (x, name) in files.items():
        (folder / f"{stem}.pb").write_bytes(numpy_helper.from_array(x, name).SerializeToString())


def test_each_format_gives_the_same_result(folder, capsys):
    np.savez_compressed("größe 1.npz", x=np.asfortranarray(X), i=I.astype(">i8"))
    (folder / "größe 1.npz").rename("größe 1.NPZ")
    (folder / "arrays").mkdir()
    np.save("arrays/x.npy", X), np.save("arrays/i.npy", I)
    safetensors.numpy.save_file({"x": X, "i": I}, "in.safetensors")
    text = json.dumps({"x": X.tolist(), "i": [1.0, 0]}, indent=1).replace("\n", "\r\n")
    for encoding in ["utf-8-sig", "utf-16"]:
        (folder / f"{encoding}.json").write_bytes(text.encode(encoding))
    data_set(folder / "case/test_data_set_0", input_0=(X, ""), input_1=(I, ""), output_0=(X, ""))
    data_set(folder / "named", input_0=(I, "i"), input_1=(X, "x"))
    forms = ["größe 1.NPZ", "arrays", "in.safetensors", "utf-8-sig.json", "utf-16.json", "named"]
    for form in [*forms, "case", "case/test_data_set_0"]:
        assert run(capsys, form) == (0, RESULT, ""), form
    assert run(capsys, "arrays/x.npy", "arrays/i.npy") == (0, RESULT, "")


def test_a_lone_input_needs_no_name(folder, capsys):
    model("g (float[2] x, float k = {2}) => (y) { y = Mul(x, k) }")
    np.save("anything.npy", X[0])
    (folder / "list.json").write_text("[1, 2]")
    for form in ["anything.npy", "list.json"]:
        assert run(capsys, form) == (0, "y = float32[2] [2.0, 4.0]\n", "")


def test_json_takes_the_declared_types(folder, capsys):
    model("""g (float16[?] h, uint64 u, bool[2] b, string s, seq(float[?]) q, optional(float) o,
        float[?, 3] e) => (h, u, b, s, q, o, e) {}""")
    given = {"h": [0.1, "NaN", "-inf", 65504], "u": 2**64 - 1, "b": [True, 0], "s": "nan"}
    (folder / "in.json").write_text(json.dumps(given | {"q": [[1], []], "o": None, "e": []}))
    assert main(["run", "m.onnx", "--inputs", "in.json", "--out", "out.npz"]) == 0
    out = np.load("out.npz")
    support.assert_same(out["h"], np.float16([0.1, np.nan, -np.inf, 65504]))
    assert (out["u"], out["b"].tolist(), out["s"]) == (2**64 - 1, [True, False], "nan")
    assert (out["q.1"].shape, out["e"].shape, "o" in out) == ((0,), (0, 3), False)


def test_a_lossless_dtype_is_converted_with_a_note(capsys):
    np.savez("in.npz", x=X.astype(np.float64), i=I.astype(np.uint8))
    code, out, err = run(capsys, "in.npz")
    assert (code, out) == (0, RESULT)
    assert "'x' from float64 to float32" in err and "'i' from uint8 to int64" in err


@pytest.mark.parametrize(
    ("x", "dtype", "fits"),
    [
        (np.float64([0.5, np.nan, -np.inf, -0.0]), ml_dtypes.bfloat16, True),
        (np.int64([2**62, -(2**63)]), np.float32, True),
        (np.int64([0, 1]), np.bool_, True),
        (np.float32([-8, 7]), ml_dtypes.int4, True),
        (np.complex128([1 + 0.5j, np.nan]), np.complex64, True),
        (np.complex64([2]), np.int8, True),
        (np.int8([2]), np.complex64, True),
        (np.complex128([1 + 0.1j]), np.complex64, False),
        (np.complex64(1j), np.float32, False),
        (np.float64(0.1), np.float32, False),
        (np.float64([1e300]), np.float32, False),
        (np.int64([2**53 + 1]), np.float64, False),
        (np.int64([2**63 - 1]), np.float64, False),
        (np.int64([-1]), np.uint64, False),
        (np.uint64([2**63]), np.int64, False),
        (np.float32([np.nan]), np.int32, False),
        (np.float32([np.inf]), ml_dtypes.float8_e4m3fn, False),
        (np.int64([2]), np.bool_, False),
    ],
)
def test_what_is_lossless(x, dtype, fits):
    if fits:
        assert losslessly("x", np.asarray(x), np.dtype(dtype), print).dtype == dtype
    else:
        with pytest.raises(InputError, match="cannot hold its element"):
            losslessly("x", np.asarray(x), np.dtype(dtype), print)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.json", '{"x": [[1, 2], [3]], "i": [0, 1]}', "different lengths"),
        ("a.json", '{"x": [[1, 2]], "i": [0.5]}', "int64, which cannot hold 0.5"),
        ("a.json", '{"x": [[1, 1e39]], "i": [0]}', "float32, which cannot hold 1e+39"),
        ("a.json", '{"x": [[1, 1e400]], "i": [0]}', "can hold the number 1e400"),
        ("a.json", '{"x": [[1, 2]], "i": [9007199254740993.0]}', "int64, which cannot hold"),
        ("a.json", '{"x": [[1, "2"]], "i": [0]}', "cannot hold '2'"),
        ("a.json", '{"x": [[1, null]], "i": [0]}', "cannot hold None"),
        ("a.json", '{"i": [0], "i": [1]}', "'i' 2 times"),
        ("a.json", '{"x": [[1, 2]], "j": [0]}', "no input 'j'"),
        ("a.json", '{"x": [[1, 2]', "not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", '{"x": ' + "[" * 99 + "]" * 99 + "}", "nest too deep"),
        ("a.json", "[1, 2]", "an object with the keys"),
        ("x.npy", "1 2 3 4 5 6 7", "cannot read x.npy"),
        ("z.npy", "1", "none of the inputs"),
        ("input_0.pb", "not a tensor", "does not hold float32[n, 2]"),
        ("a.safetensors", "junk", "not a whole safetensors file"),
        ("a.csv", "1,2", "is a table, such as CSV"),
        ("a.bin", "1,2", "not in a format that refgraph reads"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_its_cause(folder, capsys, name, contents, cause):
    (folder / name).write_text(contents)
    code, out, err = run(capsys, name)
    assert (code, out, err.count("\n")) == (2, "", 1) and cause in err


def test_a_folder_has_to_say_which_data_is_meant(folder, capsys):
    assert "has no input_0.pb" in run(capsys, ".")[2]
    for number in range(2):
        data_set(folder / f"test_data_set_{number}", input_0=(X, ""), input_1=(I, ""))
    assert "2 sets of data" in run(capsys, ".")[2]
    assert "earlier file" in run(capsys, "test_data_set_0", "test_data_set_1")[2]


def test_results_are_read_from_the_same_formats_and_never_converted(folder):
    inputs = {"input_0": (X, "x"), "input_1": (I, "i")}
    for name, y, code in [("right", X[I], 0), ("wrong", X, 1), ("wide", np.float64(X[I]), 1)]:
        data_set(folder / name, **inputs, output_0=(y, ""))
        assert main(["check", "m.onnx", "--inputs", name, "--outputs", name]) == code
    (folder / "y.json").write_text(json.dumps({"y": X[I].tolist()}))
    assert main(["check", "m.onnx", "--inputs", "right", "--outputs", "y.json"]) == 0


def test_made_inputs_fit_a_dim_that_is_named_by_a_formula(capsys):
    model("""g (float[past] a, float["past + 1"] b, float["batch-size"] c) => (y, c) {
        last = Constant<value_floats = [1.0]>()  all = Concat<axis = 0>(a, last)  y = Add(all, b)
    }""")
    assert main(["run", "m.onnx", "--dim", "past=5"]) == 0
    out, err = capsys.readouterr()
    assert "y = float32[6]" in out and "c = float32[2]" in out and "['batch-size']" in err


def test_strings_may_be_stored_as_bytes(capsys):
    model("g (string[2] s) => (s) {}")
    np.savez("good.npz", s=np.array([b"a", "é".encode()]))
    np.savez("bad.npz", s=np.array([b"a", b"\xff"]))
    code, out, err = run(capsys, "good.npz")
    assert code == 0 and "é" in out and "from bytes to string" in err
    assert "not UTF-8" in run(capsys, "bad.npz")[2]


def test_a_sequence_is_empty_by_omission_only_where_nothing_else_can_say_so(folder, capsys):
    model("g (seq(float[?]) q, float x) => (q, x) {}")
    np.savez("in.npz", x=np.float32(1))
    (folder / "in.json").write_text('{"x": 1}')
    assert run(capsys, "in.npz")[0] == 0
    code, _, err = run(capsys, "in.json")
    assert code == 2 and "'q'" in err


def test_numbered_files_for_inputs_that_have_such_names(folder, capsys):
    model("g (float[n, 2] input_1, int64[n] input_2) => (y) { y = Gather(input_1, input_2) }")
    data_set(folder / "counted", input_0=(X, ""), input_1=(I, ""), output_0=(X[I], ""))
    data_set(folder / "named", input_1=(X, ""), input_2=(I, ""))
    for form in (["counted"], ["named"], ["counted/input_1.pb", "counted/input_0.pb"]):
        assert run(capsys, *form) == (0, RESULT, ""), form
    assert main(["check", "m.onnx", "--inputs", "counted", "--outputs", "counted"]) == 0
    model("g (float[n, 2] input_1, int64[n] input_0) => (y) { y = Gather(input_1, input_0) }")
    assert "by its name, or for 'input_1', by its number" in run(capsys, "counted")[2]


def test_capitals_in_file_names(folder, capsys):
    data_set(folder / "a/TEST_DATA_SET_0", INPUT_0=(X, ""), I=(I, ""), OUTPUT_0=(X, ""))
    for file in list(folder.glob("a/*/*.pb")):
        file.rename(file.with_suffix(".PB"))
    assert run(capsys, "a") == (0, RESULT, "")


def test_a_zipped_folder_is_named_as_one(folder, capsys):
    data_set(folder / "set", input_0=(X, ""), input_1=(I, ""))
    (folder / "arrays").mkdir()
    np.save("arrays/x.npy", X)
    for inside in (("set", "."), (".", "set"), (".", "arrays")):
        assert "zipped folder" in run(capsys, shutil.make_archive("a", "zip", *inside))[2]
    np.savez("b.npz", **{"arrays/x": X})
    assert "zipped folder" in run(capsys, "b.npz")[2]


V, KINDS = X[0], onnx.OptionalProto
STORED = {
    "tensor": numpy_helper.from_array(V, "v"),
    "typed tensor": onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [2], V),
    "empty tensor": numpy_helper.from_array(V[:0]),
    "no items": numpy_helper.from_list([], "v"),
    "one item": numpy_helper.from_list([V], "v"),
    "two items": numpy_helper.from_list([V, V], "v"),
    "nothing": numpy_helper.from_optional(None, "v"),
    "some items": numpy_helper.from_optional([V, V], "v", KINDS.SEQUENCE),
    "zero items": numpy_helper.from_optional([], "v", KINDS.SEQUENCE),
}
TENSORS = {"tensor": [1, 2], "typed tensor": [1, 2], "empty tensor": []}
SEQUENCES = {"one item": [[1, 2]], "two items": [[1, 2], [1, 2]]}


@pytest.mark.parametrize(
    ("declared", "readings"),
    [
        ("float[?]", TENSORS),
        ("seq(float[?])", SEQUENCES | {"no items": []}),
        ("optional(float[?])", TENSORS | {"one item": [1, 2], "no items": None, "nothing": None}),
        (
            "optional(seq(float[?]))",
            SEQUENCES | {"nothing": None, "some items": [[1, 2], [1, 2]], "zero items": []},
        ),
    ],
)
def test_a_pb_file_is_never_read_as_another_kind(folder, capsys, declared, readings):
    model(f"g ({declared} v) => (v) {{}}")
    for kind, proto in STORED.items():
        (folder / "input_0.pb").write_bytes(proto.SerializeToString())
        code = main(["run", "m.onnx", "--inputs", "input_0.pb", "--out", "v.json"])
        if kind in readings:
            assert code == 0, kind
            assert json.loads((folder / "v.json").read_text()) == {"v": readings[kind]}, kind
        else:
            assert code == 2 and "does not hold" in capsys.readouterr().err, kind


def test_a_sequence_goes_to_the_input_that_it_names(folder, capsys):
    model("g (seq(float[?]) a, seq(float[?]) b) => (y) { y = SequenceLength(a) }")
    for number, proto in enumerate(map(numpy_helper.from_list, ([V], [V, V]), "ba")):
        (folder / f"input_{number}.pb").write_bytes(proto.SerializeToString())
    assert run(capsys, ".")[1].endswith(" 2\n")
