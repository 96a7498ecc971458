"""The sums and layers on generated attributes: against onnxruntime, and against their own types."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.ir import Tensor, dims
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.verify import verify
from tests import support
from tests.operators.layer_cases import MAKERS, Draw, case

each_operator = pytest.mark.parametrize("name", MAKERS)


def onnxruntime_is_wrong(name, inputs, options):
    """Each of these has a test of its own that pins the right value."""
    if name == "Attention":
        one_query, past = inputs[0].shape[-2] == 1, len(inputs) == 6
        return options["is_causal"] and one_query and past and inputs[1].shape[-2] > 1
    return name == "Einsum" and "K" in options["equation"] and "->" not in options["equation"]


@each_operator
@settings(max_examples=10)
@given(source=st.randoms(use_true_random=False))
def test_onnxruntime_agrees(name, source):
    inputs, options = case(name, Draw(source))
    if onnxruntime_is_wrong(name, inputs, options):
        return
    model, feeds = support.one_node(name, *inputs, **options)
    theirs = support.onnxruntime_run(model, feeds)
    for found, expected in zip(refgraph.compile(model).run(feeds), theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, strict=True)


# The dtype, the spread and the mean of the data, and the longest axis.
RANGES = {
    "wide": (np.float32, 1, 0, 16),
    "large": (np.float32, 30, 0, 4),
    "shifted": (np.float32, 1, 1000, 4),
    "float16": (np.float16, 1, 0, 8),
}
NO_KERNEL = [("MeanVarianceNormalization", "float16")]


@pytest.mark.parametrize(
    ("name", "kind"), [pair for pair in itertools.product(MAKERS, RANGES) if pair not in NO_KERNEL]
)
def test_allowances_raise_no_false_alarm(name, kind):
    values = RANGES[kind]
    inputs, options = case(name, Draw(random.Random(f"{name}{values[1:]}"), *values))
    if not onnxruntime_is_wrong(name, inputs, options):
        model, feeds = support.one_node(name, *inputs, **options)
        judgement = judge(from_proto(model), feeds, support.onnxruntime_run(model, feeds))
        assert judgement.verdict == "conforms", judgement


def inferred(model, feeds, forget):
    """The outputs' types, with integer inputs made constant and `forget` blurring the others."""
    program = from_proto(model)
    steering = {name: x for name, x in feeds.items() if x.dtype.kind == "i"}
    ports = tuple(
        replace(port, type=Tensor(port.type.dtype, forget(port.type.shape)))
        for port in program.main.inputs
        if port.name not in steering
    )
    constants = tuple(
        refgraph.ir.Node("Constant", (), (name,), {"value": x}, "", program.opsets[""])
        for name, x in steering.items()
    )
    main = replace(program.main, inputs=ports, nodes=constants + program.main.nodes)
    return verify(replace(program, main=main)).outputs


@each_operator
def test_inference_keeps_symbols_and_copes_without_them(name):
    for seed in range(6):
        inputs, options = case(name, Draw(random.Random(seed)))
        model, feeds = support.one_node(name, *inputs, **options)
        shapes = [result.shape for result in refgraph.compile(model).run(feeds)]
        sizes = {f"n{size}": size for x in feeds.values() for size in x.shape}

        types = inferred(model, feeds, lambda shape: tuple(dims.symbol(f"n{n}") for n in shape))
        assert [tuple(dims.substitute(dim, sizes) for dim in x.shape) for x in types] == shapes

        for kept in ([False], [False, True], [True, False]):
            keep = itertools.cycle(kept)
            types = inferred(model, feeds, lambda shape, keep=keep: shape if next(keep) else None)
            assert not any(map(refgraph.ir.values.shapes_differ, (x.shape for x in types), shapes))


@each_operator
def test_any_shapes_give_a_result_or_a_named_constraint(name):
    """Empty axes and mismatched operands never reach NumPy unchecked."""
    for seed in range(15):
        source = random.Random(seed)
        inputs, options = case(name, Draw(source))
        old, new = source.randint(1, 4), source.choice([0, 0, 1, 5])
        chosen = source.choice([None, *range(len(inputs))])
        for position, x in enumerate(inputs):
            if isinstance(x, np.ndarray) and chosen in (None, position):
                shape = [new if size == old else size for size in x.shape]
                inputs[position] = np.resize(x, shape[1:] if seed % 5 == 0 else shape)
        try:
            support.apply(name, *inputs, **options)
        except refgraph.RefgraphError as error:
            assert error.rule.startswith(f"{name}.C"), error
