"""Holds the domain `aten` to eager PyTorch, on the samples of PyTorch's own OpInfo database.

A sample is a call of PyTorch's Python interface. The ATen calls that it makes are recorded, each
becomes a program of one node, and the oracle judges what PyTorch gave.

`python -m tests.pytorch.opinfo [NAME ...]` takes all samples, and prints the counts.
"""

import math
import random
import re
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from refgraph.errors import RefgraphError
from refgraph.ir import Port, Program, Region, Tensor, dims
from refgraph.ir.graphs import show_use
from refgraph.ir.torch_tensors import as_array, as_tensor
from refgraph.ir.values import shapes_differ
from refgraph.oracle import judge
from refgraph.pytorch import nodes
from refgraph.semantics import table
from refgraph.semantics.verify import verify

DEFINED = {name: one[1] for name, one in table.DOMAINS["aten"].operators.items()}
DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool)
ON_NUMBERS = re.compile(r"sym[._]|_assert")
"""OpInfo has no samples for these."""

ALSO = """
__getitem__ alias_copy __rpow__ __rsub__ bfloat16 bool cdist contiguous double expand_as
fft.fft2 fft.fftn fft.hfft fft.ifft fft.irfft fft.irfft2 fft.rfft fft.rfftn float half int item long
linalg.vector_norm log_softmax
nn.functional.adaptive_avg_pool2d nn.functional.adaptive_avg_pool3d nn.functional.batch_norm
nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose1d
nn.functional.conv_transpose2d nn.functional.conv_transpose3d nn.functional.dropout
nn.functional.embedding_bag nn.functional.grid_sample nn.functional.group_norm
nn.functional.interpolate nn.functional.layer_norm nn.functional.max_pool2d
nn.functional.max_pool3d nn.functional.pad nn.functional.pdist nn.functional.unfold
native_batch_norm softmax to
"""
"""The entries that reach an operator of another name than their own."""

_PACKETS = defaultdict(list)
for _name in DEFINED:
    if not _name.startswith("sym."):
        _PACKETS[nodes.target_of(_name).overloadpacket].append(nodes.target_of(_name))


@cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    names = {name.partition(".")[0] for name in DEFINED} | set(ALSO.split())
    own = (one for one in op_db if {one.name, one.name.removeprefix("nn.functional.")} & names)
    return {one.full_name: one for one in own}


@dataclass
class Case:
    """One call, as a program with what PyTorch gave for it."""

    program: Program
    feeds: dict
    results: list
    dtype: torch.dtype
    """That of the sample."""

    @property
    def node(self):
        return self.program.main.nodes[0]

    @property
    def is_sized_by_dims(self):
        """Whether the results' sizes are whole-number formulas in the operands' sizes."""
        indices = list(self.feeds.values())[1:] if self.node.op == "index.Tensor" else []
        masked = any(x.dtype.itemsize == 1 for x in indices)
        return not (masked or self.node.op == "nonzero" or "scale_factors" in self.node.attributes)

    def __str__(self):
        operands = ", ".join(f"{name} = {Tensor.of(x)!r:.200}" for name, x in self.feeds.items())
        return f"{show_use(self.node)} with {operands}"

    def again(self):
        """The results of the call that the node stands for."""
        return run_eagerly(self.program, self.feeds)

    def symbolic_shapes(self):
        """Each result's shape, as it is inferred where each size above 1 is a symbol."""
        sizes = {f"n{size}": size for x in self.feeds.values() for size in x.shape if size > 1}

        def port(name, x):
            shape = tuple(dims.symbol(f"n{size}") if size > 1 else size for size in x.shape)
            return Port(name, Tensor(x.dtype, shape))

        main = replace(self.program.main, inputs=tuple(map(port, self.feeds, self.feeds.values())))
        types = verify(replace(self.program, main=main)).outputs
        return [tuple(dims.substitute(size, sizes) for size in x.shape) for x in types]


