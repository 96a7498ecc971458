"""What the CPU ran in a device's place is never put down to the device."""

import json
import os
from types import SimpleNamespace

import onnxruntime
import pytest

from refgraph import InputError
from refgraph.backends.adapters import for_onnxruntime, for_openvino
from refgraph.backends.worker_main import Server
from refgraph.check import check
from refgraph.cli import main
from tests import support
from tests.check.common import X, line_of_nodes

GPU, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
ON_GPU = {"backend": "onnxruntime", "options": {"provider": GPU}}
COMMAND = ["--backend", "onnxruntime", "--option", f"provider={GPU}", "--json", "report.json"]
NO_ENTRIES = ["--known-failures", "none.toml"]


class InProcess:
    """In a worker's place, so that the adapter sees the mock."""

    was_quick, version = True, None

    def __init__(self, target, seconds, memory):
        self.server = Server(target.load())

    def call(self, request, meanwhile=()):
        return self.server.answer(request)

    start = close = retire = lambda _: None


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A provider that claims every node but those of the operators in `lacks`."""
    state = SimpleNamespace(starts=True, lacks={"Tanh"}, name=GPU, asked=[])

    class Session(onnxruntime.InferenceSession):
        def __init__(self, source, options, providers, **how):
            state.asked += providers
            super().__init__(source, options, [CPU], **how)

        def get_providers(self):
            return [state.name, CPU] if state.starts else [CPU]

        def get_provider_graph_assignment_info(self):
            nodes = [x for p in super().get_provider_graph_assignment_info() for x in p.get_nodes()]
            return [
                SimpleNamespace(
                    ep_name=CPU if x.op_type in state.lacks else state.name, get_nodes=[x].copy
                )
                for x in nodes
            ]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [state.name, CPU])
    monkeypatch.setattr("refgraph.backends.backend.Worker", InProcess)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "none.toml").write_text("format = 1")
    return state


def test_a_provider_that_is_listed_but_does_not_start_is_bad_usage(gpu):
    gpu.starts = False
    with pytest.raises(InputError, match=f"{GPU} did not start"):
        check(line_of_nodes(), **ON_GPU)


@pytest.mark.parametrize(
    ("precision", "given", "passed"),
    [
        (None, {}, {"use_tf32": "0"}),
        ("float16", {"device_id": "1"}, {"use_tf32": "0", "device_id": "1"}),
        ("tf32", {}, {"use_tf32": "1"}),
        ("tf32", {"use_tf32": "0"}, {"use_tf32": "0"}),
    ],
)
def test_the_provider_gets_its_options_and_tf32_only_on_request(gpu, precision, given, passed):
    options = {"provider": GPU, "level": "basic", **given}
    check(line_of_nodes(), backend="onnxruntime", options=options, precision=precision, quick=True)
    assert gpu.asked and all(one == (GPU, passed) for one in gpu.asked)


@pytest.mark.parametrize(("precision", "override"), [(None, "0"), ("tf32", None)])
def test_tensorrt_has_tf32_switched_off_by_its_variable(gpu, monkeypatch, precision, override):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "TF32" not in k})
    gpu.name = "TensorrtExecutionProvider"
    options = {"provider": gpu.name, "trt_fp16_enable": "0"}
    check(line_of_nodes(), backend="onnxruntime", options=options, precision=precision, quick=True)
    assert gpu.asked[-1] == (gpu.name, {"trt_fp16_enable": "0"})
    assert os.environ.get("NVIDIA_TF32_OVERRIDE") == override


@pytest.mark.parametrize(
    "command",
    [["conform", "--only", "vectors/Abs"], ["fuzz", "--graphs", "1", "--seed", "1", "--jobs", "1"]],
)
def test_the_suite_and_a_campaign_switch_tf32_on_too(gpu, command):
    main([*command, *COMMAND, "--precision", "tf32", *(NO_ENTRIES if "conform" in command else [])])
    assert gpu.asked and all(one == (GPU, {"use_tf32": "1"}) for one in gpu.asked)


def test_the_cpu_would_ignore_a_misspelt_option_so_it_is_refused():
    with pytest.raises(InputError, match="has no option 'levle'"):
        check(line_of_nodes(), backend="onnxruntime", options={"provider": CPU, "levle": "basic"})


def test_nodes_left_to_the_cpu_are_listed_and_not_judged(gpu):
    report = check(line_of_nodes(), **ON_GPU)
    assert (report.verdict, report.nodes_judged, report.nodes_total) == ("conforms", 3, 4)
    assert ("on the CPU", "Tanh 'third'") in report.lines()
    assert [node["outputs"] for node in report.to_json()["on_cpu"]] == [["c"]]


@pytest.mark.parametrize(
    ("body", "on_cpu"),
    [
        ("a = Tanh(x)  b = Sin(a)  y = Tanh(b)", ["a", "y"]),
        ("k = Constant<value = float {2}>()  a = Sin(k)  y = Add(a, x)", ["a"]),  # folded
        ("a = Mish(x)  y = Sin(a)", ["a"]),  # expanded, with a Tanh
        ("a = Identity(x)  y = Sin(a)", []),
    ],
)
def test_nodes_are_traced_without_names_and_through_rewrites(gpu, body, on_cpu):
    report = check(support.parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), **ON_GPU)
    assert [node.outputs[0] for node in report.on_cpu] == on_cpu


def test_a_provider_that_takes_no_node_was_not_tested(gpu):
    gpu.lacks = {"Neg", "Sin", "Tanh", "Add"}
    report = check(line_of_nodes(), **ON_GPU)
    assert report.verdict == "unsupported" and "left every node to the CPU" in report.reason


def test_an_old_onnxruntime_may_leave_nothing_to_the_cpu(monkeypatch):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *args, **how: real(*args, **how))
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this build has no provider but the CPU's")
    with pytest.raises(NotImplementedError, match="fallback to CPU"):
        for_onnxruntime.prepare(line_of_nodes(), provider="AzureExecutionProvider")


@pytest.mark.long
def test_the_suite_gives_no_credit_for_an_operator_on_the_cpu(gpu, tmp_path, capsys):
    gpu.lacks = {"Add"}
    main(["conform", *COMMAND, *NO_ENTRIES, "--only", "orders", "--only", "vectors/Add"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["totals"]["conforms"] and not report["operators"]["Add"]["conforms"]
    assert any("Add" in result["on_cpu"] for result in report["results"])
    assert "\non the CPU" in capsys.readouterr().out


def test_a_campaign_does_not_cover_an_operator_on_the_cpu(gpu, tmp_path):
    few = ["--operators", "Tanh,Sin", "--without", "calls,control_flow,buffers,motifs"]
    main(["fuzz", *COMMAND, *few, "--graphs", "16", "--seed", "1", "--jobs", "1"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert "Tanh" in report["on_cpu"]
    assert report["coverage"]["operators"].keys() & {"Tanh", "Sin"} == {"Sin"}


def test_the_version_is_that_of_the_onnxruntime_that_ran(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(
        "from unittest.mock import Mock\n__version__ = '9.9.9'\n"
        "def __getattr__(name): return Mock()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = support.parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    assert check(model, backend="onnxruntime").version == "9.9.9"


@pytest.mark.parametrize("device", ["AUTO:CPU", "HETERO:CPU"])
def test_openvino_may_reach_the_device_through_a_virtual_one(device):
    for_openvino.check_setup(device)
    assert len(for_openvino.prepare(line_of_nodes(), device)({"x": X})) == 1


@pytest.mark.parametrize("device", ["AUTO:GPU,CPU", "HETERO:GPU.1,CPU"])
def test_openvino_may_not_put_the_cpu_in_the_device_s_place(device, monkeypatch):
    compiled = for_openvino._compiled
    monkeypatch.setattr(for_openvino, "_compiled", lambda model, *_: compiled(model, "CPU", "f32"))
    with pytest.raises(NotImplementedError, match=r"GPU.* left some or all of the model to CPU"):
        for_openvino.prepare(line_of_nodes(), device)({"x": X})
