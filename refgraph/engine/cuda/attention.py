"""Attention, for some queries at a time: a product, a row kernel with the softmax, and a product.
So the scores are never stored whole."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias, cast

from refgraph.engine.cuda import caches, codegen, fused_loops, parts, products
from refgraph.engine.cuda.codegen import ElementCode
from refgraph.engine.cuda.heads import split_heads
from refgraph.engine.cuda.kernels import lane, literal
from refgraph.engine.cuda.parts import Part
from refgraph.engine.cuda.products import flipped, reshaped, with_aligned_rows
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Group, Op, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import BOOL, FLOAT16, INT64
from refgraph.ir.sizes import alike
from refgraph.ir.values import Tensor
from refgraph.semantics.domains.onnx.layers.heads import default_scale


def spelled_out(queue: Queue, group: Group) -> None:
    """A group that starts and ends with a product."""
    first, *between, last = group.ops
    loop, shape = replace(group, ops=between), group.shape
    weights, made = last.tensor(0), [op.result for op in group.ops[:-1]]
    q, k, v = (queue.view(x) for x in (first.tensor(0), first.tensor(1), last.tensor(1)))
    shown = [(x, queue.define(x)) for x in made if x in group.outputs]
    out, queries = products.define(queue, last), shape[-2]
    summed_as = lane(q.dtype) if first.inner else q.dtype
    # A reshape that mixes the queries with the heads leaves no axis to cut along.
    can_be_cut = all(alike(sizes_of(x)[-2:], shape[-2:]) for x in made)
    each = math.prod(shape[:-2]) * shape[-1] * lane(q.dtype).itemsize
    for start, count in parts.along(queries, each) if can_be_cut else [(0, queries)]:
        scores = with_aligned_rows(summed_as, (*shape[:-2], count, shape[-1]))
        held = with_aligned_rows(weights.dtype, scores.shape)
        products.multiply(queue, q.sliced(-2, start, count), k, scores)
        code = codegen.translate(
            loop, queue.view, [*shown, (weights, held)], [(first.result, scores)]
        )
        for i, line in enumerate(code.lines):
            if can_be_cut and line.view and line.view not in (scores, held):
                code.lines[i] = line._replace(view=line.view.sliced(-2, start, count))
        queue.kernel(fused_loops.by_rows(code))
        products.multiply_into(queue, held, v, None, out.sliced(-2, start, count), last.inner)


class _Scores(NamedTuple):
    """Code for the scores of some queries, which are [batch, heads, queries, keys]."""

    code: ElementCode
    view: Strided
    queries: Part
    all_queries: int

    def part_of(self, x: Strided) -> Strided:
        """Of what broadcasts to all the scores."""
        batch, heads, _, keys = self.view.shape
        return x.broadcast((batch, heads, self.all_queries, keys)).sliced(2, *self.queries)

    def for_each(self, x: Strided, axis: int) -> str:
        """The vector's entry for the row's sample (0) or head (1)."""
        strides = [x.strides[0] if i == axis else 0 for i in range(3)]
        return self.code.load(x.with_axes(self.view.shape[:3], strides), by_row=True)

    def step(self) -> str:
        """The row's number among all the queries."""
        return "{} + row % {}".format(*map(self.code.parameters.number, self.queries))

    def compute(self, text: str) -> str:
        return self.code.compute(self.view.dtype, text)


_Weigh: TypeAlias = Callable[[_Scores, str, str], tuple[str, str]]
"""From the scaled and the capped score, to the weight and to whether the row's result is zero."""


def attention(queue: Queue, op: Op) -> None:
    settings = op.attributes
    q = split_heads(queue.view(op.tensor(0)), settings["q_num_heads"])
    k, v = (split_heads(queue.view(op.tensor(i)), settings["kv_num_heads"]) for i in (1, 2))
    mask, past_key, past_value, counts = (queue.optional(op, i) for i in range(3, 7))
    k, v = (
        caches.concatenated(queue, past, new, cast(Tensor, result))
        for past, new, result in ((past_key, k, op.results[1]), (past_value, v, op.results[2]))
    )
    shown = queue.define(cast(Tensor, op.results[3])) if queue.is_read(op.results[3]) else None
    left, right = settings["left_window_size"], settings["right_window_size"]
    right = 0 if settings["is_causal"] else right

    def weigh(scores: _Scores, scaled: str, capped: str) -> tuple[str, str]:
        code, number, dtype = scores.code, scores.code.parameters.number, scores.view.dtype
        place, hidden = f"{scores.step()} + {number(past_key.shape[2] if past_key else 0)}", []
        if counts:
            count = scores.for_each(counts, 0)
            code.compute(BOOL, f"spilled |= {count} < 0 || {count} > {number(k.shape[2])}", True)
            place, hidden = f"{place} + {count} - {number(q.shape[2])}", [f"column >= {count}"]
        place = code.compute(INT64, place, True)
        hidden += [f"{place} - column > {number(left)}"] if left >= 0 else []
        hidden += [f"column - {place} > {number(right)}"] if right >= 0 else []
        bias = code.load(scores.part_of(mask)) if mask else "0"
        bias = scores.compute(f"{bias} ? 0 : -INFINITE" if mask and mask.dtype == BOOL else bias)
        bias = scores.compute(f"{bias} + ({' || '.join(hidden) or 'false'} ? -INFINITE : 0)")
        biased = scores.compute(f"checked(spilled, {capped} + {bias}, {capped}, {bias})")
        _, power, total = code.softmax(dtype, biased)
        weight, blind = f"{power} / {total}", "false"
        if "blind_is_zero" not in settings:
            blind = f"{code.reduce(dtype, bias, 'larger(a, b)', '-INFINITE')} == -INFINITE"
            weight = f"{blind} ? 0 : {weight}"
        elif settings["blind_is_zero"]:  # it stands for `Where(IsNaN(p), 0, p)`
            weight = f"{total} != {total} ? 0 : {weight}"
        if shown:
            mode = settings["qk_matmul_output_mode"]
            code.store((scaled, capped, biased, weight)[mode], scores.part_of(shown))
        return weight, blind

    _attend(queue, op, (q, k, v), settings["scale"], weigh)


