"""`Module`: tensors, and a `forward` that uses them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import GenericAlias
from typing import Any, Self, dataclass_transform

from refgraph.driver import Buffer, Device
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef
from refgraph.graph.kernels import PathLike
from refgraph.graph.weights import as_registry
from refgraph.trace import CompiledCallable, StagedGraph, Tensor, model_weights, stage, state_dicts
from refgraph.trace.defaults import defaults
from refgraph.trace.frames import current_frame
from refgraph.trace.pytrees import Layer

__all__ = ["Module", "module_dataclass"]


class Module(Layer):
    """A layer or a model. Every tensor in its attributes, lists and dicts is a parameter, named by
    the path that leads to it."""

    __class_getitem__: Any = classmethod(GenericAlias)  # for `Module[[Tensor], Tensor]`

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no `forward`")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model_weights.adopt(self, current_frame())
        return self.forward(*args, **kwargs)

    @property
    def parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((path, x) for path, x in model_weights.below(self) if isinstance(x, Tensor))

    @property
    def descendants(self) -> Iterator[tuple[str, "Module"]]:
        return ((path, x) for path, x in model_weights.below(self) if isinstance(x, Module))

    @property
    def local_parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((str(key), x) for key, x in model_weights.members(self) if isinstance(x, Tensor))

    @property
    def children(self) -> Iterator[tuple[str, "Module"]]:
        return ((str(key), x) for key, x in model_weights.members(self) if isinstance(x, Module))

    @property
    def device(self) -> Device:
        """The one that was set; otherwise that of the first parameter, or the default."""
        first = next((tensor.device for _, tensor in self.parameters), None)
        return defaults(None, vars(self).get("device") or first)[1]

    @device.setter
    def device(self, value: Device | DeviceRef | None) -> None:
        vars(self)["device"] = value

    def to(self, target: Device | DeviceRef) -> Self:
        """Moves the parameters, and gives the module itself."""
        moved = {tensor: tensor.to(target) for _, tensor in self.parameters}
        _replace(self, {path: moved[tensor] for path, tensor in self.parameters})
        for module in (self, *(module for _, module in self.descendants)):
            vars(module)["device"] = target
        return self

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.parameters)

    def load_state_dict(self, state: Any, strict: bool = True, *, auto_cast: bool = False) -> None:
        """Replaces the parameters from a dict or a safetensors file: all, or on an error none.

        With `strict`, a name that is missing or unknown is an error. `auto_cast` converts between
        float32 and bfloat16.
        """
        loaded: dict[
            tuple[Tensor, int], Tensor
        ] = {}  # what was tied stays so, if it gets one value
        tensors = {}
        for path, old, given in state_dicts.match_state(
            self.parameters, as_registry(state), strict
        ):
            buffer = Buffer._around(state_dicts.checked(path, old, given, auto_cast), old.device)
            tensors[path] = loaded.setdefault((old, id(given)), Tensor.from_dlpack(buffer))
        _replace(self, tensors)

    def trace(
        self,
        *input_types: Any,
        name: str | None = None,
        custom_extensions: Iterable[PathLike] = (),
        allow_subgraphs: bool = True,
    ) -> StagedGraph:
        """Stages `forward`. The graph has the parameters' names, not their values."""
        return stage(
            self, name=name, custom_extensions=custom_extensions, allow_subgraphs=allow_subgraphs
        )(*input_types)

    def compile(
        self,
        *input_types: Any,
        weights: Any = None,
        session: InferenceSession | None = None,
        name: str | None = None,
        custom_extensions: Iterable[PathLike] = (),
        auto_cast: bool = False,
        allow_subgraphs: bool = True,
    ) -> CompiledCallable:
        """Stages and loads `forward`, with `weights` or else with the parameters' own values."""
        if weights is not None:
            weights = as_registry(weights)
            matched = state_dicts.match_state(self.parameters, weights, strict=False)
            arrays = [
                (path, x, state_dicts.checked(path, x, y, auto_cast)) for path, x, y in matched
            ]
            state_dicts.check_ties(arrays)
            weights = {**weights, **{path: array for path, _, array in arrays}}
        staged = self.trace(
            *input_types,
            name=name,
            custom_extensions=custom_extensions,
            allow_subgraphs=allow_subgraphs,
        )
        return CompiledCallable(staged, weights, session=session)

    def __repr__(self) -> str:
        return model_weights.describe(self)


@dataclass_transform()
def module_dataclass(cls: Any = None, /, *, repr: bool = False, **kwargs: Any) -> Any:
    """`dataclass`, but the class keeps the module's `repr`."""
    decorate: Callable[[Any], Any] = dataclasses.dataclass(repr=repr, **kwargs)
    return decorate if cls is None else decorate(cls)


def _replace(holder: Any, tensors: dict[str, Tensor], path: str = "", above: Any = ()) -> Any:
    """Puts each tensor at its path. Gives the holder, which is a new one if it is a tuple."""
    above, changed = (*above, id(holder)), {}
    for key, member in model_weights.members(holder):
        if isinstance(member, Tensor):
            changed[key] = tensors.get(f"{path}{key}", member)
        elif id(member) not in above:
            changed[key] = _replace(member, tensors, f"{path}{key}.", above)
    if isinstance(holder, tuple):
        items = [changed.get(position, item) for position, item in enumerate(holder)]
        return getattr(holder, "_make", tuple)(items) if changed else holder
    for key, member in changed.items():
        attributes = getattr(holder, "__dict__", {})
        (attributes if key in attributes else holder)[key] = member
    return holder
