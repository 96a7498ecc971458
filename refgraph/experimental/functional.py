"""`ops` for tensors, usually imported as `F`. Each function takes the arguments of its op."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.experimental import random as _random
from refgraph.graph import DeviceRef, Graph, TensorType, TensorValue, ops
from refgraph.graph.builder import ACTIVE
from refgraph.graph.hidden_inputs import External
from refgraph.trace import composites
from refgraph.trace.defaults import defaults
from refgraph.trace.frames import current_frame
from refgraph.trace.layout import TensorLayout
from refgraph.trace.tensor import Tensor, functional

abs = functional(ops.abs)
acos = functional(ops.acos)
add = functional(ops.add)
argsort = functional(ops.argsort)
as_interleaved_complex = functional(ops.as_interleaved_complex)
atanh = functional(ops.atanh)
avg_pool2d = functional(ops.avg_pool2d)
band_part = functional(ops.band_part)
bottom_k = functional(ops.bottom_k)
broadcast_to = functional(ops.broadcast_to)
cast = functional(ops.cast)
ceil = functional(ops.ceil)
chunk = functional(ops.chunk)
concat = functional(ops.concat)
cond = functional(ops.cond)
conv2d = functional(ops.conv2d)
conv2d_transpose = functional(ops.conv2d_transpose)
conv3d = functional(ops.conv3d)
cos = functional(ops.cos)
cumsum = functional(ops.cumsum)
dequantize = functional(ops.dequantize)
div = functional(ops.div)
equal = functional(ops.equal)
erf = functional(ops.erf)
exp = functional(ops.exp)
flatten = functional(ops.flatten)
floor = functional(ops.floor)
floor_div = functional(ops.floor_div)
fold = functional(ops.fold)
gather = functional(ops.gather)
gather_nd = functional(ops.gather_nd)
gelu = functional(ops.gelu)
greater = functional(ops.greater)
greater_equal = functional(ops.greater_equal)
group_norm = functional(ops.group_norm)
irfft = functional(ops.irfft)
is_inf = functional(ops.is_inf)
is_nan = functional(ops.is_nan)
layer_norm = functional(ops.layer_norm)
log = functional(ops.log)
log1p = functional(ops.log1p)
logical_and = functional(ops.logical_and)
logical_not = functional(ops.logical_not)
logical_or = functional(ops.logical_or)
logical_xor = functional(ops.logical_xor)
logsoftmax = functional(ops.logsoftmax)
masked_scatter = functional(ops.masked_scatter)
matmul = functional(ops.matmul)
max_pool2d = functional(ops.max_pool2d)
mod = functional(ops.mod)
mul = functional(ops.mul)
negate = functional(ops.negate)
non_maximum_suppression = functional(ops.non_maximum_suppression)
nonzero = functional(ops.nonzero)
not_equal = functional(ops.not_equal)
outer = functional(ops.outer)
pad = functional(ops.pad)
permute = functional(ops.permute)
pow = functional(ops.pow)
print = functional(ops.print)
qmatmul = functional(ops.qmatmul)
rebind = functional(ops.rebind)
relu = functional(ops.relu)
repeat_interleave = functional(ops.repeat_interleave)
reshape = functional(ops.reshape)
resize = functional(ops.resize)
resize_bicubic = functional(ops.resize_bicubic)
resize_linear = functional(ops.resize_linear)
resize_nearest = functional(ops.resize_nearest)
rms_norm = functional(ops.rms_norm)
roi_align = functional(ops.roi_align)
round = functional(ops.round)
rsqrt = functional(ops.rsqrt)
scatter = functional(ops.scatter)
scatter_add = functional(ops.scatter_add)
scatter_max = functional(ops.scatter_max)
scatter_min = functional(ops.scatter_min)
scatter_mul = functional(ops.scatter_mul)
scatter_nd = functional(ops.scatter_nd)
scatter_nd_add = functional(ops.scatter_nd_add)
scatter_nd_max = functional(ops.scatter_nd_max)
scatter_nd_min = functional(ops.scatter_nd_min)
scatter_nd_mul = functional(ops.scatter_nd_mul)
shape_to_tensor = functional(ops.shape_to_tensor)
sigmoid = functional(ops.sigmoid)
silu = functional(ops.silu)
sin = functional(ops.sin)
slice_tensor = functional(ops.slice_tensor)
softmax = functional(ops.softmax)
sqrt = functional(ops.sqrt)
squeeze = functional(ops.squeeze)
stack = functional(ops.stack)
sub = functional(ops.sub)
tanh = functional(ops.tanh)
tile = functional(ops.tile)
top_k = functional(ops.top_k)
transfer_to = functional(ops.transfer_to)
transpose = functional(ops.transpose)
trunc = functional(ops.trunc)
unsqueeze = functional(ops.unsqueeze)
where = functional(ops.where)
while_loop = functional(ops.while_loop)

complex_mul = functional(ops.complex.mul)
elementwise_max = functional(ops.elementwise.max)
elementwise_min = functional(ops.elementwise.min)
argmin = functional(composites.over_all(ops.argmin))
argmax, mean, prod, sum = Tensor.argmax, Tensor.mean, Tensor.prod, Tensor.sum
split = Tensor.split
full, ones, zeros = Tensor.full, Tensor.ones, Tensor.zeros
full_like, ones_like, zeros_like = Tensor.full_like, Tensor.ones_like, Tensor.zeros_like
arange = range = Tensor.arange
gaussian, normal, uniform = _random.gaussian, _random.normal, _random.uniform


def max(x: Any, y: Any = None, /, axis: int | None = -1) -> Tensor:
    """The greater of two tensors, or with one the reduction along `axis`."""
    result: Tensor = Tensor.max(x, axis) if y is None else elementwise_max(x, y)
    return result


def min(x: Any, y: Any = None, /, axis: int | None = -1) -> Tensor:
    """The lesser of two tensors, or with one the reduction along `axis`."""
    result: Tensor = Tensor.min(x, axis) if y is None else elementwise_min(x, y)
    return result


def clamp(x: Tensor, lower_bound: Any, upper_bound: Any) -> Tensor:
    return Tensor.clip(x, min=lower_bound, max=upper_bound)


clip = clamp


def uniform_like(like: Tensor, range: tuple[float, float] = (0, 1)) -> Tensor:
    return uniform(like.shape, range, dtype=like.dtype, device=like.device)


def gaussian_like(like: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return gaussian(like.shape, mean, std, dtype=like.dtype, device=like.device)


normal_like = gaussian_like


@functional
def hann_window(
    window_length: int,
    *,
    periodic: bool = True,
    dtype: DType | None = None,
    device: Device | None = None,
) -> TensorValue:
    dtype, device = defaults(dtype, device)
    return ops.hann_window(window_length, DeviceRef.from_device(device), periodic, dtype)


def constant(value: Any, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    return Tensor(value, dtype=dtype, device=device)


def constant_external(
    name: str,
    layout: TensorLayout | TensorType,
    align: int | None = None,
    is_placeholder: bool = False,
) -> Tensor:
    """The weight of this name. A placeholder's name follows the prefix of `as_subgraph`."""
    frame = current_frame()
    if frame and frame.factory and not is_placeholder:
        name = frame.factory.namespace + name
    type = TensorType(layout.dtype, layout.shape, layout.device)
    weight = Tensor._of(External(name, type, is_placeholder))
    # A placeholder means the prefix that is in force where it is made.
    return Tensor._of(weight._value()) if is_placeholder and ACTIVE.get() else weight


@functional
def custom(
    name: str,
    device: Device,
    values: Sequence[Any],
    out_types: Sequence[Any],
    parameters: Any = None,
    custom_extensions: Any = None,
) -> Any:
    """`ops.custom`, after loading `custom_extensions` into the graph."""
    Graph.current.kernel_library.load_paths(custom_extensions or ())
    return ops.custom(name, device, values, out_types, parameters)


def buffer_store(destination: Tensor, source: Any) -> None:
    destination[...] = source


def buffer_store_slice(destination: Tensor, source: Any, indices: Any) -> None:
    destination[indices] = source


def lazy() -> AbstractContextManager[None]:
    """Changes nothing: tensors are computed at once."""
    return nullcontext()
