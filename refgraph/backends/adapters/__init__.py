"""The built-in backends and optimisers.

An optimiser's module has `run(model)`. A backend's has `prepare(model)`, which gives a function
from feeds to outputs. They raise NotImplementedError to decline a model. Unless an adapter is
`native`, its text goes into reproducers as it is, so it imports no more than it must.

A module may also have `check_setup`, which gets the options once and raises if they cannot work on
this machine; and `VERSION`, if the backend comes in several distributions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from refgraph.errors import InputError

TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "false",
    "MODULAR_CRASH_REPORTING_ENABLED": "false",
}

_CPU = "CPUExecutionProvider"
_WITH_TF32 = (
    "CUDAExecutionProvider",
    "TensorrtExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
)


@dataclass(frozen=True)
class Adapter:
    module: str
    distribution: str
    """What to install. The report gives its version."""
    options: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    """The values that each option takes; None for any."""
    native: bool = False
    """It gets a graph with its chains and buffers, and not the portable export."""
    reads_files: bool = False
    """A model that is one file is given as a path, which spares two copies of its weights."""
    runs_pytorch: bool = False
    """It gets programs of `aten`, as PyTorch code, and no ONNX model."""
    takes_any_option: bool = False
    also_needs: tuple[str, ...] = ()
    """Other distributions to install."""

    def takes(self, key: str, given: Mapping[str, str]) -> bool:
        """A provider has options of its own, and checks them itself. The CPU's has none."""
        return (
            self.takes_any_option
            or key in self.options
            or ("provider" in self.options and given.get("provider", _CPU) != _CPU)
        )

    def check_options(self, name: str, given: Mapping[str, str]) -> None:
        for key, value in given.items():
            if not self.takes(key, given):
                raise InputError(f"{name} has no option {key!r}; it has {list(self.options)}")
            if (allowed := self.options.get(key)) and value not in allowed:
                raise InputError(f"{name}'s option {key} is one of {list(allowed)}, not {value!r}")

    def at_precision(self, given: Mapping[str, str], precision: str | None) -> Mapping[str, str]:
        """The options with TF32 switched on, if that is the precision and the provider has it."""
        wanted = precision == "tf32" and given.get("provider") in _WITH_TF32
        return {"use_tf32": "1", **given} if wanted else given


BUILT_IN: dict[str, dict[str, Adapter]] = {
    "backend": {
        "onnxruntime": Adapter(
            "for_onnxruntime",
            "onnxruntime",
            {
                "level": ("disable", "basic", "extended", "all"),
                "provider": None,
                "use_tf32": ("0", "1"),
            },
            reads_files=True,
        ),
        "openvino": Adapter(
            "for_openvino", "openvino", {"device": None, "precision": ("f32", "f16", "bf16")}
        ),
        "tract": Adapter("for_tract", "tract"),
        "tvm": Adapter("for_tvm", "apache-tvm", {"pipeline": ("zero", "default")}),
        "iree": Adapter(
            "for_iree",
            "iree-base-compiler",
            {"level": ("O0", "O1", "O2", "O3")},
            also_needs=("iree-base-runtime",),
        ),
        "onnx-reference": Adapter("for_onnx_reference", "onnx"),
        "max": Adapter("for_max", "max", native=True),
        "eager": Adapter("for_eager", "refgraph[torch]", runs_pytorch=True),
        "inductor": Adapter(
            "for_torch_compile",
            "refgraph[torch]",
            {"dynamic": None, "mode": None},
            runs_pytorch=True,
            takes_any_option=True,
        ),
        "refgraph-cpu": Adapter("for_refgraph_cpu", "refgraph", native=True),
        "refgraph-cuda": Adapter(
            "for_refgraph_cuda", "refgraph", {"precision": ("f32", "tf32")}, native=True
        ),
    },
    "optimizer": {
        "onnxscript": Adapter("for_onnxscript", "onnxscript"),
        "onnxsim": Adapter("for_onnxsim", "onnxsim"),
        "onnxslim": Adapter("for_onnxslim", "onnxslim"),
        "onnx-inliner": Adapter("for_onnx_inliner", "onnx"),
        "refgraph": Adapter(
            "for_refgraph_passes",
            "refgraph",
            {"patterns": None, "opset": None, "inline": ("no", "yes")},
        ),
    },
}
