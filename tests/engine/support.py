"""Runs a model on `cpu`, has the oracle judge it, and tells which kernels ran."""

import numpy as np
import pytest
from onnx import numpy_helper

import refgraph
from refgraph.engine.model import record
from refgraph.oracle import judge
from tests.support import apply, assert_same, one_node, parse


def normal(shape, dtype=np.float32, seed=0):
    return np.array(3 * np.random.default_rng(seed).standard_normal(shape), dtype)


def kernels_of(recording):
    """Each kernel once, as its kind and its nodes' operators. A view is no kernel."""
    found = {kernel: None for node in recording.nodes.values() for kernel in node.kernels}
    return [
        (kernel.kind, " ".join(path[-1].op for path in kernel.nodes))
        for kernel in found
        if kernel.kind != "view"
    ]


def judged(model, feeds, **options):
    """The recording of a run whose outputs the oracle has accepted."""
    compiled = refgraph.compile(model, "cpu", **options)
    recording = record(compiled, feeds)
    judgement = judge(compiled.program, feeds, recording.outputs)
    assert judgement.verdict == "conforms", judgement
    return recording


def assert_on_kernels(recording):
    """Or agreeing with the reference would be an empty claim."""
    assert all(segment.compiled for segment in recording.segments)
    assert "reference" not in dict(kernels_of(recording))


def check(op, *inputs, constant=(), **options):
    """The inputs at the positions in `constant` are initializers."""
    assert_on_kernels(judged(*node_with_constants(op, inputs, constant, options)))


def check_whole(op, *inputs, constant=(), **options):
    """The operator has a kernel to itself, and does not run by its expansion."""
    recording = judged(*node_with_constants(op, inputs, constant, options))
    assert_on_kernels(recording)
    assert kernels_of(recording) == [("kernel", op)]


def check_threads(op, *inputs, constant=(), **options):
    """The number of threads changes no bit."""
    model, feeds = node_with_constants(op, inputs, constant, options)
    alone, *others = (record(refgraph.compile(model, "cpu", threads=n), feeds) for n in (1, 2, 5))
    for recording in others:
        assert_on_kernels(recording)
        for pair in zip(recording.outputs, alone.outputs, strict=True):
            assert_same(*pair)


def check_refused(op, *inputs, constant=(), **options):
    """A kernel gives up, and so the error is the reference's."""
    model, feeds = node_with_constants(op, inputs, constant, options)
    messages = []
    for engine in ("reference", "cpu"):
        with pytest.raises(refgraph.errors.RefgraphError) as raised:
            refgraph.compile(model, engine).run(feeds)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def check_canonical(op, *inputs, constant=(), on_kernels=True, **options):
    """Where there is no rounding, or several answers are legal, we give the reference's."""
    model, feeds = node_with_constants(op, inputs, constant, options)
    recording = record(refgraph.compile(model, "cpu"), feeds)
    if on_kernels:
        assert_on_kernels(recording)
    expected = apply(op, *inputs, **options)
    for pair in zip(
        recording.outputs, expected if "outputs" in options else [expected], strict=True
    ):
        assert_same(*pair)


def with_weights(text, **weights):
    model = parse(text)
    for name, x in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return model


def node_with_constants(op, inputs, constant, options):
    model, feeds = one_node(op, *inputs, **options)
    for name in (f"x{position}" for position in constant):
        if name in feeds:
            model.graph.input.remove(next(port for port in model.graph.input if port.name == name))
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    return model, feeds
