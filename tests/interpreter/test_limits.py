"""Small programs that ask for a great deal get a quick answer."""

from dataclasses import replace

import numpy as np
import pytest

import refgraph
from refgraph import LimitError, Limits
from refgraph.check import check
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import reporting_steps
from refgraph.interpreter.policies import Canonical
from refgraph.ir.values import Tensor, _Prefix
from refgraph.passes import inline_calls, optimize
from refgraph.semantics.verify import verify
from tests import support

VAST = 10**9
ENGINES = ["reference", "cpu"]
ENDLESS = """g (float[n] x) => (y) <bool c = {1}> { y = Loop("", c, x) <body =
    b (int64 i, bool go, float[n] v) => (bool on, float[n] w) { on = Identity(go) w = Neg(v) }> }"""


def empty(*shape):
    return np.zeros(shape, np.float32)


def strings(*texts):
    return np.array(texts, object)


def run(op, *inputs, limits=None, engine="reference", **options):
    model, feeds = support.one_node(op, *inputs, **options)
    return refgraph.compile(model, engine, limits=limits).run(feeds)


def doubling_calls(depth):
    functions = "".join(
        f"<local> f{i + 1} (v) => (w) {{ u = local.f{i}(v)  w = local.f{i}(u) }}"
        for i in range(depth)
    )
    return support.program(
        f"g (float[1] x) => (y) {{ y = local.f{depth}(x) }}"
        f"<local> f0 (v) => (w) {{ w = Neg(v) }} {functions}"
    )


def steps_until_refused(action, match):
    taken = [0]
    with reporting_steps(taken.append), pytest.raises(LimitError, match=match):
        action()
    return max(taken)


@pytest.mark.parametrize("engine", ENGINES)
def test_calls_that_must_pass_the_limit_are_refused_before_the_first(engine):
    model = refgraph.compile(doubling_calls(40), engine)
    assert steps_until_refused(lambda: model.run({"x": empty(1)}), "--max-steps") == 0


def test_calls_that_just_fit_are_made():
    program, feeds = doubling_calls(3), {"x": empty(1)}
    refgraph.compile(program, limits=Limits(steps=15)).run(feeds)
    with pytest.raises(LimitError, match="at least 15 "):
        refgraph.compile(program, limits=Limits(steps=14)).run(feeds)


def test_doubling_calls_are_optimised_but_neither_inlined_nor_checked():
    program = doubling_calls(40)
    assert len(optimize(program).program.functions) == 41
    with pytest.raises(LimitError, match="inlining"):
        inline_calls(program)
    report = check(program, against=program)
    assert report.verdict != "conforms" and "--max-steps" in str(report)


@pytest.mark.parametrize("size, most", [(1, 200), (100_000, 10)])
def test_the_limit_on_work_ends_a_loop_sooner_the_more_it_computes(size, most):
    model = refgraph.compile(support.program(ENDLESS), limits=Limits(work=10**6))
    assert 1 < steps_until_refused(lambda: model.run({"x": empty(size)}), "given up") < most


def test_the_limit_on_work_ends_calls_that_are_within_the_steps():
    model = refgraph.compile(doubling_calls(20), limits=Limits(work=10**6))
    assert steps_until_refused(lambda: model.run({"x": empty(1)}), "given up") < 1000


@pytest.mark.parametrize(
    "node",
    ['y = Loop("", t, a) <body = b (i, c, v) => (c, v) {}>', "y = Expand(a, many)"],
    ids=["a body of no nodes", "many strings"],
)
def test_what_takes_time_and_few_bytes_is_work(node):
    constants = 'bool t = {1}, string a = {""}, int64[1] many = {1000000}'
    program = support.program(f"g () => (y) <{constants}> {{ {node} }}")
    model = refgraph.compile(program, limits=Limits(work=10**6))
    assert steps_until_refused(lambda: model.run({}), "given up") < 300


def test_one_pass_over_a_program_of_layers_is_no_work():
    interpreter = Interpreter(Canonical(), Limits(work=0))
    interpreter.run(verify(doubling_calls(6)).block, [Tensor.of(empty(1))])
    assert interpreter.entered == 127


def test_a_run_that_nobody_asked_for_keeps_the_limits_that_somebody_chose():
    chosen = Limits(tensor_bytes=2**40, steps=10**12)
    assert chosen.unasked() == chosen
    assert Limits().unasked() == replace(Limits(), tensor_bytes=2**30, work=300_000_000)


