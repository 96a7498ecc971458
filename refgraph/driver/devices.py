"""Devices. Each is only a label: all memory is the host's, so any number of them exist."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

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
    def api(self) -> str:
        """What runs its work. A simulated accelerator's is the host's too."""
        return "cpu"

    @property
    def is_compatible(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Returns at once: a run has finished when `execute` returns."""

    def __repr__(self) -> str:
        return f"Device(type={self.label},id={self.id})"


class CPU(Device):
    def __init__(self, id: int = 0) -> None:
        super().__init__("cpu", 0 if id == -1 else id)


class Accelerator(Device):
    """A simulated GPU. The id -1 stands for the first."""

    def __init__(self, id: int = -1) -> None:
        super().__init__("gpu", 0 if id == -1 else id)


def accelerator_count() -> int:
    """Simulated devices do not count, so a program that picks the best device picks the CPU."""
    return 0


def accelerator_api() -> str:
    return CPU().api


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
    """Only the CPU, as for `accelerator_count`."""
    return [DeviceSpec.cpu()]


def load_devices(device_specs: Iterable[DeviceSpec]) -> list[Device]:
    kinds = {"cpu": CPU, "gpu": Accelerator}
    return [kinds[spec.device_type](spec.id) for spec in device_specs]
