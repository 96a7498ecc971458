"""The four forms of a check, from Python and from the command line."""

import json
import re

import numpy as np
import onnx
import pytest

import refgraph
from refgraph import GraphError, InputError
from refgraph.check import assert_conforms, check
from refgraph.cli import main
from tests import support
from tests.check import backends
from tests.check.common import LINE, X, line_of_nodes, named

Y = np.tanh(np.sin(-X)) + X


def test_a_backend_gets_the_user_s_own_model_and_a_copy_of_the_feeds():
    model, feeds, seen = line_of_nodes(), {"x": X.copy()}, []
    model.graph.node[0].input.append("")  # which our own export would drop

    def backend(given, fed):
        seen.append(given.SerializeToString())
        fed["x"][:] = 0
        return [Y]

    assert check(model, feeds, backend=backend, quick=True).failure == "changed_feeds"
    assert seen[0] == model.SerializeToString()
    support.assert_same(feeds["x"], X)


def test_external_data_reaches_the_backend(tmp_path):
    model = support.parse("g (float[4,6] x) => (float[4,6] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_conforms(tmp_path / "m.onnx", backend=support.onnxruntime_run)


@pytest.mark.parametrize("backend", ["onnxruntime", "refgraph-cpu"])
def test_a_buffer_written_in_a_function_is_checked(backend):
    def decode(store):
        return support.program(f"""g (float[4] x) => (float[4] y) {{
            c0 = refgraph.ChainStart()  c1, cache = refgraph.BufferCreate(c0, x)
            c2 = local.step(c1, cache, x)  c3, y = refgraph.BufferLoad(c2, cache) }}
            <local> step (c, b, v) => (d) {{
                t = {store}(v)  d = refgraph.BufferStore(c, b, t) }}""")

    report = assert_conforms(decode("Tanh"), backend=backend)
    assert report.nodes_judged == report.nodes_total > 0
    assert check(decode("Tanh"), against=decode("Sin")).verdict == "violation"


@pytest.mark.filterwarnings("ignore:onnx.version")
def test_an_onnx_backend_module_is_a_backend():
    import onnxruntime.backend

    model = support.parse(f'<ir_version: 8, opset_import: ["" : 17]> {LINE}')
    assert_conforms(model, backend=onnxruntime.backend)
    assert (
        check(line_of_nodes(), backend=onnxruntime.backend).verdict == "unsupported"
    )  # by its opsets


def test_onnxruntime_s_float8_and_sparse_results_are_plain_tensors():
    model = support.parse("g (float[2] x) => (float8e4m3fn[2] y) { y = Cast<to = 17>(x) }")
    assert_conforms(model, backend="onnxruntime")
    model = support.parse("g () => (float[2, 2] y) { y = Constant() }")
    values, places = map(onnx.numpy_helper.from_array, (np.float32([3]), np.int64([2])))
    sparse = onnx.helper.make_sparse_tensor(values, places, [2, 2])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    assert_conforms(model, backend="onnxruntime")


def test_onnxruntime_s_level_and_provider_can_be_chosen():
    text = """g (int64[2] x, int64[2] z) => (int64[2] y) <int64 one = {1}> {
        r = Div(one, x)  y = Mul(r, z) }"""
    feeds = {"x": np.array([2, 5]), "z": np.array([10, 20])}
    how = {"backend": "onnxruntime", "quick": True}
    report = assert_conforms(support.parse(text), feeds, **how, options={"level": "disable"})
    assert report.version.startswith("1.")
    assert_conforms(line_of_nodes(), **how, options={"provider": "CPUExecutionProvider"})


def test_outputs_are_never_judged_on_made_up_inputs():
    with pytest.raises(InputError, match=r"inputs that gave them; give \['x'\]"):
        check(line_of_nodes(), outputs=[Y])
    text = "g (float[1] x) => (float[1] y) <float[1] x = {2}> { y = Neg(x) }"
    assert_conforms(support.parse(text), outputs=[np.float32([-2])])


def test_assert_conforms_fails_with_the_report():
    with pytest.raises(AssertionError, match=r"violation[\s\S]*Tanh 'third'[\s\S]*allowed"):
        assert_conforms(line_of_nodes(), backend=backends.wrong_tanh)
    with pytest.raises(AssertionError, match="unsupported"):
        assert_conforms(line_of_nodes(), backend=backends.declines)


def test_a_quick_check_runs_the_backend_once_unless_it_is_wrong():
    calls = []
    report = check(line_of_nodes(), {"x": X}, backend=lambda *_: calls.append(1) or [Y], quick=True)
    assert (report.verdict, report.nodes_total, calls) == ("conforms", None, [1])
    assert check(line_of_nodes(), backend=backends.wrong_tanh, quick=True).node.name == "third"


def test_progress_is_told():
    said = []
    check(line_of_nodes(), backend=backends.honest, progress=said.append)
    assert "judging node 4 of 4" in said


def test_an_optimiser_s_wrong_node_is_named():
    assert_conforms(line_of_nodes(), optimizer=lambda model: model)
    assert check(line_of_nodes(), optimizer=backends.softsign_for_tanh).node.name == "third"


SUM = "g (float[n] a, float[n] b, float[n] c) => (float[n] y) <float[1] c = {1}>"
BODY = "{ t = Add(a, b)  y = Add(t, c) }"


@pytest.mark.parametrize(
    ("text", "verdict", "reason"),
    [
        (SUM + "{ t = Add(c, b)  y = Add(t, a) }", "conforms", ""),
        (SUM.replace("float[n] a", "float[?] a") + BODY, "conforms", ""),
        (SUM + "{ y = Add(a, b) }", "violation", "outside the allowed range"),
        (SUM + "{ y = Add(a, t) }", "violation", "not valid: .*'t' is not defined"),
        (SUM + "{ y = Frob(a) }", "violation", "not valid: .*unknown operator"),
        (SUM + "{ y = local.Fused(a, b, c) }", "unsupported", "cannot be run"),
        (SUM + "{ i = Constant<value_ints=[7]>()  y = Gather(a, i) }", "violation", "fails"),
        (SUM.replace(" y)", " t)") + BODY, "violation", "outputs .* became"),
        (SUM.replace(", float[n] c", "") + BODY, "violation", "'c' is gone"),
        (SUM.replace("<float[1] c = {1}>", "") + BODY, "violation", "lost its default"),
        (SUM.replace("float[n] b", "float[1] b") + BODY, "violation", "'b' was float32.n."),
        (SUM.replace("(float[n] a", "(bool z, float[n] a") + BODY, "violation", "'z' is new"),
        (SUM.replace("a, float[n] b", "b, float[n] a") + BODY, "violation", "inputs .* became"),
    ],
)
def test_an_optimiser_must_keep_validity_and_the_interface(text, verdict, reason):
    model = support.parse(SUM + BODY)
    report = check(model, dims={"n": 1}, optimizer=lambda _: support.parse(text))
    assert report.verdict == verdict and re.search(reason, report.reason), report


def test_an_optimiser_has_to_return_a_model():
    assert (
        "returned NoneType, not a model" in check(line_of_nodes(), optimizer=lambda _: None).reason
    )


def test_random_models_are_compared_by_where_their_draws_fall():
    def drawing(mean):
        return support.parse(
            f"g (float[3] x) => (float[3] y) {{ y = RandomNormalLike<mean={mean}>(x) }}"
        )

    assert check(drawing("0.0"), against=drawing("0.0")).verdict == "inconclusive"
    assert check(drawing("0.0"), against=drawing("20.0")).verdict == "violation"


def test_another_model_is_compared_through_the_names_it_shares():
    assert_conforms(line_of_nodes(), against=line_of_nodes())
    assert (
        check(line_of_nodes(), against=backends.softsign_for_tanh(line_of_nodes())).node.name
        == "third"
    )
    with pytest.raises(GraphError, match="unknown operator"):
        check(line_of_nodes(), against=support.parse(LINE.replace("Sin", "Frob")))


def test_outputs_are_given_in_order_or_by_name():
    assert_conforms(line_of_nodes(), {"x": X}, outputs=[Y])
    assert_conforms(line_of_nodes(), {"x": X}, outputs={"y": Y})
    assert check(line_of_nodes(), {"x": X}, outputs=[Y + 1]).node is None
    inner = {"a": -X, "b": np.cos(-X), "y": Y + 1}
    assert check(line_of_nodes(), {"x": X}, outputs=inner).node.name == "second"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "exactly one"),
        ({"feeds": {"x": X}, "outputs": [Y], "against": "m.onnx"}, "exactly one"),
        ({"feeds": {"x": X}, "outputs": {"z": Y}}, "'y' is missing"),
        ({"feeds": {"x": X}, "outputs": [Y, Y]}, "as a list in the order"),
        ({"feeds": {"x": X}, "outputs": Y}, "as a list in the order"),
        ({"feeds": {"x": X}, "outputs": [Y], "options": {"a": "b"}}, "options are for"),
        (
            {"outputs": [Y], "feeds": {"x": X}, "dims": {"n": 1}},
            "cannot go with feeds",
        ),
        ({"backend": backends.honest, "feeds": {"x": X.astype(float)}}, "wrong dtype"),
    ],
)
def test_bad_arguments_are_refused(how, message):
    with pytest.raises(InputError, match=message):
        check(line_of_nodes(), **how)


