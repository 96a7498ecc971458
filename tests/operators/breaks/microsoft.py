from functools import partial

import refgraph
from tests.operators import microsoft_cases as valid
from tests.operators.microsoft_cases import case, codes, grouped, ints, nbits, reals

X, SCALE = reals(2, 4), reals(4)
STEP, QUANTISED_MIXTURE, LSTM = grouped(1, [3], 2), valid.quantised_mixture(), valid.lstm(1)


def _run(node):
    model, feeds = node.model()
    refgraph.compile(model).run(feeds)


def numbered(node, *changes, prefix=""):
    """The nth change, to inputs by position and to attributes by name, breaks the nth rule."""
    cases = {}
    for number, change in enumerate(changes, 1):
        inputs = {key: value for key, value in change.items() if isinstance(key, int)}
        attributes = {key: value for key, value in change.items() if key not in inputs}
        cases[f"{prefix}{node.op}.C{number}"] = partial(_run, node.changed(inputs, **attributes))
    return cases


namesake = partial(numbered, prefix="com.microsoft.")
EMBEDDING = {5: reals(3)}, {1: None}, {0: ints([[0, 0, -1]] * 2)}
HEADS = {0: reals(2, 3)}, {"num_heads": 3}
MIXTURE = {1: reals(5, 4)}, {"k": 5}, {"activation_type": "tanh"}

BREAKS = {
    **numbered(case("FusedConv", reals(1, 1, 2), reals(1, 1, 1)), {"activation": "Clip"}),
    **numbered(case("FusedGemm", X, X.T), {"activation": "Cos"}),
    **numbered(valid.SIMPLIFIED, {"axis": 3}, {1: reals(3)}, {"stash_type": 7}),
    **numbered(valid.EMBED, *EMBEDDING),
    **numbered(valid.QUANTISED_EMBED, {5: codes(3)}, *EMBEDDING[1:]),
    **namesake(valid.ATTENTION, *HEADS, {3: ints([1, 2, 3])}, {"do_rotary": 1}),
    **numbered(
        valid.QUANTISED_ATTENTION, {4: reals(5)}, HEADS[1], {5: ints([1])}, {"do_rotary": 1}
    ),
    **numbered(valid.MULTI_HEAD, *HEADS, {4: ints([1])}, {2: None}, {8: ints([1])}),
    **numbered(
        STEP,
        *({1: X}, {0: reals(1, 1, 63)}, {"kv_num_heads": 3}, {"do_rotary": 1}),
        {5: ints([3]), 6: ints(4)},
        {7: reals(2, 8), 8: reals(2, 8), "do_rotary": 1},
        *({"local_window_size": 0}, {14: reals(16)}, {"sliding_window_cache": 1}, {12: 1.0}),
    ),
    **namesake(valid.ROTARY, {2: X}, {"num_heads": 3}, {1: [4]}, {"scale": 2.0}),
    **numbered(
        valid.STREAMS,
        *({2: X}, {0: reals(2, 3, 16), "num_heads": 3}, {1: valid.STREAMS.inputs[1] + 6}),
        *({"is_packed_batching": 1}, {"mrope_section": [4, 4]}),
    ),
    **numbered(nbits(), {2: X}, {"block_size": 24}, {"bits": 3}, {4: ints([3] * 40)}),
    **numbered(valid.BNB4, {0: X}, {"block_size": 8}, {"quant_type": 2}),
    **numbered(valid.GATHER, {2: X}, {"block_size": 0}, {"gather_axis": 1}, {"gather_axis": 2}),
    **numbered(valid.QUANTISED_GEMM, {"transA": 1}, {6: ints([1, 2])}, {7: 1.0}),
    **numbered(case("QLinearConcat", 1.0, codes(), codes(2), 1.0, axis=0), {}),
    **numbered(
        LSTM,
        *({8: X}, {"direction": "up"}, {4: ints([9, 1])}, {"activations": ["Cos"] * 3}),
        {"clip": -1.0},
    ),
    **numbered(valid.MIXTURE, *MIXTURE),
    **numbered(QUANTISED_MIXTURE, *MIXTURE, {"quant_type": "fp4"}),
    **numbered(case("GatedAdd", X, X, reals(2, 1)), {2: X}, {3: X}),
    **numbered(case("GatedRMSNorm", X, SCALE, X), {1: reals(3)}, {"activation": "relu"}),
    **numbered(case("LinearAttentionGate", X, SCALE, SCALE, X, outputs=2), {1: X}, {3: None}),
    **namesake(valid.LINEAR, {"state_window": 2}),
    **namesake(valid.CAUSAL, {"ndim": 2}),
}
