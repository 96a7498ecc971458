"""`as_subgraph`: what shares a body, what it costs, and that results never depend on it."""

import enum
import functools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import refgraph.trace.bodies
from refgraph import GraphError
from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.experimental import functional as F
from refgraph.experimental import nn
from refgraph.graph import Graph, TensorType
from refgraph.trace import BufferLayout, Tensor, TensorLayout, as_subgraph, compile, stage

X = np.float32([1, -2, 3, 0.5])
FACTOR = 1.0


def floats(*shape):
    return TensorLayout(DType.float32, shape, CPU())


def times(factor):
    return lambda x: x * factor


def bodies(fn, *specs):
    """The names of the function's bodies, once it is seen to compute what it does without them."""
    specs = specs or [floats(4)]
    inputs = [np.resize(X, [3 if d == "n" else int(d) for d in spec.shape]) for spec in specs]
    shared, inlined = (compile(fn, allow_subgraphs=flag)(*specs) for flag in (True, False))
    for a, b in zip(shared.execute_raw(*inputs), inlined.execute_raw(*inputs), strict=True):
        np.testing.assert_array_equal(a.to_numpy(), b.to_numpy())
    staged = stage(fn)(*specs)
    assert sorted(id.name for id in staged.to_program().functions) == sorted(staged.graph.subgraphs)
    return sorted(staged.graph.subgraphs)


@pytest.fixture
def traces(monkeypatch):
    """The shape of the first argument in each trace. A body that kept this log would be impure."""
    shapes, trace_body = [], refgraph.trace.bodies.trace_body

    def noting(name, fn, examples, rename):
        shapes.append(examples[0].shape)
        return trace_body(name, fn, examples, rename)

    monkeypatch.setattr(refgraph.trace.bodies, "trace_body", noting)
    return shapes


class Block(nn.Module):
    def __init__(self, **attributes):
        self.linear, self.scale = nn.Linear(4, 4), 0.5
        vars(self).update(attributes)

    def forward(self, x):
        return F.tanh(self.linear(x)) * self.scale


class Stack(nn.Module):
    def __init__(self, layers, call=lambda layer: as_subgraph(layer, name="layer")):
        self.layers, self.call = nn.ModuleList(layers), call

    def forward(self, x):
        for layer in self.layers:
            x = self.call(layer)(x)
        return x


def test_a_function_is_traced_once_however_often_it_is_called(traces):
    @as_subgraph
    def double(x):
        return x * 2

    def program(x):
        return double(double(x)), double(x[:2]), double(x)

    stage(program)(floats(4))
    assert traces == [[4], [2]]
    assert bodies(program) == ["double", "double_1"]


def test_outside_a_trace_it_is_a_plain_call():
    double = as_subgraph(lambda x: x * 2)
    assert double(21) == 42
    np.testing.assert_array_equal(double(Tensor(X)).to_numpy(), 2 * X)
    assert not Graph("plain", double, [TensorType(DType.float32, [4], CPU())]).subgraphs
    assert not stage(double, allow_subgraphs=False)(floats(4)).graph.subgraphs


def test_each_callable_and_each_fixed_argument_has_its_own_body():
    scale = as_subgraph(name="scale")(lambda x, by: x * by)
    layer = Block()
    assert len(bodies(lambda x: as_subgraph(times(2))(as_subgraph(times(3))(x)))) == 2
    assert len(bodies(lambda x: scale(scale(scale(x, 2.0), 3.0), 2.0))) == 2
    assert len(bodies(lambda x: as_subgraph(layer.forward)(as_subgraph(layer.forward)(x)))) == 1


def test_a_callable_that_changed_between_calls_is_traced_again():
    def program(x):
        def scaled(y):
            return y * factors[0]

        factors = [2]
        x = as_subgraph(scaled)(x)
        factors[0] = 3
        return as_subgraph(scaled)(x)

    assert len(bodies(program)) == 2


@pytest.mark.parametrize("named", [True, False])
def test_62_layers_cost_one_trace(named, traces):
    model = Stack(Block() for _ in range(62))
    fn = model if named else lambda x: model(x)
    staged = stage(fn)(floats(4))
    assert len(traces) == 1
    assert len(staged.weight_types) == (124 if named else 0)
    assert bodies(fn) == ["layer"]