class TestCommand:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        onnx.save(line_of_nodes(), "m.onnx")
        refgraph.save(backends.softsign_for_tanh(line_of_nodes()), "other.onnxtxt")
        np.savez("x.npz", x=X)
        np.savez("right.npz", y=Y)
        np.savez("half.npz", y=Y.astype(np.float16).astype(np.float32))
        np.savez("nan.npz", y=Y * np.nan)

    @pytest.mark.parametrize(
        ("arguments", "code", "verdict"),
        [
            (["--backend", "onnxruntime", "--option", "level=basic"], 0, "conforms"),
            (["--backend", named("raises")], 1, "crash"),
            (["--backend", named("declines")], 3, "unsupported"),
            (["--optimizer", named("softsign_for_tanh")], 1, "violation"),
            (["--outputs", "right.npz", "--profile", "strict"], 0, "conforms"),
            (["--outputs", "half.npz"], 1, "violation"),
            (["--outputs", "half.npz", "--precision", "float16"], 0, "conforms"),
            (["--outputs", "nan.npz"], 1, "violation"),
            (["--against", "m.onnx"], 0, "conforms"),
            (["--against", "other.onnxtxt"], 1, "violation"),
        ],
    )
    def test_exit_code_and_json(self, arguments, code, verdict, capsys, tmp_path):
        assert (
            main(["check", "m.onnx", "--inputs", "x.npz", "--json", "r.json", *arguments]) == code
        )
        assert capsys.readouterr().out.startswith(verdict)
        text = (tmp_path / "r.json").read_text()
        assert json.loads(text, parse_constant=pytest.fail)["verdict"] == verdict

    def test_the_report_has_what_a_reader_needs(self, capsys, tmp_path):
        main(
            ["check", "m.onnx", "--backend", named("wrong_tanh"), "--out", "o", "--json", "r.json"]
        )
        labels = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
        expected = (
            "violation node value got expected allowed error rule input outputs reproducer it"
        )
        assert " ".join(labels) == expected
        report = json.loads((tmp_path / "r.json").read_text())
        assert (report["node"]["name"], report["node"]["op_type"]) == ("third", "Tanh")
        assert (tmp_path / report["reproducer"] / "repro.py").is_file()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ([], "exactly one"),
            (["--backend", "nothing"], "no backend 'nothing'"),
            (["--outputs", "x.npz", "--inputs", "x.npz"], "'y' is missing"),
            (["--outputs", "absent.npz", "--inputs", "x.npz"], "cannot read absent.npz"),
            (["--against", "absent.onnx"], "cannot read absent.onnx"),
            (["--against", "m.onnx", "--dim", "n=2"], "no dim 'n'"),
            (["--against", "m.onnx", "--json", "no/r.json"], "no folder no"),
        ],
    )
    def test_bad_input_gives_one_line(self, arguments, message, capsys):
        assert main(["check", "m.onnx", *arguments]) == 2
        out, err = capsys.readouterr()
        assert not out and message in err and err.count("\n") == 1
