"""The domain `aten` against eager PyTorch. `opinfo.py` has the command for all of its samples."""

import inspect
import operator
import re
from pathlib import Path

import pytest
import torch

from refgraph._shipped import VECTORS
from refgraph.fuzz import case
from refgraph.fuzz.conformance import vectors
from refgraph.fuzz.generator import aten
from refgraph.ir import Port, Program, Region
from refgraph.onnx import from_proto, to_proto
from refgraph.oracle import judge
from refgraph.pytorch import nodes
from refgraph.pytorch.nodes import NotDefined, Ref
from tests.pytorch import opinfo
from tests.pytorch.opinfo import DEFINED

SPEC = (Path(__file__).parents[2] / "spec/pytorch.md").read_text(encoding="utf-8")
SAMPLES = 6
"""Of each entry and dtype."""

ops = torch.ops.aten


def listed(heading):
    """The names in the first column of a section's table."""
    section = SPEC.partition(f"# {heading}\n")[2].partition("\n#")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([\w.]+)`", cell)}


def test_every_operator_agrees_on_pytorch_s_own_samples():
    sweep = opinfo.Sweep()
    for entry in opinfo.entries().values():
        for dtype in opinfo.DTYPES:
            for one in opinfo.cases(entry, dtype, SAMPLES):
                sweep.add(one)
    assert sweep.faults == []
    assert sweep.unmet() == set()


def test_each_exception_has_its_reason():
    assert opinfo.EXCEPTIONS.keys() == listed("Exceptions")


def test_core_aten_is_defined_or_listed():
    names = {schema.name.partition("::")[2] for schema in torch._C._jit_get_all_schemas()}
    packets = (getattr(ops, name, None) for name in names)
    packets = [one for one in packets if isinstance(one, torch._ops.OpOverloadPacket)]
    overloads = (getattr(packet, name) for packet in packets for name in packet.overloads())
    core = {nodes.name_of(one) for one in overloads if torch.Tag.core in one.tags}
    forward = {name for name in core if "backward" not in name}
    assert (len(core), len(forward)) == (193, 186)
    assert forward - DEFINED.keys() == listed("Not defined")


def test_arguments_have_pytorch_s_names_and_defaults():
    for name in (name for name in DEFINED if not name.startswith("sym.")):
        theirs = {nodes._our_name(one.name): one for one in nodes.target_of(name)._schema.arguments}
        for key, argument in DEFINED[name].signature.arguments.items():
            default, own = theirs[key].default_value, argument.parameter.default
            if not theirs[key].has_default_value():
                assert own in (inspect.Parameter.empty, None, True), (name, key)
            elif isinstance(default, list):
                assert set(own) == set(default), (name, key)
            else:
                assert own == default or (name, key) == ("randperm", "dtype"), (name, key)


def test_eager_passes_every_vector():
    """They include the examples on the pages, and the operators on numbers."""
    for vector in vectors.read(VECTORS / "pytorch/aten.jsonl"):
        if not re.match(r"aten\.(_assert|sym_constrain)", vector.rule):  # these give nothing
            results = opinfo.run_eagerly(vector.case.program, vector.case.feeds)
            assert vector.objection(results) is None, vector.id


def test_eager_runs_generated_graphs_and_conforms():
    cases = [case(seed, aten.OPTIONS) for seed in range(150)]
    verdicts = [judge(*one, opinfo.run_eagerly(*one)).verdict for one in cases]
    assert "violation" not in verdicts and verdicts.count("conforms") > 135


X, N = Ref("x"), Ref("n", number=True)


@pytest.mark.parametrize(
    ("target", "args", "kwargs"),
    [
        (ops.add.Tensor, (X, 0.1), {"alpha": N}),
        (ops.sub.Tensor, (True, X), {"alpha": 2}),
        (
            ops.expand.default,
            (
                X,
                [N, -1, N],
            ),
            {},
        ),
        (ops.index_put.default, (X, [None, Ref("i")], Ref("v"), True), {}),
        (ops.native_layer_norm.default, (X, [N], None, Ref("b"), 1e-12), {}),
        (ops.upsample_nearest2d.vec, (X, None, [0.1, 2.0]), {}),
        (ops.full.default, ([], float("-inf")), {"dtype": torch.bfloat16}),
        (ops.clone.default, (X,), {"memory_format": torch.channels_last}),
        (ops._to_copy.default, (X,), {"device": torch.device("cuda:1")}),
        (operator.floordiv, (7, N), {}),
    ],
)
def test_a_call_comes_back_from_a_file_as_it_was(target, args, kwargs):
    node = nodes.to_node(target, args, kwargs, ["y"])
    main = Region("g", tuple(map(Port, dict.fromkeys(node.reads))), (node,), (Port("y"),))
    (read,) = from_proto(to_proto(Program(main, opsets={"aten": 1}))).main.nodes
    assert repr(nodes.to_call(read)) == repr(nodes.Call(target, args, kwargs))


@pytest.mark.parametrize(
    ("target", "args", "kwargs", "outputs", "reason"),
    [
        (ops.lgamma.default, (X,), {}, ["y"], "has no definition"),
        (ops.mul.Tensor, (X, 1j), {}, ["y"], "other = 1j"),
        (ops.full.default, ([2], 1), {"layout": torch.sparse_coo}, ["y"], "dense"),
        (ops.as_strided.default, (X, [1], [1]), {}, ["y"], "not contiguous"),
        (ops._embedding_bag.default, (X, X, X), {}, ["y", "", "z", ""], "only 1 of the results"),
    ],
)
def test_a_call_without_a_meaning_says_why(target, args, kwargs, outputs, reason):
    with pytest.raises(NotDefined, match=reason):
        nodes.to_node(target, args, kwargs, outputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_oracle_has_power_over_a_norm_s_epsilon(dtype):
    x = torch.randn(5, 384, dtype=dtype, generator=torch.Generator().manual_seed(0))
    right, wrong = (
        opinfo.case_of(ops.native_layer_norm.default, (x, [384], None, None, eps), {}, dtype)
        for eps in (1e-6, 1e-5)
    )
    assert judge(right.program, right.feeds, right.results).verdict == "conforms"
    assert judge(right.program, right.feeds, wrong.results).verdict == "violation"
