"""Checking eager kernels and `torch.compile`."""

import copy
import inspect

import pytest
import torch
from torch import nn

import refgraph
from refgraph.torch import assert_conforms, check, load
from tests.pytorch.support import (
    faithful,
    named,
    normal,
    script_of,
    sine_for_tanh,
    spoiling,
    still_fails,
)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        stages = (nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)) for _ in range(3))
        self.stages, self.last = nn.ModuleList(stages), nn.Tanh()

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        return self.last(x)


def scatter_then_clear(x, patch):
    y = torch.slice_scatter(x, patch, 0, 1, 2)
    x.zero_()
    return y


def test_inductor_returns_storage_that_it_has_cleared(tmp_path):
    report = check(scatter_then_clear, (normal(3, 4), normal(1, 4) + 5), out=tmp_path)
    assert report.verdict == "violation"
    assert {report.node.op_type, *report.node.together_with} == {"copy", "slice_scatter"}
    assert report.node.source == f"{__file__}:{inspect.getsourcelines(scatter_then_clear)[1] + 2}"
    assert report.reproducer_nodes <= 3 and still_fails(report)
    assert "refgraph" not in script_of(report) and script_of(report).count("\n") < 30


def test_inductor_may_keep_a_float16_value_in_float32():
    def sine_of_tangent(x):
        return torch.sin(torch.tan(x))

    x = normal(512).half()
    assert (sine_of_tangent(x) - torch.compile(sine_of_tangent)(x)).abs().max() > 0.1
    assert_conforms(sine_of_tangent, (x,))


def test_a_fault_is_put_down_to_its_module_and_the_finding_has_no_weights(tmp_path):
    module = Net()
    report = check(module, (normal(2, 6),), backend=sine_for_tanh, out=tmp_path)
    assert (report.verdict, report.node.op_type, report.node.module) == (
        "violation",
        "tanh",
        "last",
    )
    assert report.node.source.startswith(f"{__file__}:")
    assert report.reproducer_holds == "none of the real weights and inputs"
    assert all(__file__.encode() not in x.read_bytes() for x in report.reproducer.iterdir())
    assert still_fails(report)


@pytest.mark.parametrize("spelling", ["native_layer_norm", "function layer_norm"])
def test_a_changed_epsilon_is_found_in_either_spelling(spelling, tmp_path):
    """Only a derived program has the first, and only the user's own code the second."""

    def spoil(nodes):
        for node in named(nodes, spelling)[1:2]:
            node.update_arg(4, 1e-4)

    report = check(Net(), (normal(2, 6),), backend=spoiling(spoil), out=tmp_path)
    assert (report.verdict, report.node.module) == ("violation", "stages.1.1")
    assert report.reproducer_nodes == 2
    assert report.reproducer_holds == "none of the real weights and inputs"


def test_a_fault_that_needs_writes_through_a_view_is_reduced(tmp_path):
    def halve_a_row(x):
        y = x.exp().sqrt()
        y[0].div_(2)
        return (y + 1).log()

    report = check(halve_a_row, (normal(2, 3),), backend=dropping_writes, out=tmp_path)
    assert (report.verdict, report.node.op_type) == ("violation", "div_")
    assert report.node.source == f"{__file__}:{inspect.getsourcelines(halve_a_row)[1] + 2}"
    assert report.reproducer_nodes == 1 and ".div_(2)" in script_of(report)


def dropping_writes(graph, inputs):
    def spoil(nodes):
        for node in named(nodes, "div_"):
            node.target = "div"

    return spoiling(spoil)(graph, inputs)


def test_a_fault_that_shows_only_when_fused():
    def spoil(nodes):
        for node in named(nodes, "exp"):
            if len(node.users) == 1 and named(node.users, "neg"):
                node.op, node.target = "call_function", torch.expm1

    report = check(lambda x: x.sin().exp().neg().cos(), (normal(9),), backend=spoiling(spoil))
    assert (report.verdict, report.node.op_type, report.node.together_with) == (
        "violation",
        "neg",
        ("exp",),
    )