def group_query_attention(queue: Queue, op: Op) -> None:
    settings = op.attributes
    q, k, v, old, tokens = caches.advanced(queue, op)
    bias, sinks = (queue.optional(op, i) for i in (10, 11))

    def weigh(scores: _Scores, _: str, capped: str) -> tuple[str, str]:
        code, dtype, window = scores.code, scores.view.dtype, settings["local_window_size"]
        place = code.compute(INT64, f"{scores.for_each(old, 0)} + {scores.step()}", True)
        seen = [f"column < {scores.for_each(tokens, 0)}"]
        seen += [f"column <= {place}"] if settings["causal"] else []
        seen += [f"{place} - column < {code.parameters.number(window)}"] if window > 0 else []
        sees_any = code.reduce(BOOL, " && ".join(seen), "a || b", "false")
        if bias:
            added = code.load(scores.part_of(bias))
            capped = f"checked(spilled, {capped} + {added}, {capped}, {added})"
        sink = literal(0, dtype) if settings["smooth_softmax"] == 1 else ""
        biased = scores.compute(f"{' && '.join(seen)} ? {capped} : -INFINITE")
        _, power, total = code.softmax(dtype, biased, scores.for_each(sinks, 1) if sinks else sink)
        return f"{sees_any} ? {power} / {total} : 0", "false"

    _attend(queue, op, (q, k, v), settings["scale"] or None, weigh)


def _attend(
    queue: Queue, op: Op, heads: tuple[Strided, ...], scale: float | None, weigh: _Weigh
) -> None:
    """The query heads that share a key head are the rows of one matrix, so no key is repeated."""
    q, k, v = heads
    (batch, count, queries, size), (_, shared, keys, _) = q.shape, k.shape
    out, wide = split_heads(queue.define(op.result), count), lane(q.dtype)
    factor = default_scale(int(size)) if scale is None else scale
    for part in parts.along(queries, batch * count * keys * wide.itemsize):
        rows, joined = (batch, count, part[1]), (batch, shared, count // shared * part[1])
        scores, weights = (with_aligned_rows(x, (*rows, keys)) for x in (wide, q.dtype))
        sums, is_zero = dense(wide, (*rows, v.shape[3])), dense(BOOL, (*rows, 1))
        some = q.sliced(2, *part)
        some = some.reshaped((*joined, size)) or reshaped(queue.copied(some), (*joined, size))
        products.multiply(queue, some, flipped(k), reshaped(scores, (*joined, keys)))

        code = ElementCode()
        scaled = code.compute(wide, f"{code.load(scores)} * {code.parameters.scalar(factor, wide)}")
        if q.dtype != FLOAT16:  # the product may have overflowed before it was scaled
            scaled = code.compute(wide, f"checked(spilled, {scaled}, 0.0f)")
        capped = scaled
        if op.attributes["softcap"]:
            cap = code.parameters.scalar(op.attributes["softcap"], wide)
            capped = code.compute(wide, f"{cap} * tanh({scaled} / {cap})")
        weight, zero = weigh(_Scores(code, scores, part, queries), scaled, capped)
        code.store(code.compute(wide, weight), weights)
        code.store(zero, is_zero, by_row=True)
        queue.kernel(fused_loops.by_rows(code))

        mixed = reshaped(sums, (*joined, v.shape[3]))
        products.multiply(queue, reshaped(weights, (*joined, keys)), v, mixed)
        code = ElementCode()
        y = code.compute(
            wide, f"{code.load(is_zero.broadcast(sums.shape))} ? 0 : {code.load(sums)}"
        )
        code.store(y, out.sliced(2, *part), inner=op.inner)
        queue.kernel(fused_loops.elementwise(code))
