"""`Module`, and a list of modules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from refgraph import graph
from refgraph.driver import Buffer
from refgraph.driver.buffer import Unloaded, is_unloaded
from refgraph.engine import InferenceSession, Model
from refgraph.engine.session import never_loaded
from refgraph.errors import InputError
from refgraph.graph import Graph, Shape, Type, Weight
from refgraph.graph.kernels import PathLike
from refgraph.graph.weights import as_registry
from refgraph.trace import CompiledCallable, bodies, model_weights, pytrees, state_dicts
from refgraph.trace.frames import FRAME, current_frame, setting
from refgraph.trace.staging import Job, StagedGraph
from refgraph.trace.tensor import as_tensors

__all__ = ["LayerList", "Module"]


class Module(model_weights.GraphLayer):
    """A layer or a model. Its attributes hold its weights and layers; `__call__` computes.

    A weight's path is the attributes that lead to its module, then the name that it was made with.
    `state_dict` and `load_state_dict` rename each weight after its path.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = getattr(self, "forward", None)
        if forward is None:
            raise NotImplementedError(f"{type(self).__name__} defines no `__call__` or `forward`")
        return forward(*args, **kwargs)

    @property
    def layer_weights(self) -> dict[str, Weight]:
        """The weights that are attributes of this module itself."""
        return {x._own_name: x for _, x in model_weights.members(self) if isinstance(x, Weight)}

    @property
    def sublayers(self) -> dict[str, "Module"]:
        return {str(key): x for key, x in model_weights.members(self) if isinstance(x, Module)}

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """This module and all below it, each with the prefix of its weights."""
        yield "", self
        yield from (
            (f"{path}.", x) for path, x in model_weights.below(self) if isinstance(x, Module)
        )

    def set_shared_weight(self, name: str, weight: Weight) -> None:
        """The same as assigning it: any weight may be held by several modules."""
        setattr(self, name, weight)

    def raw_state_dict(self) -> dict[str, Weight]:
        """The weights by path."""
        return dict(self._weights())

    def state_dict(self, auto_initialize: bool | None = None) -> dict[str, Any]:
        """The values by path. A weight that has none gets zeros to fill in, which no model accepts
        as they are. With `auto_initialize=True` they are plain zeros, and with False an error."""
        state, kind = {}, Buffer if auto_initialize else Unloaded
        for path, weight in self._name_weights():
            if weight._contents is not None:
                state[path] = Buffer.from_numpy(weight._contents)
            elif auto_initialize is not False and Shape.is_static(weight.shape):
                state[path] = kind.zeros(weight.shape.static_dims, weight.dtype)
            else:
                raise never_loaded(path)
        return state

    def load_state_dict(
        self, state_dict: Any, *, weight_alignment: int | None = None, strict: bool = True
    ) -> None:
        """Takes values from a dict or a safetensors file: all of them, or on an error none.

        With `strict`, a name that is missing or unknown is an error. Alignment changes nothing.
        """
        matched = state_dicts.match_state(self._weights(), as_registry(state_dict), strict)
        matched = [one for one in matched if not is_unloaded(one[2])]
        arrays = [(path, x, state_dicts.checked(path, x, given)) for path, x, given in matched]
        state_dicts.check_ties(arrays)
        self._name_weights()
        for _, weight, array in arrays:
            weight._contents = array

    def build_subgraph(self, name: str, inputs: Sequence[Any], weight_prefix: str = "") -> Graph:
        """Traces the module into a subgraph of the current graph, for `ops.call`.

        `inputs` are examples of its arguments, and may nest; the subgraph takes their values in
        order. Weights whose names start with `weight_prefix` take each call's prefix instead.
        """
        skeleton, leaves = pytrees.split(list(inputs), bodies.is_traced)
        examples = [bodies.value_of(leaf) for leaf in leaves]
        subgraph, frame = Graph.current.add_subgraph(name), current_frame()
        if weight_prefix:
            subgraph._builder.rename = bodies.relative_to(
                weight_prefix, lambda weight: weight.startswith(weight_prefix)
            )
        with subgraph, setting(FRAME, frame and replace(frame, prefix=weight_prefix)):
            values = bodies.like(leaves, bodies.declare_inputs(subgraph, examples))
            _, outputs = pytrees.split(self(*pytrees.fill(skeleton, values)), bodies.is_traced)
            subgraph.output(*as_tensors(outputs))
        return subgraph

    def trace(
        self,
        *input_types: Type,
        name: str | None = None,
        module: graph.Module | None = None,
        custom_extensions: Iterable[PathLike] = (),
        allow_subgraphs: bool = True,
    ) -> Graph:
        """The graph of one call. Inside it, `as_subgraph` makes subgraphs."""
        job = Job(self, name, tuple(custom_extensions), allow_subgraphs, module)
        return StagedGraph(job, (input_types, {})).graph

    def compile(
        self,
        *input_types: Type,
        session: InferenceSession | None = None,
        weights: Any = None,
        name: str | None = None,
        custom_extensions: Iterable[PathLike] = (),
        allow_subgraphs: bool = True,
    ) -> "Model | _WaitingModel":
        """Traces the module and loads it, by default with the values that it has loaded.

        If a deferred layer waits for dims or for its weights' values, the result has `initialize`.
        """
        held = self._name_weights() if weights is None else []
        loaded = {path: one._contents for path, one in held if one._contents is not None}
        registry = as_registry(loaded if weights is None else weights)
        job = Job(self, name, tuple(custom_extensions), allow_subgraphs)
        staged = StagedGraph(job, (input_types, {}))
        if staged._waits(registry):
            return _WaitingModel(staged, registry, session=session)
        needed = staged.weight_types
        for path, _ in held:
            if path in needed and path not in loaded:
                raise never_loaded(path)
        return (session or InferenceSession()).load(staged.graph, weights_registry=registry)

    def __repr__(self) -> str:
        return model_weights.describe(self)


class _WaitingModel(CompiledCallable):
    """Runs as a `Model` does: on flat inputs, giving a list of buffers."""

    def execute(self, *args: Any) -> list[Buffer]:
        return self.execute_raw(*args)

    __call__ = execute


class LayerList(list[Any], Module):
    """Layers named by their positions. Calling it calls each on the result of the one before."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __repr__ = Module.__repr__

    def __init__(self, layers: Iterable[Any] = ()) -> None:
        super().__init__(layers)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self:
            raise InputError("there are no layers to call")
        result = self[0](*args, **kwargs)
        for layer in self[1:]:
            result = layer(result)
        return result
