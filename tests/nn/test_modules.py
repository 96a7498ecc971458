"""Both kinds of module: their weights' names, loading, and the layers."""

import copy

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from refgraph import GraphError, InputError, nn
from refgraph.driver import Accelerator
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.experimental import nn as tensor_nn
from refgraph.graph import DeviceRef, Graph, TensorType, Weight, ops
from refgraph.trace import Tensor, as_subgraph, compile

CPU, FLOAT = DeviceRef.CPU(), DType.float32
SPEC = TensorType(FLOAT, ["n", 4], CPU)
X = np.float32([[1, -2, 3, 0.5], [0, 1, 4, -1]])


def drawn(weights):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=w.shape.static_dims).astype(np.float32) for name, w in weights}


def close(found, expected):
    np.testing.assert_allclose(found.to_numpy(), expected, rtol=1e-4, atol=1e-5)


def linears(count):
    return nn.Sequential([nn.Linear(4, 4, FLOAT, CPU, has_bias=True) for _ in range(count)])


def in_sequence(x, state, count):
    for i in range(count):
        x = x @ state[f"{i}.weight"].T + state[f"{i}.bias"]
    return x


def test_a_path_is_the_attributes_and_then_the_weights_own_name():
    model = nn.Module()
    model.scale = Weight("gamma", FLOAT, [4], CPU)
    model.head, model.layers = nn.Linear(4, 2, FLOAT, CPU, name="fc"), linears(1)
    paths = ["gamma", "head.fc.weight", "layers.0.weight", "layers.0.bias"]
    assert list(model.state_dict()) == list(model.state_dict()) == paths
    assert [weight.name for weight in model.raw_state_dict().values()] == paths
    assert [prefix for prefix, _ in model.named_modules()] == ["", "head.", "layers.", "layers.0."]
    assert (list(model.sublayers), list(model.layer_weights)) == (["head", "layers"], ["gamma"])
    assert not model.state_dict()["gamma"].to_numpy().any()
    with pytest.raises(InputError, match="'gamma' has no value"):
        model.state_dict(auto_initialize=False)
    model.again = Weight("gamma", FLOAT, [4], CPU)
    with pytest.raises(GraphError, match="named 'gamma'"):
        model.state_dict()


def test_a_module_loads_a_file_and_runs_in_each_way(tmp_path):
    model = linears(2)
    state = drawn(model.raw_state_dict().items())
    save_file(state, tmp_path / "model.safetensors")
    model.load_state_dict(tmp_path / "model.safetensors")
    graph = Graph("by_itself", model, [SPEC])
    loaded = InferenceSession().load(graph, weights_registry=model.state_dict())
    others = model.compile(SPEC), linears(2).compile(SPEC, weights=state)
    for run in (loaded, *others, copy.deepcopy(model).compile(SPEC)):
        close(run(X)[0], in_sequence(X, state, 2))
    close(compile(model)(SPEC)(X), in_sequence(X, state, 2))