@pytest.mark.parametrize("engine", ENGINES)
def test_progress_is_reported(engine):
    model = refgraph.compile(support.program(ENDLESS), engine, limits=Limits(steps=20))
    assert steps_until_refused(lambda: model.run({"x": empty(1)}), "--max-steps") == 21


def test_a_vast_empty_constant_is_typed_without_being_split():
    program = support.program(f"""g () => (y) <int64[2] s = {{{VAST}, 0}}> {{
        e = ConstantOfShape(s)  q = SplitToSequence(e)  y = SequenceLength(q) }}""")
    held = replace(program.main, nodes=program.main.nodes[1:], constants={"e": empty(VAST, 0)})
    for one in (program, replace(program, main=held)):
        assert verify(one).types["q"].items is None
        with pytest.raises(LimitError, match="--max-steps"):
            refgraph.compile(one).run({})


def test_more_parts_than_the_verifier_lists_are_made_all_the_same():
    x = np.arange(5000)
    for split in ([], [np.ones(5000, np.int64)]):
        (parts,) = run("SplitToSequence", x, *split)
        support.assert_same(np.concatenate(parts), x)
        assert len(parts) == 5000


@pytest.mark.parametrize(
    "op, inputs, options",
    [
        ("RNN", [empty(10**8, 1, 0), empty(1, 1, 0), empty(1, 1, 1)], {}),
        ("GRU", [empty(1, 10**8, 0), empty(1, 3, 0), empty(1, 3, 1)], {"layout": 1}),
        ("LSTM", [empty(10**8, 1, 0), empty(1, 4, 0), empty(1, 4, 1)], {}),
        (
            "TfIdfVectorizer",
            [np.zeros((10**8, 0), np.int64)],
            {"pool_int64s": [1], "ngram_counts": [0], "ngram_indexes": [0], "mode": "TF"}
            | {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0},
        ),
    ],
)
def test_an_operator_s_own_iterations_are_steps(op, inputs, options):
    assert steps_until_refused(lambda: run(op, *inputs, **options), "--max-steps") == 0


def test_the_rows_of_an_old_scan_are_steps_even_if_the_body_never_runs():
    text = """g (float[a, 0] x) => (y) {
        y = Scan("", x) <num_scan_inputs = 1, body = b (e) => (u) { u = Neg(e) }> }"""
    with pytest.raises(LimitError, match="--max-steps"):
        support.run(text, opset=8, x=empty(VAST, 0))


