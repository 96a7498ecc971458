"""Text and images."""

import io
import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from PIL import Image

import refgraph
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests.support import apply, assert_same, one_node, onnxruntime_run


def onnxruntime_conforms(op, *inputs, **options):
    model, feeds = one_node(op, *inputs, opset=21, **options)
    return judge(from_proto(model), feeds, onnxruntime_run(model, feeds)).verdict == "conforms"


def test_concatenation_keeps_every_character():
    assert (
        apply("StringConcat", np.array("a\0", object), np.array(" \0", object)).item() == "a\0 \0"
    )


@settings(max_examples=60)
@given(
    st.lists(st.text("ab, ", max_size=6), min_size=1, max_size=3),
    st.sampled_from([{}, {"delimiter": ""}, {"delimiter": ","}, {"delimiter": "ab"}]),
    st.sampled_from([{}, {"maxsplit": 0}, {"maxsplit": 1}, {"maxsplit": 2}]),
)
def test_onnxruntimes_splits_conform(texts, delimiter, maxsplit):
    assert onnxruntime_conforms("StringSplit", texts, outputs=2, **delimiter, **maxsplit)


def test_splitting_at_whitespace():
    parts, counts = apply("StringSplit", [" a\t\nb  c ", " "], maxsplit=1, outputs=2)
    assert (parts.tolist(), counts.tolist()) == ([["a", "b  c"], ["", ""]], [2, 0])
    parts, counts = apply("StringSplit", "", outputs=2)
    assert (parts.shape, counts.shape) == ((0,), ())


def test_normalising():
    x = [["Straße", "THE", "É"]]
    options = {"stopwords": ("the", "é"), "case_change_action": "UPPER"}
    assert apply("StringNormalizer", x, **options).tolist() == [["STRAßE"]]
    assert apply("StringNormalizer", x, **options, is_case_sensitive=1).shape == (1, 3)
    assert apply("StringNormalizer", [["the"]], **options).tolist() == [[""]]
    model, feeds = one_node("StringNormalizer", [x[0][:2]], **options)
    for word, verdict in (("STRASSE", "conforms"), ("Straße", "violation")):
        assert judge(from_proto(model), feeds, [np.array([[word]], object)]).verdict == verdict


PIECES = [
    r"a",
    r"b",
    r"A",
    r"é",
    r".",
    r"^",
    r"$",
    r"|",
    r"(",
    r")",
    r"(?:",
    r"(?i)",
    r"(?s)",
    r"(?m)",
    r"(?i:",
    r"(?-i)",
    r"(?P<n>a)",
    r"(?=",
    r"(?U)",
    r"*",
    r"+",
    r"?",
    r"*?",
    r"{2}",
    r"{1,}",
    r"{,2}",
    r"{2,1}",
    r"{",
    r"}",
    r"[",
    r"]",
    r"[^",
    r"-",
    r"[ab]",
    r"[^a]",
    r"[a-c]",
    r"[]a]",
    r"[[:upper:]]",
    r"[[:^alpha:]]",
    r"[\d\s]",
    r"[^\W]",
    r"\d",
    r"\D",
    r"\s",
    r"\w",
    r"\W",
    r"\b",
    r"\B",
    r"\A",
    r"\z",
    r"\Z",
    r"\n",
    r"\x41",
    r"\x{e9}",
    r"\101",
    r"\1",
    r"\.",
    r"\-",
    r"\Q",
    r"\E",
    r"\pL",
    r"\p{Lu}",
    r"\P{Ll}",
    r"\p{^N}",
    r"\e",
    r"1",
]
TEXTS = ["".join(t) for n in range(3) for t in itertools.product("aAbé1٣ \n\v.-]{", repeat=n)]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join))
def test_patterns_mean_what_they_do_to_re2(pattern):
    model, feeds = one_node("RegexFullMatch", TEXTS, pattern=pattern, opset=21)
    try:
        (expected,) = onnxruntime_run(model, feeds)
    except (Fail, RuntimeException):
        with pytest.raises(refgraph.GraphError, match=r"RegexFullMatch\.C1"):
            refgraph.compile(model)
    else:
        assert_same(refgraph.compile(model).run(feeds)[0], expected)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"\p{Greek}", [False, True, False]),
        (r"\C", [True, False, False]),
        ("(" * 2000 + "i" + ")" * 2000, [True, False, False]),
        ("(?i)i", [True, False, False]),
    ],
    ids=range(4),
)
def test_scripts_bytes_deep_groups_and_case_are_those_of_re2(pattern, expected):
    assert_same(apply("RegexFullMatch", ["i", "α", "İ"], pattern=pattern), expected)


