"""`deferred`."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import refgraph
from refgraph import GraphError, InputError
from refgraph import nn as graph_nn
from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.experimental import functional as F
from refgraph.experimental import nn, random
from refgraph.graph import Graph, TensorType, Weight
from refgraph.trace import Tensor, TensorLayout, as_subgraph, compile, deferred, stage

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def floats(*shape):
    return TensorLayout(DType.float32, shape, CPU())


OPEN = floats("batch", "features")


def mirror(hidden, original):
    """A layer from the width of one parent to that of the other."""
    return nn.Linear(hidden[1].shape[-1], original[1].shape[-1])(hidden[0])


def autoencoder(x):
    hidden = deferred(x, lambda pair: nn.Linear(pair[1].shape[-1], 2)(pair[0]))
    return deferred([F.relu(hidden), x], mirror, name="decoder")


def autoencoded(x, weights):
    w, b, v, c = (
        weights[f"{layer}.linear_0.{name}"]
        for layer in ("deferred_0", "decoder")
        for name in ("weight", "bias")
    )
    return np.maximum(x @ w.T + b, 0) @ v.T + c


def test_the_factory_waits_for_the_shapes():
    templates = []

    def factory(pair):
        parent, template = pair
        templates.append(template)
        return parent * int(template.shape[1])

    run = compile(lambda x: deferred(x.T, factory))(OPEN)
    assert templates == []
    np.testing.assert_array_equal(run(X).to_numpy(), X.T * 2)
    assert set(templates) == {floats(3, 2)}
    count = len(templates)
    run(X)
    assert len(templates) == count


def test_weights_are_listed_and_initialised_before_the_first_run():
    staged = stage(autoencoder)(OPEN)
    assert staged.open_dims == ["batch", "features"]
    listed = staged.bind(batch=1, features=3).weight_types
    assert {name: type.shape for name, type in listed.items()} == {
        "deferred_0.linear_0.weight": [2, 3],
        "deferred_0.linear_0.bias": [2],
        "decoder.linear_0.weight": [3, 2],
        "decoder.linear_0.bias": [3],
    }
    run = compile(autoencoder)(OPEN)
    weights = dict(run.initialize(batch=1, features=3))
    assert weights.keys() == listed.keys()
    for batch in range(1, 12):
        x = np.resize(X, (batch, 3))
        np.testing.assert_allclose(run(x).to_numpy(), autoencoded(x, weights), rtol=1e-5, atol=1e-5)
    with pytest.raises(InputError, match=r"initialised as float32\[2, ?3\]"):
        run(X.T.copy())


def test_weights_can_be_given_or_come_from_an_initializer():
    def ones(name, type):
        return np.ones(type.shape.static_dims, np.float32)

    run = compile(autoencoder, weights={"decoder.linear_0.bias": X[0]})(OPEN)
    with pytest.raises(InputError, match=r"deferred_0\.linear_0\.weight.* missing"):
        run(X)
    run.initialize(ones, batch=2, features=3)
    np.testing.assert_array_equal(run(X).to_numpy(), [[8, 9, 10], [26, 27, 28]])


def test_an_unresolved_graph_cannot_be_saved(tmp_path):
    staged = stage(autoencoder)(OPEN)
    with pytest.raises(GraphError, match="waits for the dims"):
        refgraph.save(staged, tmp_path / "model.onnx")
    refgraph.save(staged.bind(batch=2, features=3), tmp_path / "model.onnx")
    assert len(refgraph.load(tmp_path / "model.onnx").functions) == 2


def test_layers_nest_and_outer_weights_keep_their_names():
    class Scale(nn.Module):
        def __init__(self, size):
            self.w = random.normal([size]) * 0.1 + Tensor.ones([size], device=CPU())

        def forward(self, x):
            return x * self.w

    class Model(nn.Module):
        def __init__(self):
            self.w = Tensor.ones([3])

        def forward(self, x):
            def outer(pair):
                own = F.constant_external("w", floats(3))
                return deferred(pair[0] * self.w + own, lambda p: Scale(p[1].shape[1])(p[0]))

            return deferred(x, outer)

    assert list(Model().trace(floats(2, 3)).weight_types) == [
        "w",
        "deferred_0.w",
        "deferred_0.deferred_0.scale_0.w",
    ]


@pytest.mark.parametrize("allowed", [True, False])
def test_each_layer_of_a_shared_body_has_its_own_deferred_weights(allowed):
    class Layer(nn.Module):
        def __init__(self):
            self.norm = nn.RMSNorm(3)

        def forward(self, x):
            return deferred([self.norm(x), x], mirror)

    class Model(nn.Module):
        def __init__(self):
            self.layers = [Layer(), Layer()]

        def forward(self, x):
            for layer in self.layers:
                x = as_subgraph(layer, name="layer")(x)
            return x

    run = Model().compile(floats("batch", 3), allow_subgraphs=allowed)
    found, expected = run(X).to_numpy(), X
    for i in range(2):
        w, b = (run.weights[f"layers.{i}.deferred_0.linear_0.{x}"] for x in ("weight", "bias"))
        expected = expected / np.sqrt((expected**2).mean(1, keepdims=True) + 1e-6) @ w.T + b
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_in_a_plain_graph_it_is_built_at_once():
    offset = Weight("offset", DType.float32, [1], CPU())

    def head(pair):
        return graph_nn.Linear(pair[1].shape[1], 1, DType.float32, CPU())(pair[0]) + offset

    spec = TensorType(DType.float32, ["batch", 3], CPU())
    graph = Graph("heads", lambda x: deferred(x, head) - 2 * deferred(x, head), [spec])
    weights = {"deferred_0.weight": X[:1], "deferred_1.weight": X[1:], "offset": X[0, 1:2]}
    (found,) = InferenceSession().load(graph, weights_registry=weights)(X)
    np.testing.assert_array_equal(found.to_numpy(), X @ X[:1].T + 1 - 2 * (X @ X[1:].T + 1))


def test_a_module_of_weights_waits_too():
    def head(pair):
        return graph_nn.Linear(pair[1].shape[1], 1, DType.float32, CPU())(pair[0])

    class Model(graph_nn.Module):
        def __call__(self, x):
            return deferred(x, head)

    model = Model().compile(TensorType(DType.float32, OPEN.shape, CPU()))
    model.initialize(lambda name, type: X[:1], batch=1, features=3)
    np.testing.assert_array_equal(model.execute(X)[0].to_numpy(), X @ X[:1].T)


def test_outside_a_graph_it_runs_unless_it_has_weights():
    np.testing.assert_array_equal(deferred(Tensor(X), lambda p: p[0] * p[1].rank).to_numpy(), 2 * X)
    with pytest.raises(TypeError, match="until it is compiled"):
        autoencoder(Tensor(X))


COUNT = itertools.count()
FAULTS = {
    "arity": (lambda x: deferred([x, x], lambda pair: pair[0]), "wrong arity"),
    "no parents": (lambda x: deferred([], lambda: x), "at least one parent"),
    "no tensor": (lambda x: deferred([x, 2], lambda a, b: a[0]), "not a int"),
    "no result": (lambda x: deferred(x, lambda pair: None), "has to return a tensor"),
    "constant": (lambda x: deferred(x, lambda pair: Tensor.ones_like(pair[1])), "not rooted"),
    "outer value": (lambda x: deferred(-x, lambda pair: pair[0] + x), "an argument or a parent"),
    "impure": (lambda x: deferred(x, lambda pair: pair[0] + next(COUNT)), "not pure"),
    "impure names": (
        lambda x: deferred(x, lambda p: p[0] + F.constant_external(f"w{next(COUNT)}", floats())),
        "not pure",
    ),
    "one name twice": (
        lambda x: [deferred(x, lambda pair: -pair[0], name="head") for _ in range(2)],
        "already a layer named 'head'",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    fn, message = FAULTS[fault]
    with pytest.raises(GraphError, match=message):
        compile(fn)(OPEN)(X)


def test_200_models_leave_nothing_alive():
    def build():
        watched = []

        class Model(nn.Module):
            def forward(self, x):
                def factory(pair):
                    layer = nn.Linear(pair[1].shape[1], 2, bias=False)
                    watched.extend(map(weakref.ref, (layer, layer.weight, Graph.current)))
                    return layer(pair[0])

                watched.extend(map(weakref.ref, (factory, Graph.current)))
                return deferred(x, factory)

        model = Model()
        run = compile(as_subgraph(model))(OPEN)
        assert run(X).shape == [2, 2]
        watched.extend(map(weakref.ref, (Model, model, run, *run.weights.values())))
        return watched

    watched = [ref for _ in range(200) for ref in build()]
    gc.collect()
    assert len(watched) > 2000
    assert [ref() for ref in watched if ref() is not None] == []


def sevens(name, type):
    return np.full(type.shape.static_dims, 7, np.float32)


@pytest.mark.parametrize("sizes", [{}, {"features": np.int64(3)}])
def test_an_initializer_fills_the_deferred_weights_whether_or_not_dims_are_open(sizes):
    class Model(nn.Module):
        def __init__(self):
            self.scale = Tensor([2.0])

        def forward(self, x):
            return autoencoder(x * self.scale)

    run = compile(Model())(floats(2, "features" if sizes else 3))
    weights = run.initialize(sevens, **sizes)
    assert [name for name, x in weights.items() if (x != 7).any()] == ["scale"]
    np.testing.assert_allclose(run(X).to_numpy(), autoencoded(2 * X, weights))
    with pytest.raises(InputError, match="settled already"):
        run.initialize(sevens, **sizes)


def test_a_deferred_weight_without_a_value_waits_for_one():
    class Model(graph_nn.Module):
        def __call__(self, x):
            return deferred(x, lambda p: p[0] * Weight("w", p[1].dtype, p[1].shape, p[1].device))

    model = Model().compile(TensorType(DType.float32, [2, 3], CPU()))
    with pytest.raises(InputError, match=r"'deferred_0\.w'.* is missing"):
        model(X)
    with pytest.raises(InputError, match=r"'deferred_0\.w' has no value"):
        model.initialize()
    assert list(model.initialize(sevens)) == ["deferred_0.w"]
    np.testing.assert_array_equal(model(X)[0].to_numpy(), 7 * X)


@pytest.mark.parametrize("initializer", [None, sevens])
def test_a_misspelt_name_is_not_replaced_by_an_initial_value(initializer):
    run = compile(autoencoder, weights={"decoder.linear.bias": X[0]})(OPEN)
    with pytest.raises(InputError, match=r"'decoder\.linear\.bias'.*'decoder\.linear_0\.bias'"):
        run.initialize(initializer, batch=1, features=3)


def test_the_graph_for_new_sizes_has_the_weights_of_the_first():
    made = compile(autoencoder)(OPEN).initialize(batch=1, features=3)
    given = {name: np.array(x) for name, x in made.items()}
    run = compile(autoencoder, weights=given)(OPEN)
    first = run(X[:1]).to_numpy()
    for x in given.values():
        x += 1
    np.testing.assert_allclose(run(X).to_numpy()[:1], first, rtol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        run.weights["decoder.linear_0.bias"][0] = 1


def test_a_graph_for_new_sizes_is_refused_once_an_unnamed_tensor_has_changed():
    layer = nn.Linear(3, 3)
    run = compile(lambda x: autoencoder(layer(x)))(floats("batch", 3))
    first = run(X).to_numpy()
    run(X[:1])
    layer.bias.to_numpy()[...] += 1
    np.testing.assert_array_equal(run(X).to_numpy(), first)
    with pytest.raises(InputError, match="has changed"):
        run(np.resize(X, (5, 3)))


def scaled_by(kept):
    return lambda x: autoencoder(x * Tensor(kept["scale"]))


class Scaled(nn.Module):
    def __init__(self, kept):
        self.kept = kept

    def forward(self, x):
        return scaled_by(self.kept)(x)


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("make", [scaled_by, Scaled])
def test_a_graph_for_new_sizes_is_refused_once_an_array_has_changed(make, in_place):
    kept = {"scale": np.ones(3, np.float32), "other": np.array(["2020"], "datetime64[Y]")}
    run = kept["run"] = compile(make(kept))(floats("batch", 3))
    first = kept["first"] = run(X).to_numpy()  # new data changes nothing that was read
    np.testing.assert_allclose(run(X[:1]).to_numpy(), first[:1], rtol=1e-6)
    kept["scale"] = np.multiply(kept["scale"], 2, out=kept["scale"] if in_place else None)
    np.testing.assert_array_equal(run(X).to_numpy(), first)
    with pytest.raises(InputError, match="has changed"):
        run(np.resize(X, (5, 3)))


def test_initialize_names_the_dims_that_it_lacks():
    with pytest.raises(InputError, match=r"sizes of the dims \['batch'\]"):
        compile(autoencoder)(OPEN).initialize(features=3)
