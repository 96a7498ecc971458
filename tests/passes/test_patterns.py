"""Each pattern applies to its matches, leaves its near misses, and never changes a meaning."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import refgraph
from refgraph.data.generated_inputs import make_inputs, open_dims
from refgraph.interpreter.limits import Limits
from refgraph.ir import Port, Tensor, dtypes
from refgraph.oracle import judge
from refgraph.passes import OptimizationOptions, optimize, select_patterns
from refgraph.passes.patterns import SETS
from refgraph.semantics.verify import verify
from tests import support
from tests.passes.pattern_cases import FAMILIES
from tests.passes.support import applied, assert_same_meaning, checked_model

CHOICE = re.compile("«([^!»]*)!?([^»]*)»")
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]
MATCHES = 6

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.pattern)


def draw(family, rng, **fixed):
    """A graph of the family, in which every choice but the fixed one is a good one."""
    made = dict(fixed)

    def choose(choice):
        return made.setdefault(choice[0], rng.choice(choice[1].split("|")))

    return support.program(CHOICE.sub(choose, family.text), rng.choice(family.opsets))


def inputs(program, rng, *, special, sizes=(0, 1, 2, 3)):
    chosen = {name: rng.choice(sizes) for name in open_dims(program)}
    feeds = make_inputs(program, chosen, rng.randrange(2**32), Limits())
    for x in feeds.values():
        if special and dtypes.is_float(x.dtype) and x.size:
            for _ in range(2):
                x.flat[rng.randrange(x.size)] = rng.choice(SPECIAL)
    return feeds


def rewritten(family, program):
    options = OptimizationOptions(patterns=f"{family.after},{family.pattern}")
    new, report = optimize(program, options)
    return new, applied(report)[family.pattern]


def hold(family, old, new, rng, **given):
    (pattern,) = select_patterns(family.pattern)
    profile = "strict" if pattern.strict else "default"
    for special in {False, pattern.strict}:
        assert_same_meaning(old, new, inputs(old, rng, special=special) | given, profile)


def test_every_pattern_has_a_family():
    names = {pattern.name for patterns in SETS.values() for pattern in patterns}
    assert names == {family.pattern for family in FAMILIES}


@pytest.mark.long
@each_family
def test_matches(family):
    rng = random.Random(0)
    for _ in range(MATCHES):
        old = draw(family, rng)
        new, times = rewritten(family, old)
        assert times, old
        hold(family, old, new, rng)


@each_family
def test_onnx_and_onnxruntime_accept_the_result(family):
    rng, verdicts = random.Random(1), set()
    for _ in range(3):
        old = draw(family, rng)
        feeds = inputs(old, rng, special=False, sizes=(1, 2, 3))
        try:
            refgraph.compile(old).run(feeds)
        except refgraph.RunError:
            continue
        results = support.onnxruntime_run(checked_model(rewritten(family, old)[0]), feeds)
        verdicts.add(judge(old, feeds, results).verdict)
    assert verdicts - {"inconclusive"} == {"conforms"}


@each_family
def test_near_misses(family):
    rng, tried = random.Random(2), 0
    for choice in {choice[0]: choice for choice in CHOICE.finditer(family.text)}.values():
        for miss in choice[2].split("|") if "!" in choice[0] else []:
            old = draw(family, rng, **{choice[0]: miss})
            try:
                verify(old)
            except refgraph.GraphError:
                continue  # this change does not go with the other choices
            tried += 1
            assert not rewritten(family, old)[1], old
    assert tried


@each_family
def test_an_inner_value_with_another_reader(family):
    rng = random.Random(3)
    base = draw(family, rng)
    outputs = {port.name for port in base.main.outputs}
    for name in [x for node in base.main.nodes for x in node.outputs if x not in outputs]:
        old = replace(base, main=replace(base.main, outputs=(*base.main.outputs, Port(name))))
        new, times = rewritten(family, old)
        if times:
            hold(family, old, new, rng)


@each_family
def test_a_constant_that_a_run_may_override(family):
    rng = random.Random(4)
    base = draw(family, rng)
    for name, data in base.main.constants.items():
        port = Port(name, Tensor(data.dtype, data.shape))
        old = replace(base, main=replace(base.main, inputs=(*base.main.inputs, port)))
        new, times = rewritten(family, old)
        assert name in new.main.constants
        if times:
            other = np.flip(data) if data.ndim and np.ptp(data) else np.abs(data - 1.0)
            hold(family, old, new, rng, **{name: np.array(other, data.dtype)})