def test_a_bad_pattern_logs_nothing(capfd):
    with pytest.raises(refgraph.GraphError, match=r"RegexFullMatch\.C1"):
        apply("RegexFullMatch", ["a"], pattern="((a{1000}){1000}){1000}")
    assert capfd.readouterr().err == ""


def test_nested_repeats_do_not_backtrack():
    assert_same(
        apply("RegexFullMatch", ["a" * 200, "a" * 200 + "!"], pattern="(a+)+"), [True, False]
    )
    with pytest.raises(refgraph.LimitError, match="too large"):
        apply("RegexFullMatch", ["a"], pattern=r"\pL{1000}")


@pytest.mark.parametrize("repeat", ["*", "+", "?", "{0}", "{2}", "{2,}", "{0,2}", "{1,3}"])
def test_repeats_count_as_they_do_in_re2(repeat):
    texts = ["".join(t) for n in range(7) for t in itertools.product("ab", repeat=n)]
    for pattern in (f"a{repeat}b", f"(ab|b?){repeat}a", f"(a{repeat}b){repeat}"):
        model, feeds = one_node("RegexFullMatch", texts, pattern=pattern, opset=21)
        assert_same(refgraph.compile(model).run(feeds)[0], onnxruntime_run(model, feeds)[0])


POOL = {"ngram_counts": (0, 2, 6), "pool_int64s": (0, 2, 0, 1, 2, 2, 0, 1, 2, 1, 1, 1)}


@settings(max_examples=60)
@given(
    st.sampled_from(["TF", "IDF", "TFIDF"]),
    st.integers(1, 3),
    st.integers(0, 2),
    st.integers(0, 3),
    st.integers(1, 12),
)
def test_onnxruntime_counts_the_same_grams(mode, least, more, skips, length):
    x = np.random.default_rng(length).integers(3, size=(2, length))
    lengths = {"min_gram_length": least, "max_gram_length": min(least + more, 3)}
    layout = {"ngram_indexes": (3, 0, 7, 1, 5, 2), "weights": (0.1, 2.0, 3.0, 0.7, 5.0, 6.0)}
    options = {**POOL, **lengths, **layout, "mode": mode, "max_skip_count": skips}
    assert onnxruntime_conforms("TfIdfVectorizer", x, **options)


def test_a_weight_belongs_to_its_place_in_the_pool():
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    pool = {"pool_strings": ("a", "b"), "ngram_counts": (0,), "ngram_indexes": (1, 0)}
    y = apply(
        "TfIdfVectorizer", ["a", "b", "b"], **lengths, **pool, mode="TFIDF", weights=(10.0, 100.0)
    )
    assert y.tolist() == [200, 10]


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


PIXELS = np.random.default_rng(0).integers(256, size=(5, 7, 3)).astype(np.uint8)


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF", "PPM", "WEBP", "JPEG2000"])
def test_a_lossless_image_comes_back(kind):
    file = encoded(PIXELS, kind, lossless=True)
    assert_same(apply("ImageDecoder", file), PIXELS)
    assert_same(apply("ImageDecoder", file, pixel_format="BGR"), PIXELS[..., ::-1])
    grey = apply("ImageDecoder", file, pixel_format="Grayscale")
    assert np.abs(grey - PIXELS @ [[0.299], [0.587], [0.114]]).max() < 0.51


def test_sixteen_bits_keep_their_high_byte():
    file = encoded(np.uint16([[0x1234, 0xFFFF]]), "PNG")
    assert apply("ImageDecoder", file, pixel_format="Grayscale").tolist() == [[[0x12], [0xFF]]]


def test_what_cannot_be_decoded_is_empty():
    for file in (encoded(PIXELS, "PNG")[:60], encoded(PIXELS, "GIF"), np.zeros(0, np.uint8)):
        assert apply("ImageDecoder", file).shape == (0, 0, 3)


def test_a_jpeg_may_round_otherwise():
    model, feeds = one_node("ImageDecoder", encoded(PIXELS, "JPEG"))
    (pixels,) = refgraph.compile(model).run(feeds)
    assert judge(from_proto(model), feeds, [pixels ^ 1]).verdict == "conforms"
    assert judge(from_proto(model), feeds, [pixels[..., ::-1]]).verdict == "violation"


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(refgraph.InputError, match=r"pip install 'refgraph\[image]'"):
        apply("ImageDecoder", np.zeros(1, np.uint8))
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(refgraph.InputError, match=r"pip install 'refgraph\[re2]'"):
        apply("RegexFullMatch", ["a"], pattern="a")
