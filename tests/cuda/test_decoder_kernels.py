"""The operators of a decoder's step are held to the reference, and are seen to run on kernels."""

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.engine.cuda import parts
from tests.cuda.support import check, graph, kinds_in, node, normal, rehearse

pytestmark = pytest.mark.usefixtures("compiled_afterwards")

HALF = np.float16


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 400)


def microsoft(op, *inputs, **options):
    return node(op, *inputs, domain="com.microsoft", **options)


def normals(*shapes, dtype=np.float32):
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def codes(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape).astype(dtype)


def check_whole(device, cases):
    assert all(kinds_in(one) == ["kernel"] for one in check(device, cases))


def assert_refused(device, cases, message):
    runs = [lambda c=case: refgraph.compile(c.model, "cuda").run(c.feeds) for case in cases]
    rehearse(device, runs)
    for run in runs:
        with pytest.raises(refgraph.RunError, match=message):
            run()


def test_attention(device, small_parts):
    q, k, v, bias = normals((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3), (4, 1, 7))
    packed = normals((1, 3, 8), (1, 3, 8), (1, 3, 8), (1, 2, 2, 4), (1, 2, 2, 4), dtype=HALF)
    blind = normal((5, 7)) > 0
    blind[1], unseen = False, v.copy()
    unseen[0, 0, 0, 0] = np.inf
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1, "outputs": 3}
    cases = [
        node("Attention", q, k, unseen, blind, scale=-0.2),
        node("Attention", q, k, v, bias, softcap=2.0, outputs=4, qk_matmul_output_mode=2, opset=23),
        node("Attention", q, k, v, None, None, None, [7, 3], is_causal=1, left_window_size=1),
        node("Attention", *packed[:3], None, *packed[3:], **heads),
        node("Attention", *packed[:3], None, *(x[:, :, :0] for x in packed[3:]), **heads),
    ]
    check(device, cases)
    assert_refused(device, [node("Attention", q, k, v, None, None, None, [8, 3])], "nonpad")


def test_attention_does_not_overflow_before_it_scales(device):
    q = np.full((1, 1, 1, 4), 2e19, np.float32)
    (recording,) = check(device, [node("Attention", q, q, q, scale=1e-3, on_kernels=False)])
    assert np.isfinite(recording.outputs[0]).all()


@pytest.mark.parametrize("dtype", [np.float32, HALF])
def test_attention_that_is_spelled_out(machine, small_parts, dtype):
    """The second has its heads in the batch but for the mask, and shows its weights."""
    q, k, v, mask = normals((6, 5, 4), (6, 4, 7), (6, 7, 3), (2, 1, 5, 7), dtype=dtype)
    plain = "s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"
    reshaped = """s = MatMul(q, k)  h = Reshape(s, heads)  m = Add(h, mask)  r = Reshape(m, batch)
                  p = Softmax(r)  y = MatMul(p, v)"""
    shapes = {"heads": [2, 3, 5, 7], "batch": [6, 5, 7]}
    cases = [graph(plain, q=q, k=k, v=v, mask=mask[0])]
    cases += [graph(reshaped, "y, p, s", shapes, q=q, k=k, v=v, mask=mask, **shapes)]
    assert all(kinds_in(one) == ["attention"] for one in check(machine, cases))
    machine.calls.clear()
    refgraph.compile(cases[0].model, "cuda").run(cases[0].feeds)
    assert machine.calls["rows"] == 3  # for two queries at a time


def test_repeated_heads_that_are_spelled_out_are_not_copied(device):
    body = "{0}1 = Unsqueeze({0}, axis) {0}2 = Expand({0}1, twice) {0}3 = Reshape({0}2, heads)"
    body = f"""{body.format("k")}  {body.format("v")}  t = Transpose<perm=[0, 1, 3, 2]>(k3)
               s = MatMul(q, t)  m = Add(s, mask)  p = Softmax(m)"""
    q, k, v, mask = normals((1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), (3, 5))
    mask[1] = -np.inf
    steering = {"axis": [2], "twice": [1, 2, 2, 5, 8], "heads": [1, 4, 5, 8], "zero": np.float32(0)}
    endings = "y = MatMul(p, v3)", "n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v3)"
    operands = {"q": q, "k": k, "v": v, "mask": mask, **steering}
    check_whole(device, [graph(f"{body}  {x}", constant=steering, **operands) for x in endings])


def grouped(lengths, total, steps, rows, *rest, dtype=np.float32, is_packed=False, **options):
    batch = len(lengths)
    shapes = [(batch, steps, width) for width in (32, 16, 16)] + [(batch, 2, rows, 8)] * 2
    q, k, v, *past = normals(*shapes, dtype=dtype)
    new = (np.concatenate([q, k, v], 2), None, None) if is_packed else (q, k, v)
    counts = np.int32(lengths) - 1, np.int32(total)
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "constant": [6], **options}
    return microsoft("GroupQueryAttention", *new, *past, *counts, *rest, **options)


