"""No false alarm on real architectures, and a fault in one of their norms is found."""

import pytest
import torch

from refgraph.torch import assert_conforms, check
from tests.pytorch import architectures
from tests.pytorch.support import named, spoiling

BACKENDS = ["eager", "inductor", "onnxruntime"]
SIZES = [pytest.param(False, id="tiny"), pytest.param(True, id="trained", marks=pytest.mark.models)]


def cases():
    for name in architectures.ALL:
        for backend in BACKENDS:
            slow = [] if backend == "eager" else [pytest.mark.long]
            yield pytest.param(name, backend, False, id=f"{name}-{backend}-tiny", marks=slow)
            yield pytest.param(
                name, backend, True, id=f"{name}-{backend}", marks=pytest.mark.models
            )


def assert_nearly_all_judged(model, args, kwargs, backend):
    with torch.no_grad():
        report = assert_conforms(model, args, kwargs, backend, timeout=900)
    print(f"\n{report}")
    assert report.nodes_judged >= 0.95 * report.nodes_total


@pytest.mark.parametrize(("name", "backend", "is_trained"), list(cases()))
def test_a_model_conforms(name, backend, is_trained):
    assert_nearly_all_judged(*architectures.ALL[name](is_trained), backend)


@pytest.mark.parametrize("is_trained", SIZES)
@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_dinov2_conforms_under_autocast(backend, is_trained):
    model, args, kwargs = architectures.dinov2(is_trained)
    with torch.autocast("cpu", torch.bfloat16):
        assert_nearly_all_judged(model, args, kwargs, backend)


@pytest.mark.parametrize("is_trained", SIZES)
def test_an_epsilon_that_a_backend_changes_is_put_down_to_its_norm(is_trained):
    model, args, _ = architectures.dinov2(is_trained)
    victim = model.encoder.layer[1].norm2
    with torch.no_grad():
        victim.weight[0] += 0.125  # in a tiny model all norms have the same weights

    def backend(graph, inputs):
        given = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def spoil(nodes):
            for node in named(nodes, "layer_norm"):
                weight = given.get(node.args[2]) if len(node.args) == 5 else None
                if weight is not None and torch.equal(weight, victim.weight):
                    node.update_arg(4, 1e-5)

        return spoiling(spoil)(graph, inputs)

    report = check(model, args, backend=backend)
    assert (report.verdict, report.node.module) == ("violation", "encoder.layer.1.norm2")