def ignoring_strides(graph, _):
    def contiguous(x):
        return x.as_strided(x.shape, torch.empty(x.shape).stride())

    return lambda *inputs: graph(*map(contiguous, inputs))


@pytest.mark.parametrize("x", [normal(4, 6).t(), normal(4, 12)[:, 1::2]])
def test_an_argument_keeps_its_strides_into_the_finding(x, tmp_path):
    assert_conforms(torch.exp, (x.contiguous(),), backend=ignoring_strides)
    report = check(lambda x: x.exp() + 1, (x,), backend=ignoring_strides, out=tmp_path)
    assert report.verdict == "violation" and report.reproducer_nodes == 1
    assert ".as_strided(" in script_of(report) and still_fails(report)


def wrong_when_dynamic(graph, inputs):
    is_dynamic = any(isinstance(x, torch.SymInt) for x in inputs)
    return (sine_for_tanh if is_dynamic else faithful)(graph, inputs)


def marked(x):
    torch._dynamo.mark_dynamic(x, 0)
    return x


@pytest.mark.parametrize(
    ("x", "how"),
    [
        (normal(5), {"options": {"dynamic": True}}),
        (normal(5), {"dynamic_shapes": {"x": {0: torch.export.Dim.AUTO}}}),
        (normal(5), {"samples": {"longer": (normal(7),)}}),
        (marked(normal(5)), {}),
    ],
)
def test_a_fault_that_needs_dynamic_shapes(x, how, tmp_path):
    def f(x):
        return (x * 2).tanh() + x.shape[0]

    assert_conforms(f, (normal(5),), backend=wrong_when_dynamic, quick=True)
    report = check(f, (x,), backend=wrong_when_dynamic, out=tmp_path, **how)
    assert (report.verdict, report.node.op_type, report.reproducer_nodes) == (
        "violation",
        "tanh",
        1,
    )
    assert still_fails(report)


def test_a_sample_that_takes_another_branch_is_refused():
    def f(x):
        return x.exp() if x.shape[0] % 2 else x.sin()

    with pytest.raises(refgraph.InputError, match="even takes another way"):
        check(f, (normal(5),), backend="eager", samples={"even": (normal(6),)})


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x.forward])
def test_what_is_compiled_already_is_checked_with_its_own_settings(wrap):
    compiled = torch.compile(wrap(Net()), backend=wrong_when_dynamic, dynamic=True)
    report = check(compiled, (normal(2, 6),), quick=True)
    assert (report.verdict, report.subject, report.node.module) == (
        "violation",
        "wrong_when_dynamic",
        "last",
    )


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.seen = nn.BatchNorm1d(3), 0, []

    def forward(self, batch, *, scale):
        self.calls += 1
        self.seen.append(self.calls)
        batch["x"].mul_(scale)
        return {"y": self.norm(batch["x"]), "more": [batch["extra"][0] + self.calls, None]}


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_module_and_the_arguments_are_left_unchanged(backend):
    module, batch = Stateful(), {"x": normal(5, 3), "extra": (normal(2).requires_grad_(),)}
    state, x, mean = (
        copy.deepcopy(module.state_dict()),
        batch["x"].clone(),
        module.norm.running_mean,
    )
    report = assert_conforms(module, (batch,), {"scale": 2.0}, backend)
    assert report.nodes_judged == report.nodes_total
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(batch["x"], x) and module.norm.running_mean is mean
    assert (module.calls, module.seen, module.training) == (0, [], True)


def test_a_function_may_use_a_module_with_state():
    norm = nn.BatchNorm1d(3)
    report = check(lambda x: norm(x).tanh(), (normal(5, 3),), backend="eager")
    assert report.verdict == "conforms" and norm.num_batches_tracked == 0


def test_a_backend_that_writes_to_an_input_is_wrong(tmp_path):
    report = check(torch.exp, (normal(4),), backend=clearing_inputs, out=tmp_path)
    assert (report.verdict, report.failure) == ("violation", "changed_feeds")
    assert still_fails(report)