def test_a_counter_that_is_not_computed_with_counts_every_call():
    class Counted(Block):
        count = 0

        def forward(self, x):
            Counted.count += 1
            return self.linear(x)

    Stack(Counted() for _ in range(10)).trace(floats(4))
    assert Counted.count == 10


def test_a_layer_is_not_held_to_methods_that_it_does_not_call(traces):
    @dataclass(frozen=True)
    class Config:
        width: int

    class Act(enum.Enum):
        TANH = "tanh"

    class Seeded(Block):
        def __init__(self):
            super().__init__(config=Config(4), act=Act.TANH)
            self.reset()

        def reset(self):
            self.w = Tensor(np.random.default_rng(0).random(4, np.float32))

        def forward(self, x):
            x = super().forward(x) * self.w * math.sqrt(self.config.width)
            return F.tanh(x) if self.act is Act.TANH else x

    class Ramp(Seeded):
        def forward(self, x):
            return x * self.w + np.sqrt(np.arange(len(x.shape), dtype=np.float32))

    for kind in (Seeded, Ramp):
        Stack(kind() for _ in range(5)).trace(floats(4))
    assert len(traces) == 2


WRAPPERS = {
    "method": lambda layer: as_subgraph(layer.forward, name="layer"),
    "closure": lambda layer: as_subgraph(lambda x: layer(x), name="layer"),
    "partial": lambda layer: as_subgraph(functools.partial(Block.forward, layer), name="layer"),
    "argument": lambda layer: functools.partial(as_subgraph(Block.forward, name="layer"), layer),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_layer_is_found_however_it_is_wrapped(wrapper, traces):
    model = Stack([Block() for _ in range(4)], WRAPPERS[wrapper])
    model.trace(floats(4))
    assert len(traces) == 1
    assert bodies(model) == ["layer"]


@pytest.mark.parametrize(
    "attributes",
    [
        lambda i, table: {"index": i},
        lambda i, table: {"opaque": threading.Lock()},
        lambda i, table: {"scale": table},
    ],
    ids=["an unused attribute", "an unreadable attribute", "a weight that all share"],
)
def test_layers_that_only_look_different_share_a_body(attributes):
    table = Tensor(X)
    assert bodies(Stack(Block(**attributes(i, table)) for i in range(4))) == ["layer"]


def test_layers_that_are_picked_by_index_share_a_body():
    class Indexed(Stack):
        def forward(self, x):
            for i in range(3):
                x = as_subgraph(lambda y, i=i: self.layers[i](y), name="layer")(x)
            return x

    assert bodies(Indexed(Block() for _ in range(3))) == ["layer"]


class Other(Block):
    def forward(self, x):
        return F.relu(self.linear(x)) * self.scale


@dataclass(slots=True)
class Settings:
    factor: float


class Configured(Block):
    def forward(self, x):
        return x * self.settings.factor


class Counting(Block):
    def forward(self, x):
        self.settings.factor += 1
        return x * self.settings.factor


class Streamed(Block):
    def forward(self, x):
        return x * next(self.stream)


STREAM = iter(range(100))
DIFFERENT = {
    "class": lambda: [Block(), Other()],
    "number": lambda: [Block(), Block(scale=0.25)],
    "sign of zero": lambda: [Block(scale=0.0), Block(scale=-0.0)],
    "array": lambda: [Block(scale=X), Block(scale=X[::-1])],
    "weight": lambda: [Block(), Block(scale=Tensor(X))],
    "inner layer": lambda: [Block(), Block(linear=nn.Linear(4, 4, bias=False))],
    "slots": lambda: [Configured(settings=Settings(2.0)), Configured(settings=Settings(3.0))],
    "iterator": lambda: [Streamed(stream=STREAM), Streamed(stream=STREAM)],
    "closure": lambda: [times(2), times(3)],
    "shared counter": lambda: [Counting(settings=one) for one in [Settings(1)] * 2],
}


@pytest.mark.parametrize("difference", DIFFERENT)
def test_two_computations_cannot_share_a_name(difference):
    with pytest.raises(GraphError, match="'layer' is given to two different computations"):
        Stack(DIFFERENT[difference]()).trace(floats(4))


def test_a_global_that_changes_is_a_difference(monkeypatch):
    class Scaled(nn.Module):
        def forward(self, x):
            return x * FACTOR

    def program(x):
        for factor in (2.0, 3.0):
            monkeypatch.setattr(sys.modules[__name__], "FACTOR", factor)
            x = as_subgraph(Scaled(), name="layer")(x)
        return x

    with pytest.raises(GraphError, match="two different computations"):
        stage(program)(floats(4))


@pytest.mark.parametrize("named", [True, False])
def test_a_body_cannot_read_its_layers_weights_while_it_is_traced(named):
    class Peeking(Block):
        def forward(self, x):
            return x * float(self.linear.bias.to_numpy()[0])

    model = Stack([Peeking(), Peeking()])
    with pytest.raises(TypeError, match="no contents"):
        stage(model if named else lambda x: model(x))(floats(4))


@pytest.mark.parametrize("allowed", [True, False])
def test_placeholders_are_looked_up_under_the_prefixes(allowed):
    def inner(x):
        return x * F.constant_external("w", floats(4), is_placeholder=True)

    def outer(x):
        return as_subgraph(inner, prefix="inner.")(x) + F.constant_external("all", floats(4))

    def program(x):
        return as_subgraph(outer, prefix="b.")(as_subgraph(outer, prefix="a.")(x))

    weights = {"a.inner.w": X + 1, "b.inner.w": X + 2, "all": X + 3}
    run = compile(program, weights=weights, allow_subgraphs=allowed)(floats(4))
    np.testing.assert_array_equal(run(X).to_numpy(), (X * (X + 1) + X + 3) * (X + 2) + X + 3)
    assert len(run._staged.graph.subgraphs) == (2 if allowed else 0)


@pytest.mark.parametrize("named", [True, False])
def test_subgraphs_nest(named):
    groups = (Stack(Block() for _ in range(2)) for _ in range(3))
    model = Stack(groups, lambda group: as_subgraph(group, name="group"))
    assert bodies(model if named else lambda x: model(x)) == ["group", "layer"]


def test_a_nested_layer_may_sit_outside_the_prefix_of_its_caller():
    class Caller(Block):
        def forward(self, x):
            return as_subgraph(self.helper, name="helper")(self.linear(x))

    helper = Block()
    assert bodies(Stack(Caller(helper=helper) for _ in range(3))) == ["helper", "layer"]


def test_arguments_and_results_nest():
    @dataclass(frozen=True)
    class Pair:
        left: Tensor
        right: int

    @as_subgraph
    def swap(pair, *, more):
        return {"pair": Pair(more[0] + pair.right, 7), "rest": (pair.left, None)}

    def program(x):
        result = swap(Pair(x, 1), more=[-x])
        assert (result["pair"].right, result["rest"][1]) == (7, None)
        return result

    assert bodies(program) == ["swap"]


def test_dims_keep_their_relations_inside():
    @as_subgraph
    def add(longer, x):
        return longer + F.concat([x, x[:1]])

    assert bodies(lambda x: add(F.concat([x[:1], x]), x), floats("n")) == ["add"]


def test_a_buffer_is_written_through_calls_and_may_be_handed_back():
    @as_subgraph
    def bump(counter):
        counter[...] = counter + 1
        return counter

    counter = Tensor(X)
    compile(lambda x: bump(bump(x)))(BufferLayout(DType.float32, [4], CPU()))(counter)
    np.testing.assert_array_equal(counter.to_numpy(), X + 2)


def test_a_call_works_inside_a_branch():
    double = as_subgraph(lambda x: x * 2, name="double")

    def program(x):
        return F.cond(x[0] > 0, [x.layout], lambda: double(double(x)), lambda: double(x))

    assert bodies(program) == ["double"]


def test_closing_over_a_traced_tensor_is_an_error():
    with pytest.raises(TypeError, match="pass it in as an argument"):
        stage(lambda x: as_subgraph(lambda y: x + y)(x))(floats(4))


def test_two_threads_trace_at_once():
    meeting = threading.Barrier(2, timeout=20)

    def build(factor):
        @as_subgraph
        def step(x):
            meeting.wait()
            y = shared(x) * factor
            meeting.wait()
            return y

        return compile(lambda x: shared(step(x)))(floats(4))(X).to_numpy()

    shared = as_subgraph(lambda x: x + 1, name="shared")
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(build, (2, 3)))
    np.testing.assert_array_equal(results, [(X + 1) * 2 + 1, (X + 1) * 3 + 1])
