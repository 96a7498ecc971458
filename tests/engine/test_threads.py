"""Threads, processes, signals, and a missing build."""

import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import refgraph
from tests.engine.support import normal
from tests.support import assert_same, parse

TEXT = """g (float[1, 24, n, 31] x, float[40, 24, 3, 3] w) => (y) {
    c = Conv<pads=[1, 1, 1, 1]>(x, w)  a = Tanh(c)  t = Transpose<perm=[0, 1, 3, 2]>(a)
    s = MatMul(a, t)  p = Softmax(s)  o = MatMul(p, a)  m = MatMul(t, o)
    y = MeanVarianceNormalization(m)
}"""


def feeds(size):
    return {"x": normal((1, 24, size, 31), seed=size), "w": normal((40, 24, 3, 3)) / 30}


def answer(threads=2):
    return refgraph.compile(parse(TEXT), "cpu", threads=threads).run(feeds(61))[0]


@pytest.mark.usefixtures("every_path")
def test_the_number_of_threads_changes_no_bit():
    alone = answer(1)
    for threads in [2, 3, 8]:
        assert_same(answer(threads), alone)


def test_one_model_runs_from_several_threads():
    model, sizes = refgraph.compile(parse(TEXT), "cpu"), range(20, 40)
    expected = {size: model.run(feeds(size))[0] for size in sizes}
    with ThreadPoolExecutor(4) as pool:
        jobs = [(size, pool.submit(model.run, feeds(size))) for size in [*sizes] * 4]
    for size, job in jobs:
        assert_same(job.result()[0], expected[size])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_works_after_the_pool_has_started():
    expected, context = answer(), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(not np.array_equal(answer(), expected)))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_long_run_is_interrupted_and_the_model_still_works():
    # Its one kernel would take many minutes, so only an interruption inside it ends this test.
    text = """g (float[1, 1] x, int64[2] s) => (y) {
        a = Expand(x, s)  b = Sin(a)  c = Tan(b)  y = ReduceSum<keepdims=0>(c, axes)
    }""".replace("=> (y)", "=> (y) <int64[1] axes = {1}>")
    limits = refgraph.Limits(tensor_bytes=2**50)
    model = refgraph.compile(parse(text), "cpu", static_inputs=["s"], limits=limits)
    x = np.float32([[1]])
    model.run({"x": x, "s": np.array([2, 2])})
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            model.run({"x": x, "s": np.array([2**20, 2**17])})
    finally:
        signal.signal(signal.SIGALRM, before)
    assert model.run({"x": 0 * x, "s": np.array([2, 2])})[0].tolist() == [0, 0]


def test_an_unknown_path_is_refused(monkeypatch):
    monkeypatch.setenv("REFGRAPH_CPU_PATH", "mmx")
    with pytest.raises(refgraph.InputError, match=r"'mmx'.*portable"):
        answer()


def test_without_the_kernels_the_reference_works_and_cpu_says_how_to_build():
    script = """if True:
        import sys
        sys.modules["refgraph._kernels.executor"] = None
        import refgraph
        from tests.support import apply, one_node
        print(apply("Add", 1.0, 2.0))
        try:
            refgraph.compile(one_node("Add", 1.0, 2.0)[0], "cpu")
        except refgraph.InputError as error:
            print(error)
    """
    root = Path(__file__).parents[2]
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split("\n")
    assert lines[0] == "3.0"
    assert "C compiler" in lines[1] and "pip install" in lines[1]