def run_eagerly(program, feeds):
    given = {**program.main.constants, **feeds}
    values = {name: as_tensor(np.array(x)) for name, x in given.items()}

    def operand(ref):
        x = values[ref.name]
        return x.clone(memory_format=torch.contiguous_format) if ref.contiguous else x

    for node in program.main.nodes:
        target, *arguments = nodes.to_call(node)
        args, kwargs = tree_map_only(nodes.Ref, operand, arguments)
        values.update(zip(node.outputs, tree_leaves(target(*args, **kwargs)), strict=False))
    return _arrays([values[port.name] for port in program.main.outputs])


def _arrays(result):
    leaves = (x for x in tree_leaves(result) if x is not None)
    return [np.array(as_array(x)) for x in leaves]


def case_of(target, args, kwargs, dtype):
    """Makes the call. Raises whatever PyTorch does, or NotDefined."""
    feeds = {}

    def feed(x):
        name = f"x{len(feeds)}"
        feeds[name] = np.array(as_array(x), order="C")
        return nodes.Ref(name, contiguous=_fills_its_storage(x))

    given = tree_map_only(torch.Tensor, feed, (args, kwargs))
    results = _arrays(target(*args, **kwargs))
    slots = DEFINED[nodes.name_of(target)].signature.outputs
    results = results if slots[-1].variadic else results[: len(slots)]
    node = nodes.to_node(target, *given, [f"y{i}" for i in range(len(results))])
    ports = tuple(Port(name, Tensor(x.dtype, x.shape)) for name, x in feeds.items())
    main = Region("call", ports, (node,), tuple(map(Port, node.outputs)))
    return Case(Program(main, opsets={"aten": 1}), feeds, results, dtype)


def _fills_its_storage(x):
    return x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()


class Recorder(TorchDispatchMode):
    """Notes each call. One that has no definition is decomposed, as an export would do."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.calls.append((target, args, kwargs))
        if target not in _PACKETS.get(target.overloadpacket, ()):
            with self:
                result = target.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return target(*args, **kwargs)


def _variants(target, args, kwargs):
    """Each overload that may take a call's arguments. Python's interface picks only one of them,
    and an export often writes another."""
    aten, packet = torch.ops.aten, target.overloadpacket
    yield from ((one, _with_numbers(one, args), kwargs) for one in _PACKETS.get(packet, ()))
    if packet is aten.native_batch_norm and args[3] is None:
        yield aten._native_batch_norm_legit.no_stats, (*args[:3], *args[5:]), {}
    elif packet in (aten.native_batch_norm, aten._native_batch_norm_legit) and len(args) == 8:
        yield aten._native_batch_norm_legit_functional.default, args, {}
        yield aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:]), {}
    elif packet is aten._embedding_bag_forward_only:
        yield aten._embedding_bag.default, args, kwargs
    elif packet is aten.alias_copy:
        yield aten.alias.default, args, kwargs
    elif packet is aten.copy_:
        yield aten.copy.default, args, kwargs
    elif packet is aten.fill_:
        yield aten.fill.Scalar, args, kwargs
    elif packet is aten.scaled_dot_product_attention and args[0].ndim == 4:
        is_causal = len(args) > 5 and args[5]
        flash = aten._scaled_dot_product_flash_attention_for_cpu.default
        yield flash, (*args[:3], 0.0, is_causal), {}
    # OpInfo has no entry for the rest in our dtypes, so they take the samples of a relative.
    elif packet is aten.view_as_complex:
        yield aten.view_as_real.default, (target(*args),), {}
    elif packet is aten.im2col:
        yield aten.col2im.default, (target(*args), args[0].shape[-2:], *args[1:]), {}
    elif packet is aten.randn:
        yield aten.rand.default, args, kwargs
        yield aten.randperm.default, (math.prod(args[0]),), {}


def _with_numbers(target, args):
    """Where an overload takes a number, a tensor's first element stands for the tensor."""
    given = list(args)
    for place, (one, x) in enumerate(zip(target._schema.arguments, args, strict=False)):
        if "number" in str(one.type) and torch.is_tensor(x) and x.numel():
            given[place] = x.flatten()[0].item()
    return given