def clearing_inputs(graph, _):
    return lambda x: (graph(x), x.zero_())[0]


def failing_on_tanh(graph, _):
    if named(graph.graph.nodes, "tanh"):
        raise ValueError("no tanh today")
    return graph.forward


def test_a_compiler_that_raises_has_crashed_even_if_errors_are_suppressed():
    with torch._dynamo.config.patch(suppress_errors=True):
        report = check(Net(), (normal(2, 6),), backend=failing_on_tanh)
    assert (report.verdict, report.node.module) == ("crash", "last")
    assert "ValueError: no tanh today" in report.reason


def broken_in_two(x):
    y = x.tanh()
    torch._dynamo.graph_break()
    return y.exp()


def test_a_graph_break_is_no_pass_and_hides_no_fault():
    report = check(broken_in_two, (normal(4),), backend=faithful)
    assert report.verdict == "unsupported" and "eagerly" in report.reason
    report = check(broken_in_two, (normal(4),), backend=sine_for_tanh)
    assert (report.verdict, report.node.op_type) == ("violation", "tanh")


@pytest.mark.parametrize(
    "setting",
    [
        lambda: torch._dynamo.config.patch(disable=True),
        lambda: torch._dynamo.config.patch(recompile_limit=0),
        lambda: torch.compiler.set_stance("force_eager"),
    ],
)
def test_a_compiler_that_is_switched_off_is_no_pass(setting):
    with setting():
        report = check(Net(), (normal(2, 6),), backend=faithful)
    assert report.verdict == "unsupported" and "eagerly" in report.reason


def test_a_function_that_is_kept_from_the_compiler_is_no_pass():
    kept = torch.compiler.disable(lambda x: x.exp())
    report = check(lambda x: kept(x) + 1, (normal(3),), backend=faithful)
    assert report.verdict == "unsupported"


def test_the_users_own_compilation_does_not_stand_in():
    def smooth(x):
        return x.tanh().exp()

    for f, verdict in ((smooth, "conforms"), (broken_in_two, "unsupported")):
        torch.compile(f, backend=faithful)(normal(4))
        assert check(f, (normal(4),), backend=faithful, quick=True).verdict == verdict


def test_every_check_of_one_function_compiles_it():
    for size in range(2, 4 + torch._dynamo.config.recompile_limit):
        assert_conforms(torch.tanh, (normal(size),), backend=faithful, quick=True)
    assert check(torch.tanh, (normal(2),), backend=sine_for_tanh).verdict == "violation"


def test_autocast_is_part_of_what_is_checked():
    module, x = Net(), normal(2, 6)
    with torch.autocast("cpu", torch.bfloat16):
        assert assert_conforms(module, (x,), backend="eager").sensitivity > 1e-3
        assert check(module, (x,), backend=sine_for_tanh).node.module == "last"


def test_results_from_elsewhere_are_judged():
    module, x = Net(), normal(2, 6)
    assert_conforms(module, (x,), outputs=module(x))
    assert check(module, (x,), outputs=module(x) * 1.01).verdict == "violation"


def test_a_loaded_program_is_checked_like_any_other():
    report = refgraph.check.check(load(Net(), (normal(2, 6),)), backend=sine_for_tanh)
    assert (report.verdict, report.node.module) == ("violation", "last")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"backend": "indcutor"}, "neither one of refgraph's nor of torch.compile's: .*inductor"),
        ({"options": {"no_such": 1}}, "Unexpected optimization option no_such"),
        ({"options": {"fullgraph": False}}, "always compiles the whole graph"),
        ({"backend": "eager", "options": {"mode": "default"}}, "eager has no option 'mode'"),
        ({"optimizer": "onnxsim"}, "an optimizer takes an ONNX model"),
    ],
)
def test_a_bad_backend_is_named(how, message):
    with pytest.raises(refgraph.InputError, match=message):
        check(torch.exp, (normal(2),), **how)