def test_group_query_attention(device, small_parts):
    cos, sin, bias, sinks = normals((9, 3), (9, 3), (1, 4, 2, 6), (4,))
    tables = [x.astype(HALF) for x in (cos, sin)]
    cases = [
        grouped([5, 3], 5, 5, 0, cos, sin, do_rotary=1),
        grouped([6, 4], 6, 1, 8, cos, sin, do_rotary=1, is_packed=True),
        grouped([4], 4, 1, 3, *tables, [[8]], do_rotary=1, rotary_interleaved=1, dtype=HALF),
        grouped([6], 6, 2, 4, None, None, None, bias, sinks, softcap=3.0, local_window_size=3),
        grouped([3], 3, 2, 1, causal=0, smooth_softmax=1, scale=0.3, outputs=1),
    ]
    check_whole(device, cases)
    bad = [grouped([7, 4], 6, 1, 8), grouped([0, 4], 6, 1, 8), grouped([6, 6], 6, 1, 4)]
    assert_refused(device, bad, "Each sample has")
    assert_refused(device, [grouped([10], 10, 1, 9, cos, sin, do_rotary=1)], "Each position")


def test_rotary_embedding(device):
    x, cos, sin = normals((2, 3, 4, 6), (5, 2), (5, 2))
    positions, some = np.int64([[4, 0, 1, 1]]), {"rotary_embedding_dim": 4}
    packed, *by_step = normals((2, 4, 12), (2, 4, 3), (2, 4, 3), dtype=HALF)
    cases = [node("RotaryEmbedding", x, cos, sin, positions, **some)]
    cases += [node("RotaryEmbedding", packed, *by_step, num_heads=2, interleaved=1)]
    check_whole(device, cases)
    check(device, [node("RotaryEmbedding", x, cos, sin, -positions, on_kernels=False, **some)])
    assert_refused(device, [node("RotaryEmbedding", x, cos, sin, positions + 1, **some)], "range")


def test_tensor_scatter(device):
    cache, new = normals((2, 3, 5, 4), (2, 3, 2, 4))
    cases = [node("TensorScatter", cache, new, starts, exact=True) for starts in (None, [3, 0])]
    cases += [node("TensorScatter", cache, new, [-1, 2**40], mode="circular", axis=2, exact=True)]
    check_whole(device, cases)
    bad = [node("TensorScatter", cache, new, [0, start]) for start in (4, -1)]
    assert_refused(device, bad, "inside the cache")


def test_positions_and_the_top_k(device):
    ties, long = np.round(normal((3, 37, 2))), normal((2, 1500), HALF)
    ties[0, 5:7, 0] = np.nan
    cases = [node("ArgMax", ties, axis=1, exact=True), node("ArgMax", long, axis=-1, exact=True)]
    cases += [node("ArgMin", codes((5, 9)) % 3, select_last_index=1, keepdims=0, exact=True)]
    for x, k, largest in [
        (ties, 37, 1),
        (ties, 5, 0),
        (long, 50, 1),
        (codes((2, 1), np.int64), 1, 1),
    ]:
        cases.append(
            node("TopK", x, [k], constant=[1], axis=1, largest=largest, outputs=2, exact=True)
        )
    check_whole(device, cases)


def test_running_sums(device):
    cases = [node("CumSum", normal((3, 700)), -1, constant=[1])]
    cases += [node("CumSum", normal((37, 3), HALF), 0, constant=[1], reverse=1)]
    cases += [node("CumSum", codes((2, 9, 2), np.int64), 1, constant=[1], exclusive=1, exact=True)]
    check_whole(device, cases)


def test_dequantize_linear(device):
    scales = normal((3, 2))
    cases = [
        node("DequantizeLinear", codes((3, 5)), HALF(0.3), np.uint8(7)),
        node("DequantizeLinear", np.int32([2**31 - 1, 5, -9]), scales[:, 0], axis=0),
        node("DequantizeLinear", normal(()).astype(ml_dtypes.float8_e4m3fn), np.float32([2])),
    ]
    x, zeros = ((codes(shape, int) % 16 - 8).astype(ml_dtypes.int4) for shape in ((3, 5), (3, 2)))
    check_whole(device, [*cases, node("DequantizeLinear", x, scales, zeros, block_size=3)])


def test_products_with_weights_of_a_few_bits(device, small_parts):
    """A few rows unpack the weights as they go, and more unpack some columns at a time."""
    cases = []
    for bits, dtype, zeros in [
        (4, HALF, None),
        (2, np.float32, codes(5)),
        (8, np.float32, normal(15)),
    ]:
        scales, bias = normals((5, 3), (5,), dtype=dtype)
        weights = codes((5, 3, 2 * bits)), scales / 16, zeros, None, bias if bits > 2 else None
        options = {"K": 41, "N": 5, "bits": bits, "block_size": 16, "constant": range(1, 6)}
        for rows in [(1, 2), (7,)]:
            cases.append(microsoft("MatMulNBits", normal((*rows, 41), dtype), *weights, **options))
    check_whole(device, cases)


def test_a_table_of_few_bits_is_gathered_on_the_device(device):
    table = codes((6, 16)), np.int64([[5, -1, 9]]), normal((6, 2))
    a, b = codes((4, 1), np.int8), np.int8([-128, -1, 0, 3, 7, 8])
    cases = [node("Mod", a, b, fmod=fmod, exact=True) for fmod in (0, 1)]
    cases += [node("BitShift", a, b, direction=way, exact=True) for way in ("LEFT", "RIGHT")]
    check(
        device, [*cases, microsoft("GatherBlockQuantized", *table, block_size=16, constant=[0, 2])]
    )