def cases(entry, dtype, most=None):
    if dtype not in entry.supported_dtypes("cpu"):
        return
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype))
    if most and len(samples) > most:
        samples = random.Random(f"{entry.full_name} {dtype}").sample(samples, most)
    for sample in samples:
        recorder = Recorder()
        with warnings.catch_warnings(action="ignore"), torch.inference_mode():
            with suppress(Exception), recorder:  # some samples are meant to fail
                entry(sample.input, *sample.args, **sample.kwargs)
            found = []
            for call in (one for made in recorder.calls for one in _variants(*made)):
                with suppress(RuntimeError, TypeError, IndexError, nodes.NotDefined):
                    found.append(case_of(*call, dtype))
        yield from found


EXCEPTIONS = {
    "grid_sampler_2d": lambda case: case.dtype == torch.bfloat16,
    "_adaptive_avg_pool3d": lambda case: case.dtype == torch.bfloat16,
    "gather": lambda case: case.feeds["x1"].dtype == np.uint8,
    "scaled_dot_product_attention": lambda case: case.node.attributes.get("dropout_p", 0) > 0,
}
"""The cases that may disagree. `spec/pytorch.md` has the reason for each."""


def disagreement(case):
    """What is wrong, if anything, and the oracle's judgement."""
    try:
        judgement = judge(case.program, case.feeds, case.results)
    except RefgraphError as error:
        return str(error), None
    if judgement.verdict == "violation":
        return f"{judgement.reason}: {judgement.element}", judgement
    for inferred, result in zip(case.symbolic_shapes(), case.results, strict=True):
        lost = inferred != result.shape and case.is_sized_by_dims
        if lost or shapes_differ(inferred, result.shape):
            return f"with symbolic dims the shape is {inferred}", judgement
    # The node's own call has contiguous operands, and so may meet a kernel that rounds otherwise.
    again = case.again()
    if _bits(again) != _bits(case.results):
        other = judge(case.program, case.feeds, again)
        return other.reason if other.verdict == "violation" else None, judgement
    return None, judgement


def _bits(arrays):
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]


@dataclass
class Sweep:
    counts: Counter = field(default_factory=Counter)
    """By operator, dtype of the sample, and outcome."""
    faults: list = field(default_factory=list)
    seen: set = field(default_factory=set)

    def add(self, case):
        key = hash((show_use(case.node), *_bits(case.feeds.values())))
        if key in self.seen:
            return
        self.seen.add(key)
        fault, judgement = disagreement(case)
        if fault and not EXCEPTIONS.get(case.node.op, lambda _: False)(case):
            self.faults.append(f"{fault} for {case}")
            outcome = "disagrees"
        else:
            outcome = "exception" if fault else str(judgement.doubt or "conforms")
        self.counts[case.node.op, str(case.dtype).removeprefix("torch."), outcome] += 1

    def unmet(self):
        """The operators on tensors for which no case proves anything."""
        met = {op for op, _, outcome in self.counts if outcome in ("conforms", "random")}
        met |= {op for op, _, _ in self.counts if op.startswith("empty")}  # only a type is defined
        return {name for name in DEFINED if not ON_NUMBERS.match(name)} - met


def main(names):
    sweep = Sweep()
    for name in names or entries():
        for dtype in DTYPES:
            known = len(sweep.faults)
            for case in cases(entries()[name], dtype):
                sweep.add(case)
            for fault in sweep.faults[known:][:2]:
                print(f"{name}: {fault}", flush=True)
    totals = defaultdict(Counter)
    for (op, dtype, outcome), count in sweep.counts.items():
        for key in (dtype, "all") if outcome == "conforms" else (dtype, "all", op):
            totals[key][outcome] += count
    for key, found in totals.items():
        print(key, dict(found))
    print(len(names or entries()), "entries; without a sample:", sorted(sweep.unmet()))
    return bool(sweep.faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
