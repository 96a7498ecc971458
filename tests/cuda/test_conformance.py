"""The conformance suite and generated graphs, with every kernel also compiled for real GPUs."""

from contextlib import closing, suppress
from functools import partial

import pytest

import refgraph
from refgraph.engine.cuda import kernels, libraries
from refgraph.fuzz import FEATURES, Options, case
from refgraph.fuzz.conformance import render, suite
from refgraph.fuzz.conformance.runner import Sample
from refgraph.oracle import judge
from tests.cuda.grid import Grid
from tests.cuda.on_a_gpu import SHARES
from tests.cuda.support import (
    ON_A_GPU,
    assert_accepted,
    assert_compiles,
    check,
    graph,
    needs_nvrtc,
    node,
    normal,
    rehearse,
    results,
    standing_in,
)

LONG = pytest.mark.cuda_long


def sit(backend, sample, only=(), share=slice(None)):
    with closing(suite.SuiteRun(suite.Setup(backend, sample=sample))) as suite_run:
        groups = suite.groups(sample, only)[share]
        return [result for group in groups for result in suite_run.run(group)]


def assert_passed(found):
    assert not [render.failure(one) for one in found if one.status == "failed"]
    assert sum(one.status == "conforms" for one in found) > 0.9 * len(found)


@pytest.mark.skipif(not ON_A_GPU, reason="it needs a GPU; see `make gpu`")
@pytest.mark.parametrize("share", range(SHARES))
def test_the_suite_on_a_gpu(share):
    assert_passed(sit("refgraph-cuda", Sample(), share=slice(share, None, SHARES)))


@pytest.mark.skipif(ON_A_GPU, reason="the GPU sits the whole suite")
@pytest.mark.parametrize(
    "whole", [pytest.param(False, marks=pytest.mark.long), pytest.param(True, marks=LONG)]
)
def test_the_suite_on_the_host(whole):
    """The part has each version of each operator once, and a few cases of each law."""
    part = Sample(scale=0.05), [name for name in suite.PROPERTIES if name != "vectors"]
    models, cases = {}, [Sample()] if whole else part

    def backend(model, feeds):
        key = model.SerializeToString()
        if key not in models:
            models[key] = refgraph.compile(model, "cuda")
        if not machine.rehearsing:
            return models[key].run(feeds)
        with suppress(refgraph.RefgraphError):
            models[key].run(feeds)
        models[key]._fast.target._workspaces.clear()
        raise NotImplementedError

    with standing_in(Grid()) as machine:
        rehearse(machine, [lambda: sit(backend, *cases)])
        assert_passed(sit(backend, *cases))
    (assert_compiles if whole else assert_accepted)(machine.grid)


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 1000), marks=LONG)])
def test_generated_graphs(device, seeds):
    cases = [case(seed, Options(features=FEATURES - {"random"})) for seed in seeds]
    runs = [partial(results, refgraph.compile(program, "cuda"), feeds) for program, feeds in cases]
    rehearse(device, runs)
    verdicts = [judge(*one, run()).verdict for one, run in zip(cases, runs, strict=True)]
    assert "violation" not in verdicts and verdicts.count("conforms") > 0.9 * len(verdicts)


SOFTMAX = node("Softmax", normal((2, 600)))
SHIFTED = graph("s = Slice(x, at, end) y = Neg(s)", constant=["at", "end"], x=(9,), at=[1], end=[9])
BREAKS = {
    "a wrong constant": (node("Gelu", normal(8)), "0.7071067811865476", "0.7071", "violation"),
    "a missing barrier": (SOFTMAX, "__syncthreads();", "", "violation|not equal"),
    "half a reduction": (
        SOFTMAX,
        "distance; distance /= 2",
        "distance; distance /= 4",
        "violation",
    ),
    "an early return": (
        SOFTMAX,
        "const Index row =",
        "if (threadIdx.x) return; Index row =",
        "barrier",
    ),
    "no bound": (node("Neg", normal(3)), "if (j < valid) first", "first", "out of bounds"),
    "a misaligned pack": (SHIFTED, "(Wide)first % (sizeof(T) * COUNT) == 0", "true", "aligned"),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_kernel_that_is_broken_on_purpose_fails(name, monkeypatch):
    broken, right, wrong, complaint = BREAKS[name]
    program = kernels.program
    monkeypatch.setattr(kernels, "program", lambda some: program(some).replace(right, wrong))
    with standing_in(Grid()) as machine, pytest.raises(AssertionError, match=complaint):
        check(machine, [broken])


def test_a_kernel_that_only_the_host_accepts_fails():
    with standing_in(Grid()) as machine:
        check(machine, [SOFTMAX])
    machine.grid.prelude = machine.grid.prelude.replace("cvt.f32.f16 %0", "cvt.f32.f16 %9")
    machine.grid.prelude += "__global__ void f(Half* x, float* y) { *y = widened(*x); }"
    with pytest.raises(RuntimeError, match="NVRTC refused"):
        assert_compiles(machine.grid)


def test_a_kernel_that_nvrtc_cannot_read_fails_the_quick_check():
    with standing_in(Grid()) as machine:
        check(machine, [node("Neg", normal(3)), node("Abs", normal(3))])
    last = list(machine.grid.sources)[-1]
    machine.grid.sources[last] = machine.grid.sources[last].replace("bool", "[](auto) {}(0); bool")
    with pytest.raises(RuntimeError, match="NVRTC refused"):
        assert_accepted(machine.grid)


def test_a_gpu_that_nvrtc_does_not_know():
    needs_nvrtc()
    assert b".target sm_" in libraries.compiled("__global__ void f() {}", 999)
    with pytest.raises(refgraph.DeviceError, match="sm_10"):
        libraries.compiled("", 10)
