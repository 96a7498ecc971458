"""One chain for each device. See `spec/chains.md`."""

from collections.abc import Callable, Iterator, Mapping

from refgraph.graph.type import HOST, DeviceRef
from refgraph.graph.value import ChainValue


class DeviceChains(Mapping[DeviceRef, ChainValue]):
    """The latest chain of each device. Asking for a new device gives it its first chain."""

    def __init__(self, first: Callable[[DeviceRef], ChainValue]) -> None:
        self._first = first
        self._latest = {HOST: first(HOST)}
        self._entries = dict(self._latest)
        self._touched: set[DeviceRef] = set()

    def __getitem__(self, device: DeviceRef) -> ChainValue:
        device = DeviceRef.from_device(device)
        if device not in self._latest:
            self._entries[device] = self._latest[device] = self._first(device)
        return self._latest[device]

    def __setitem__(self, device: DeviceRef, chain: ChainValue) -> None:
        if not isinstance(chain, ChainValue):
            raise TypeError(f"expected a chain, not {chain!r}")
        self._advance(DeviceRef.from_device(device), chain)
        self._touched.update(self._latest)  # the chain may be any other device's

    def __contains__(self, device: object) -> bool:
        return device in self._latest

    def __iter__(self) -> Iterator[DeviceRef]:
        return iter(sorted(self._latest))

    def __len__(self) -> int:
        return len(self._latest)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _advance(self, device: DeviceRef, chain: ChainValue) -> None:
        self._entries.setdefault(device, self[device])
        self._latest[device] = chain
        self._touched.add(device)

    def _threaded(self) -> dict[DeviceRef, ChainValue]:
        """The devices that had an effect, in order, each with the chain that it started from."""
        return {device: self._entries[device] for device in sorted(self._touched)}
