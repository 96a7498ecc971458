import mpmath
import numpy as np
import pytest
import scipy.signal.windows
from hypothesis import given, settings
from hypothesis import strategies as st

from refgraph import RefgraphWarning
from refgraph.ir import dims
from tests.operators.spatial import Case, noise, one_of, tensor
from tests.support import apply, assert_same, one_node, onnxruntime_run


@st.composite
def transforms(draw):
    inverse, onesided = draw(st.integers(0, 1)), draw(st.integers(0, 1))
    parts = 1 + inverse if onesided else draw(st.integers(1, 2))
    x = tensor(draw, 2, one_of(draw, 2, 5, 12, 16, 1024), 3, parts)
    length, axis = one_of(draw, None, 4, 7, 64), one_of(draw, 1, 1, -2)
    if inverse and onesided and length and x.shape[axis] != length // 2 + 1:
        length = None  # onnxruntime neither cuts nor extends a half spectrum; see below
    attributes = {"inverse": inverse, "onesided": onesided}
    if draw(st.booleans()):
        return Case("DFT", [x, length], attributes | {"axis": axis, "opset": 17})
    return Case("DFT", [x, length, axis], attributes)


@st.composite
def short_transforms(draw):
    onesided, length = draw(st.integers(0, 1)), one_of(draw, 4, 7, 12, 64, 512)
    signal = tensor(
        draw, 2, length + draw(st.integers(0, 30)), 1 if onesided else one_of(draw, 1, 2)
    )
    framing = one_of(draw, [None, length], [noise(length)], [noise(length), length])
    return Case("STFT", [signal, draw(st.integers(1, 9)), *framing], {"onesided": onesided})


@st.composite
def tapers(draw):
    op = one_of(draw, "HannWindow", "HammingWindow", "BlackmanWindow")
    attributes = {"periodic": draw(st.integers(0, 1)), "output_datatype": one_of(draw, 1, 11, 6)}
    return Case(op, [draw(st.integers(2, 2000))], attributes)


@st.composite
def bands(draw):
    length, rate = one_of(draw, 16, 63, 400, 512), one_of(draw, 8000, 22050)
    edges = one_of(draw, 0.0, 20.0, 125.0), one_of(draw, 3800.0, 3999.0)
    return Case("MelWeightMatrix", [draw(st.integers(1, 80)), length, rate, *edges])


CASES = [transforms, short_transforms, tapers, bands]


@pytest.mark.parametrize("cases", CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_onnxruntime_conforms_and_the_type_is_sound(cases, data):
    case = data.draw(cases())
    case.assert_onnxruntime_conforms()
    case.assert_vague_types_are_accepted()


@settings(max_examples=25)
@given(transforms() | short_transforms())
def test_the_shape_is_inferred(case):
    case.assert_shape_is_inferred()


def test_dft_is_the_formula():
    x = noise(7, 2, dtype=float)
    for k, (real, imaginary) in enumerate(apply("DFT", x, 9)):
        exact = mpmath.fsum(
            mpmath.mpc(*z) * mpmath.expjpi(mpmath.mpf(-2 * j * k) / 9) for j, z in enumerate(x)
        )
        assert abs(complex(real, imaginary) - exact) < 1e-14


@pytest.mark.parametrize("length", [6, 7])
def test_the_one_sided_inverse_gives_the_signal_back(length):
    x = noise(length, 3, 1, dtype=float)
    spectrum = apply("DFT", x, None, 0, onesided=1)
    np.testing.assert_allclose(apply("DFT", spectrum, length, 0, onesided=1, inverse=1), x)


def test_a_half_spectrum_is_cut_or_extended_with_zeros():
    spectrum, options = (
        [[0.0, 0.0], [0.0, 2.0], [0.0, 0.0], [9.0, 9.0]],
        {"onesided": 1, "inverse": 1},
    )
    for size in (2, 3, 4):
        assert apply("DFT", spectrum[:size], 4, **options).ravel().tolist() == [0, -1, 0, 1]


def test_an_empty_signal_is_extended_with_zeros():
    assert not apply("DFT", noise(0, 1), 3).any()
    assert apply("DFT", noise(0, 4, 2)).shape == (0, 4, 2)


def test_onnxruntime_loses_digits_at_a_length_that_is_no_power_of_two():
    """It rounds the angles of Bluestein's chirp before it reduces them to one turn."""
    inputs = [noise(1, 720, 1), 160, np.hanning(400).astype(np.float32)]
    (y,) = onnxruntime_run(*one_node("STFT", *inputs, opset=17))
    assert not Case("STFT", inputs).allows(y)


def test_a_half_precision_transform_is_a_violation():
    case = Case("DFT", [noise(1, 256, 1)])
    assert not case.allows(case.result().astype(np.float16))


def test_frames_are_counted_symbolically():
    a, b = map(dims.symbol, "ab")
    case = Case("STFT", [noise(1, 9, 1), 2, None, 4])
    assert case.symbolic_shape() == (a, b // 2 - 1, 3, 2)


def test_a_signal_of_rank_2_warns_once_and_runs():
    signal = noise(2, 9)
    with pytest.warns(RefgraphWarning, match="rank 3") as caught:
        y = apply("STFT", signal, 2, None, 4)
    assert len(caught) == 1
    assert_same(y, apply("STFT", signal[..., None], 2, None, 4))


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_tapers_are_the_textbook_ones(name, periodic):
    expected = getattr(scipy.signal.windows, name.lower())(11, sym=not periodic)
    np.testing.assert_allclose(apply(f"{name}Window", 11, periodic=periodic), expected, atol=1e-7)


def test_a_taper_of_integers_keeps_its_peak():
    assert_same(apply("BlackmanWindow", 4, output_datatype=7), [0, 0, 1, 0])


def test_each_band_is_a_triangle_that_peaks_at_1():
    matrix = apply("MelWeightMatrix", 10, 512, 16000, 50.0, 8000.0)
    assert_same(matrix.max(axis=0), np.ones(10, np.float32))
    peaks = matrix.argmax(axis=0)
    np.testing.assert_allclose(matrix[peaks[0] : peaks[-1]].sum(axis=1), 1, rtol=1e-6)


def test_an_empty_signal_has_an_empty_spectrum():
    assert_same(apply("DFT", noise(3, 0, 1)), np.zeros((3, 0, 2), np.float32))
