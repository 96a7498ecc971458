"""From a module, a function or an ExportedProgram to a program."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn

import refgraph
from refgraph.check import compare
from refgraph.ir import Buffer
from refgraph.torch import assert_conforms, check, load
from refgraph.view import to_html
from tests.pytorch.support import faithful, normal


def squash(x):
    return torch.tanh(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])

    def forward(self, x):
        return squash(self.layers[1](self.layers[0](x)))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, x, scratch):
        self.total += x
        scratch.zero_()
        return self.total * 2


def test_each_call_is_a_node_with_its_module_and_line():
    module, x = Block(), normal(2, 4)
    program = load(module, (x,))
    found = [(node.op, node.metadata["module"]) for node in program.main.nodes]
    assert found == [("linear", "layers.0"), ("native_layer_norm", "layers.1"), ("tanh", "")]
    lines = (inspect.getsourcelines(f)[1] + 1 for f in (Block.forward, Block.forward, squash))
    assert [x.metadata["source"] for x in program.main.nodes] == [f"{__file__}:{n}" for n in lines]
    (y,) = refgraph.compile(program).run({"x": x})
    np.testing.assert_allclose(y, module(x).detach(), atol=1e-6)


def test_the_weights_are_not_copied():
    module = Block()
    constants = load(module, (normal(2, 4),)).main.constants
    assert np.shares_memory(constants["layers.0.weight"], module.layers[0].weight.detach().numpy())


def test_what_it_writes_to_is_a_buffer():
    module = Counter()
    model = refgraph.compile(load(module, (torch.ones(2), torch.ones(3))))
    assert {x.name for x in model.inputs if isinstance(x.type, Buffer)} == {"total", "scratch"}
    feeds = {"x": torch.ones(2), "scratch": torch.ones(3)}
    assert model.run(feeds)[0].tolist() == [4, 4]
    assert feeds["scratch"].tolist() == [0, 0, 0]
    total = torch.full((2,), 5.0)
    assert model.run(feeds | {"total": total})[0].tolist() == [12, 12]
    assert (total.tolist(), module.total.tolist()) == ([6, 6], [1, 1])


def branch_and_loop(x):
    y = torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos() * x, (x,))
    _, z = torch.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a * x), (torch.tensor(0), y))
    return z


def test_cond_and_while_loop_become_regions():
    program = load(branch_and_loop, (normal(3),))
    assert [node.op for node in program.main.nodes if node.regions] == ["If", "Loop"]
    for x in (torch.tensor([1.0, 2, 3]), torch.tensor([-1.0, -2, 1])):
        (z,) = refgraph.compile(program).run({"x": x})
        np.testing.assert_allclose(z, (x.sin() if x.sum() > 0 else x.cos() * x) * x**3, rtol=1e-6)


def test_the_nodes_in_regions_are_judged():
    report = assert_conforms(branch_and_loop, (torch.tensor([1.0, 2, 3]),), backend="eager")
    assert report.nodes_judged == report.nodes_total >= 9
    assert {node.op_type for node in report.unjudged} == {"cos", "mul.Tensor"}


def test_a_dynamic_dim_stays_symbolic_within_its_range():
    rows = torch.export.Dim("rows", min=3, max=9)
    program = load(
        lambda x: x.reshape(2 * x.shape[0], 2) / x.shape[0],
        (normal(4, 4),),
        dynamic_shapes={"x": {0: rows}},
    )
    model = refgraph.compile(program)
    assert model.run({"x": torch.ones(5, 4)})[0].tolist() == [[np.float32(0.2)] * 2] * 10
    with pytest.raises(
        refgraph.InputError, match="is 10 in 'x', and the model was exported for 3 to 9"
    ):
        model.run({"x": torch.ones(10, 4)})


def test_sizes_that_depend_on_values():
    def positive_mean(x):
        kept = x[x > 0]
        return kept.sum() / kept.shape[0], x.amax().item(), None, 3

    for backend in ("eager", faithful):
        report = assert_conforms(positive_mean, (normal(7),), backend=backend)
        assert report.nodes_judged == report.nodes_total


@torch.library.custom_op("refgraph_tests::halves", mutates_args=())
def halves(x: torch.Tensor, shift: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2 + shift, x / 2 - shift


halves.register_fake(lambda x, _: (torch.empty_like(x), torch.empty_like(x)))


@pytest.mark.parametrize("backend", ["eager", faithful])
def test_any_other_operator_is_opaque(backend):
    report = assert_conforms(
        lambda x: torch.mul(*halves(x.exp(), 1.0)), (normal(5),), backend=backend
    )
    assert (report.nodes_judged, report.nodes_total) == (2, 3)
    assert [node.op_type for node in report.unjudged] == ["refgraph_tests.halves.default"]


def test_a_program_is_viewed_and_compared(tmp_path):
    program = load(Block(), (normal(2, 4),))
    to_html(program, tmp_path / "page.html")
    assert "native_layer_norm" in (tmp_path / "page.html").read_text()
    assert 1e-5 < compare(program, precision="bfloat16").error < 0.1


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        (3, (), "expected a module, a function or an ExportedProgram, not int"),
        (squash, {"x": 1}, "the arguments are given in a tuple, not in a dict"),
        (lambda x: x if x.sum() > 0 else -x, (normal(2),), "torch.export cannot trace it: Guard"),
        (lambda x: 1, (normal(2),), "it returns no tensor"),
        (lambda a, b: a.add_(b), (torch.ones(2),) * 2, "'a', which shares memory with 'b'"),
    ],
)
def test_bad_input_is_named(source, args, message):
    with pytest.raises(refgraph.InputError, match=message):
        check(source, args)


def test_an_exported_program_keeps_its_fixed_arguments():
    class Scale(nn.Module):
        def forward(self, x, *, by, shift):
            return x * by + shift

    exported = torch.export.export(Scale(), (normal(3),), {"by": 2, "shift": normal(3)})
    assert_conforms(exported, backend="eager")
    assert_conforms(exported, (normal(3),), {"shift": normal(3, seed=1), "by": 2}, "eager")
    with pytest.raises(refgraph.InputError, match="exported with by=2, not 3"):
        check(exported, (normal(3),), {"by": 3, "shift": normal(3)})
    with pytest.raises(refgraph.InputError, match="'x' has the wrong shape"):
        check(exported, (normal(4),), {"by": 2, "shift": normal(3)})
