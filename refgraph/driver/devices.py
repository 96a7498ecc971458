"""Devices. An accelerator is a GPU if CuPy finds one of its number, and is otherwise simulated."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from refgraph.driver import gpus
from refgraph.errors import InputError


@dataclass(frozen=True)
class Device:
    label: str
    id: int

    def __post_init__(self) -> None:
        if not isinstance(self.id, int) or self.id < 0:
            raise InputError(f"a device's id is a non-negative int, not {self.id!r}")

    @staticmethod
    def cpu(id: int = 0) -> "CPU":
        return CPU(id)

    @property
    def is_host(self) -> bool:
        return self.label == "cpu"

    @property
    def devices(self) -> tuple["Device"]:
        """Itself alone. Where MAX gives a mesh of devices, refgraph gives one device."""
        return (self,)

    @property
    def api(self) -> str:
        """What runs its work. A simulated accelerator's is the host's too."""
        return "cuda" if is_gpu(self) else "cpu"

    @property
    def is_compatible(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Waits for copies between Buffers. A run has already finished when `execute` returns."""
        if is_gpu(self):
            with gpus.using(self.id) as stream:
                stream.synchronize()

    def __repr__(self) -> str:
        return f"Device(type={self.label},id={self.id})"


class CPU(Device):
    def __init__(self, id: int = 0) -> None:
        super().__init__("cpu", 0 if id == -1 else id)


class Accelerator(Device):
    """A GPU, real or simulated. The id -1 stands for the first."""

    def __init__(self, id: int = -1) -> None:
        super().__init__("gpu", 0 if id == -1 else id)


def is_gpu(device: Device) -> bool:
    """Whether it is an accelerator that exists."""
    return not device.is_host and device.id < gpus.count()


def accelerator_count() -> int:
    """Simulated devices do not count, so without a GPU a program that picks one picks the CPU."""
    return gpus.count()


def accelerator_api() -> str:
    return Accelerator().api


@dataclass(frozen=True)
class DeviceSpec:
    """Names a device for `load_devices`."""

    id: int
    device_type: Literal["cpu", "gpu"] = "cpu"

    def __post_init__(self) -> None:
        if self.device_type not in ("cpu", "gpu"):
            raise InputError(f"a device's type is 'cpu' or 'gpu', not {self.device_type!r}")

    @staticmethod
    def cpu(id: int = -1) -> "DeviceSpec":
        return DeviceSpec(id, "cpu")

    @staticmethod
    def accelerator(id: int = 0) -> "DeviceSpec":
        return DeviceSpec(id, "gpu")


def scan_available_devices() -> list[DeviceSpec]:
    """The GPUs, or the CPU if there is none."""
    return list(map(DeviceSpec.accelerator, range(accelerator_count()))) or [DeviceSpec.cpu()]


def load_devices(device_specs: Iterable[DeviceSpec]) -> list[Device]:
    kinds = {"cpu": CPU, "gpu": Accelerator}
    return [kinds[spec.device_type](spec.id) for spec in device_specs]