@pytest.mark.parametrize(
    "op, inputs, options, shape",
    [
        ("LSTM", [empty(VAST, 0, 1), empty(1, 4, 1), empty(1, 4, 1)], {}, (VAST, 1, 0, 1)),
        ("LRN", [empty(0, VAST, 1)], {"size": VAST}, (0, VAST, 1)),
        ("MaxPool", [empty(0, 1, VAST)], {"kernel_shape": [VAST]}, (0, 1, 1)),
        ("Pad", [empty(0, 2), [0, 0, 0, VAST]], {"mode": "wrap"}, (0, VAST + 2)),
        ("Tile", [empty(0, 2), [VAST, VAST // 1000]], {}, (0, VAST // 500)),
        ("NonMaxSuppression", [empty(VAST, 0, 4), empty(VAST, 1000, 0), 1], {}, (0, 3)),
    ],
)
def test_an_empty_result_takes_no_walk_along_a_vast_axis(op, inputs, options, shape):
    assert run(op, *inputs, **options)[0].shape == shape


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "op, inputs, size",
    [
        ("StringConcat", [strings("a" * 100), strings("b", "ß")], 16 + 200 + 3),
        ("Tile", [strings("a" * 100), [3]], 324),
        ("Expand", [strings("a" * 100), [3]], 324),
        ("Gather", [strings("a" * 100, ""), [0, 0, 1]], 224),
        ("Concat", [strings("ß" * 100), strings("a")], 217),
        ("StringSplit", [strings("a b c", "", "d")], 76),
    ],
)
def test_text_counts_as_bytes(op, inputs, size, engine):
    options = {"Concat": {"axis": 0}, "StringSplit": {"outputs": 2}}.get(op, {})
    run(op, *inputs, limits=Limits(size), engine=engine, **options)
    with pytest.raises(LimitError, match="--max-tensor-bytes"):
        run(op, *inputs, limits=Limits(size - 1), engine=engine, **options)


def test_text_is_refused_before_it_takes_the_memory():
    many = np.full(100_000, "", object)
    with pytest.raises(LimitError, match="at least 100,000,800,000 bytes"):
        run("StringConcat", strings("a" * 10**6), many)
    many[0] = "," * 99_999
    with pytest.raises(LimitError, match="at least 80,000,000,000 bytes"):
        run("StringSplit", many, delimiter=",", outputs=2)


def test_the_text_that_a_loop_stacks_counts():
    program = support.program("""g (string s) => (y) <int64 n = {10}> {
        y = Loop(n, "") <body = b (i, c) => (c, t) { t = Identity(s) }> }""")
    with pytest.raises(LimitError, match="--max-tensor-bytes"):
        refgraph.compile(program, limits=Limits(500)).run({"s": np.array("a" * 100, object)})


def test_a_check_reads_each_item_of_a_growing_sequence_a_few_times(monkeypatch):
    program = support.program("""g (float[4] x) => (y) <int64 n = {300}> {
        e = SequenceEmpty()
        q = Loop(n, "", e) <body = b (i, c, v) => (c, w) { w = SequenceInsert(v, x) }>
        y = ConcatFromSequence<axis = 0>(q) }""")
    lengths, items = [], _Prefix.__iter__
    monkeypatch.setattr(_Prefix, "__iter__", lambda self: lengths.append(len(self)) or items(self))
    assert check(program, {"x": np.float32([1, 2, 3, 4])}, against=program).verdict == "conforms"
    assert 300 <= sum(lengths) < 30 * 300


def test_sequences_that_grow_from_one_stay_apart():
    text = """g (float a, float b, float c) => (p, q, r, s, last) <int64 end = {-1}> {
        e = SequenceEmpty()  p = SequenceInsert(e, a)  q = SequenceInsert(p, b)
        r = SequenceInsert(p, c)  s = SequenceErase(q)  last = SequenceAt(p, end) }"""
    assert support.run(text, a=1, b=2, c=3) == [[1], [1, 2], [1, 3], [1], 1]


def enormous(node, left, right, dtype="float"):
    return support.program(f"""g () => (y)
        <{dtype} one = {{1}}, int64[{len(left)}] m = {{{str(left)[1:-1]}}},
         int64[{len(right)}] n = {{{str(right)[1:-1]}}}> {{
        a = Expand(one, m)
        b = Expand(one, n)
        y = {node}(a, b) }}""")


@pytest.mark.parametrize(
    ("node", "left", "right", "dtype"),
    [
        ("MatMul", [2500, 2500], [2500, 2500], "float"),
        ("MatMul", [1200, 1200], [1200, 1200], "int64"),
        ("Gemm", [2500, 2500], [2500, 2500], "float"),
        ('Einsum<equation="ij,jk">', [2500, 2500], [2500, 2500], "float"),
        ("Conv", [1, 1, 400, 400], [1, 1, 100, 100], "float"),
        ("ConvTranspose", [1, 1, 300, 300], [1, 1, 100, 100], "float"),
    ],
)
def test_a_tiny_model_with_an_enormous_product_is_given_up(node, left, right, dtype):
    model = refgraph.compile(enormous(node, left, right, dtype), limits=Limits().unasked())
    with pytest.raises(refgraph.LimitError, match="too much work"):
        model.run({})


def test_arithmetic_in_proportion_to_the_weights_is_no_work():
    x = np.ones((128, 384), np.float32)
    fed = support.program("g (float[128, 384] x, float[384, 384] w) => (y) { y = MatMul(x, w) }")
    weights = {"w": np.ones((384, 384), np.float32)}
    held = replace(fed, main=replace(fed.main, inputs=fed.main.inputs[:1], constants=weights))
    assert refgraph.compile(held, limits=Limits(work=0)).run({"x": x})[0][0, 0] == 384
    with pytest.raises(refgraph.LimitError, match="too much work"):
        refgraph.compile(fed, limits=Limits(work=0)).run({"x": x, **weights})


def test_shared_calls_are_walked_once():
    assert len(list(verify(doubling_calls(40)).walk())) == 42
