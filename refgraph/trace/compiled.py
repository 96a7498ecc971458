"""`compile`: from a function on tensors to one that runs its graph."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from refgraph.driver import Buffer, DLPackArray
from refgraph.driver.buffer import memory_of
from refgraph.engine import InferenceSession, Model
from refgraph.engine.planning.cache import Recent
from refgraph.engine.session import weights_from
from refgraph.errors import InputError
from refgraph.graph import SymbolicDim, TensorType
from refgraph.graph.kernels import PathLike
from refgraph.graph.weights import as_registry
from refgraph.trace import model_weights, pytrees, state_dicts
from refgraph.trace._fingerprints import Fingerprint, Reader, digest
from refgraph.trace.layout import TensorLayout
from refgraph.trace.pytrees import Slot
from refgraph.trace.staging import StagedGraph, stage
from refgraph.trace.tensor import Tensor

MAX_VARIANTS = 8
"""How many lists of sizes a function with deferred layers keeps a loaded graph for."""


def compile(
    fn: Callable[..., Any],
    *,
    weights: Any = None,
    name: str | None = None,
    custom_extensions: Iterable[PathLike] = (),
    allow_subgraphs: bool = True,
    session: InferenceSession | None = None,
) -> Callable[..., "CompiledCallable"]:
    """Like `stage`, but the result runs. `weights` is a dict or a safetensors file; without it,
    modules supply the values that they hold."""
    staging = stage(
        fn, name=name, custom_extensions=custom_extensions, allow_subgraphs=allow_subgraphs
    )
    return lambda *args, **kwargs: CompiledCallable(
        staging(*args, **kwargs), weights, session=session
    )


class CompiledCallable:
    """A staged function with its weights. Call it as the function itself would be called."""

    def __init__(
        self, staged: StagedGraph, weights: Any = None, *, session: InferenceSession | None = None
    ) -> None:
        self._staged, self._session = staged, session or InferenceSession()
        self._weights, self._given = dict(as_registry(weights)), weights is not None
        self._given_names = frozenset(self._weights)
        self._settled = False
        """Whether it has been initialised or run."""
        self._weight_types: dict[str, TensorType] | None = None
        self._variants: Recent[tuple[StagedGraph, Model]] = Recent(MAX_VARIANTS)
        self._constants: Counter[Hashable] = Counter()
        self._lock = threading.Lock()
        if not staged._waits(self._weights if self._given else staged._values):
            self._variant({})

    @property
    def weights(self) -> Mapping[str, Any]:
        """The registry, read-only once loaded. Deferred layers add theirs when dims are bound."""
        return MappingProxyType(self._weights)

    @property
    def in_layouts(self) -> list[TensorLayout]:
        return self._staged.in_layouts

    @property
    def out_layouts(self) -> list[TensorLayout]:
        return self._staged.out_layouts

    @property
    def engine_model(self) -> Model:
        return self._variant({})[1]

    def initialize(
        self, initializer: Callable[[str, TensorType], Any] | None = None, /, **sizes: int
    ) -> Mapping[str, Any]:
        """Binds the open dims before the first run, and gives `weights`.

        A weight that neither the caller nor the model gave gets `initializer(name, type)`. Without
        an initializer it gets the value that its module made; if there is none, that is an error.
        """
        if not self._settled:
            self._fill(initializer, sizes)
        elif initializer:
            raise InputError("the weights are settled already, by a run or by `initialize`")
        self._variant(sizes)
        self._settled = True
        return self.weights

    def _fill(
        self, initializer: Callable[[str, TensorType], Any] | None, sizes: dict[str, int]
    ) -> None:
        staged = self._staged.bind(**sizes) if self._staged.open_dims else self._staged
        if staged.open_dims:
            raise InputError(f"`initialize` also needs the sizes of the dims {staged.open_dims}")
        types = staged.weight_types
        missing = [name for name in types if name not in self._given_names]
        held = {path for path, _ in model_weights.weights_below(staged._job.model)}
        unknown = sorted(self._given_names - types.keys() - held)
        if missing and unknown:  # a spare name does no harm, unless it was meant for one of these
            raise InputError(
                f"a value is given for {state_dicts.some(unknown)}, which the model does not have,"
                f" and none for {state_dicts.some(missing)}; correct the name, or leave it out"
            )
        made = {}
        for name in missing:
            if initializer and (name in staged._deferred_weights or name not in staged._values):
                made[name] = initializer(name, types[name])
                self._variants = Recent(MAX_VARIANTS)
            elif name not in staged._values:
                raise InputError(
                    f"the weight {name!r} has no value; give it one, or give `initialize` an"
                    " initializer"
                )
            elif name not in self._weights:
                made[name] = staged._values[name]
        self._weights.update(made)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs, staged = self._run(self._inputs(args, kwargs))
        return pytrees.fill(staged._results, list(map(Tensor._of, outputs)))

    def execute_raw(self, *buffers: Any) -> list[Buffer]:
        """Runs the graph on its inputs, in order and not nested."""
        return self._run(buffers)[0]

    def _run(self, inputs: Any) -> tuple[list[Buffer], StagedGraph]:
        staged, model = self._variant(self._sizes(inputs) if self._staged.open_dims else {})
        self._settled = True
        return model.execute(*inputs), staged

    def _inputs(self, args: Any, kwargs: Any) -> list[Any]:
        """The tensors, in the graph's order. A fixed argument may be repeated or left out."""
        expected, given = dict(pytrees.ends(self._staged._arguments)), pytrees.ends((args, kwargs))
        inputs = {}
        for path, item in given:
            if path not in expected:
                raise TypeError(f"the function was compiled without {_argument(path)}")
            wanted = expected.pop(path)
            if isinstance(wanted, Slot):
                inputs[wanted.position] = item.driver_tensor if isinstance(item, Tensor) else item
            elif item is not wanted and not _equal(item, wanted):
                raise InputError(f"{_argument(path)} was compiled as {wanted!r}, not as {item!r}")
        for path, wanted in expected.items():
            if isinstance(wanted, Slot):
                raise TypeError(f"{_argument(path)} is missing")
        return [inputs[position] for position in sorted(inputs)]

    def _sizes(self, inputs: Any) -> dict[str, int]:
        types = self._staged._types
        if len(inputs) != len(types):
            raise InputError(f"the graph takes {len(types)} input(s), not {len(inputs)}")
        sizes: dict[str, int] = {}
        for position, (type, given) in enumerate(zip(types, inputs, strict=True)):
            shape = memory_of(given).shape if isinstance(given, DLPackArray) else ()
            if len(shape) != type.rank:
                raise InputError(f"input {position} is {type}, but has the shape {list(shape)}")
            for dim, size in zip(type.shape, shape, strict=True):
                if isinstance(dim, SymbolicDim) and sizes.setdefault(dim.name, size) != size:
                    raise InputError(f"the dim {dim.name!r} is both {sizes[dim.name]} and {size}")
        return sizes

    def _variant(self, sizes: dict[str, int]) -> tuple[StagedGraph, Model]:
        """The graph for these sizes, loaded. All variants have the same weights."""
        key = tuple(sorted(sizes.items())) if self._staged.open_dims else ()
        with self._lock:
            return self._variants.get(key, lambda: self._load(sizes))

    def _bound(self, sizes: dict[str, int]) -> StagedGraph:
        """Traces again, unless some data is no longer as the last trace left it."""
        if self._constants and not self._constants <= _constants_of(self._staged):
            raise InputError(
                f"a tensor or an array that the function uses has changed, so the graph for {sizes}"
                " would not match the earlier ones; compile the function again"
            )
        staged = self._staged.bind(**sizes)
        self._constants = _constants_of(self._staged)
        return staged

    def _load(self, sizes: dict[str, int]) -> tuple[StagedGraph, Model]:
        staged = self._bound(sizes) if sizes and self._staged.open_dims else self._staged
        types, before = staged.weight_types, self._weight_types
        if before is not None and before != types:
            name = next(x for x in (*types, *before) if types.get(x) != before.get(x))
            raise InputError(
                f"the weight {name!r} was initialised as {before.get(name)}, but with {sizes} a"
                f" deferred layer makes it {types.get(name)}"
            )
        weights = self._weights if self._given else staged._values | self._weights
        # The graphs for later sizes get these very values.
        weights = weights | weights_from(weights, types)
        model = self._session.load(staged.graph, weights_registry=weights)
        self._weights.update(weights)
        self._weight_types = types
        return staged, model


def _constants_of(staged: StagedGraph) -> Counter[Hashable]:
    """Digests of the data that the function can reach and no model names. Each trace reads it."""
    found = Fingerprint("", (), opaque=(np.ndarray, Buffer, Tensor, CompiledCallable, Model))
    Reader({}).read((staged._job.fn, staged._arguments), found)
    named = {id(one) for _, one in model_weights.weights_below(staged._job.model)}
    data = (x._source if isinstance(x, Tensor) else x for x in found.reached if id(x) not in named)
    return Counter(digest(x) for x in data if isinstance(x, np.ndarray | Buffer))


def _argument(path: tuple[Any, ...]) -> str:
    _, first, *rest = path
    return f"the argument {first!r}" + "".join(f"[{key!r}]" for key in rest)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return type(a) is type(b) and bool(a == b)