@pytest.mark.parametrize(
    "make", [lambda: linears(1), lambda: tensor_nn.Sequential(tensor_nn.Linear(4, 4))]
)
@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "lacks '0.bias'"),
        ({"0.bias": X[0], "extra": X}, "unknown 'extra'"),
        ({"0.bias": X}, r"'0.bias' is float32\[4\], but is given float32\[2, ?4\]"),
        ({"0.bias": X[0].astype(np.int32)}, "is given int32"),
        ({"0.bias": [1, 2, 3, 4]}, "'0.bias'.*not a list"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(make, state, message):
    model, weight = make(), np.full((4, 4), 7, np.float32)
    with pytest.raises(InputError, match=message):
        model.load_state_dict({"0.weight": weight, **state})
    assert not np.array_equal(model.state_dict()["0.weight"].to_numpy(), weight)
    model.load_state_dict({"0.weight": weight, "extra": X}, strict=False)
    close(model.state_dict()["0.weight"], weight)


def test_a_weight_that_was_never_loaded_does_not_run():
    model, other = linears(1), linears(1)
    model.load_state_dict({"0.weight": np.eye(4, dtype=np.float32), "0.bais": X[0]}, strict=False)
    state, session = model.state_dict(), InferenceSession()
    other.load_state_dict(state)
    for run in (
        lambda: model.compile(SPEC),
        lambda: other.compile(SPEC),
        lambda: model.compile(SPEC, weights=state),
        lambda: compile(model, weights=state)(SPEC),
        lambda: session.load(model.trace(SPEC), weights_registry=state),
        lambda: tensor_nn.Sequential(tensor_nn.Linear(4, 4)).load_state_dict(state),
    ):
        with pytest.raises(InputError, match=r"'0\.bias' has no value"):
            run()
    close(model.compile(SPEC, weights=model.state_dict(auto_initialize=True))(X)[0], X)
    state["0.bias"][...] = 1
    close(model.compile(SPEC, weights=state)(X)[0], X + 1)


def test_a_tied_weight_is_loaded_under_either_path():
    model = linears(2)
    model[1].set_shared_weight("weight", model[0].weight)
    state = drawn(model.raw_state_dict().items())
    with pytest.raises(InputError, match="are one weight"):
        model.load_state_dict(state)
    model.load_state_dict({name: x for name, x in state.items() if name != "0.weight"})
    close(model.compile(SPEC)(X)[0], in_sequence(X, state | {"0.weight": state["1.weight"]}, 2))


def test_build_subgraph_serves_every_layer_and_leaves_the_module_usable():
    model = linears(3)
    state = drawn(model.raw_state_dict().items())
    model.load_state_dict(state)
    with Graph("stack", input_types=[SPEC]) as graph:
        x = graph.inputs[0]
        layer = model[0].build_subgraph("layer", [x], weight_prefix="0.")
        for i in range(3):
            (x,) = ops.call(layer, x, prefix=f"{i}.")
        graph.output(x, model(graph.inputs[0]))
    assert len(graph.to_program().functions) == 1
    for found in InferenceSession().load(graph, weights_registry=state)(X):
        close(found, in_sequence(X, state, 3))


def test_build_subgraph_takes_nested_examples_and_inner_subgraphs():
    class Pair(nn.Module):
        def __init__(self):
            self.inner = nn.Linear(4, 4, FLOAT, CPU)

        def __call__(self, values):
            return as_subgraph(self.inner)(values["a"]), values["b"][0]

    class Model(nn.LayerList):
        def __call__(self, x):
            pair = self[0].build_subgraph("pair", [{"a": x, "b": [x]}], "0.")
            return ops.call(pair, x, -x, prefix="1.")

    model = Model([Pair(), Pair()])
    state = drawn(model.raw_state_dict().items())
    product, negated = model.compile(SPEC, weights=state)(X)
    close(product, X @ state["1.inner.weight"].T)
    close(negated, -X)


def rms(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def standard(x):
    return rms(x - x.mean(-1, keepdims=True), 1e-5)


def gated(x, state):
    gate = x @ state["gate_proj.weight"].T
    hidden = gate / (1 + np.exp(-gate)) * (x @ state["up_proj.weight"].T)
    return hidden @ state["down_proj.weight"].T


LAYERS = [
    (nn.Identity, lambda x, s: x),
    (lambda: nn.MLP(FLOAT, None, 4, 6, [CPU]), gated),
    (lambda: nn.RMSNorm(4, FLOAT, 0.1, 1.0), lambda x, s: rms(x, 0.1) * (s["weight"] + 1)),
    (lambda: nn.LayerNorm(4, [CPU], FLOAT, use_bias=False), lambda x, s: standard(x) * s["weight"]),
    (lambda: tensor_nn.Linear(4, 2), lambda x, s: x @ s["weight"].T + s["bias"]),
    (lambda: tensor_nn.RMSNorm(4, 0.1), lambda x, s: rms(x, 0.1) * s["weight"]),
    (lambda: tensor_nn.LayerNorm(4), lambda x, s: standard(x) * s["weight"] + s["bias"]),
    (lambda: tensor_nn.LayerNorm(4, elementwise_affine=False), lambda x, s: standard(x)),
]


@pytest.mark.parametrize(("make", "expected"), LAYERS)
def test_a_layer_agrees_with_numpy(make, expected):
    layer = make()
    weights = layer.raw_state_dict().items() if isinstance(layer, nn.Module) else layer.parameters
    state = drawn(weights)
    layer.load_state_dict(state)
    close(compile(layer)(SPEC)(X), expected(X, state))


@tensor_nn.module_dataclass
class Affine(tensor_nn.Module[[Tensor], Tensor]):
    table: tensor_nn.Embedding
    terms: tuple[Tensor, Tensor]
    power: int = 2

    def forward(self, indices):
        return self.table(indices) ** self.power * self.terms[0] + self.terms[1]


def test_a_module_of_tensors_runs_at_once_and_compiled():
    ones = Tensor.ones([4])
    model = Affine(tensor_nn.Embedding(3, dim=4), (ones, ones))
    state, indices = drawn(model.parameters), np.int64([2, 0])
    assert list(state) == ["table.weight", "terms.0", "terms.1"]
    expected = state["table.weight"][indices] ** 2 * state["terms.0"] + state["terms.1"]
    spec = TensorType(DType.int64, ["n"], CPU)
    with pytest.raises(InputError, match="are one weight"):
        model.compile(spec, weights=state)
    model.load_state_dict(state)
    close(model(Tensor(indices)), expected)
    close(model.compile(spec)(indices), expected)
    zeros = {name: np.zeros(x.shape, ml_dtypes.bfloat16) for name, x in state.items()}
    close(model.compile(spec, weights=zeros, auto_cast=True)(indices), 0 * expected)


def test_a_module_moves_to_a_device():
    model = tensor_nn.Sequential(tensor_nn.Linear(4, 2))
    expected = model(Tensor(X)).to_numpy()
    assert model.to(Accelerator()).device == model[0].weight.device == Accelerator()
    run = model.compile(TensorType(FLOAT, [2, 4], model.device))
    close(run(Tensor(X, device=Accelerator())), expected)
