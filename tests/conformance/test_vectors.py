"""The vectors say what the reference says, and their errors are neither too tight nor useless."""

import json

import numpy as np
import onnx
import pytest

from refgraph._shipped import VECTORS
from refgraph.check.case import Settings
from refgraph.cli import main
from refgraph.errors import InputError
from refgraph.fuzz import OPERATORS, Options
from refgraph.fuzz.conformance import json_codec, vectors
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir import dtypes
from refgraph.oracle.sampled import Sampled
from refgraph.oracle.subjects import whole_program
from refgraph.semantics.table import DOMAINS
from tests import support

ALL = vectors.shipped()
RANDOM = {"Bernoulli", "Multinomial"} | {name for name in OPERATORS if name.startswith("Random")}


def test_the_reference_and_other_legal_runs_pass_every_vector():
    for vector in ALL:
        subject = whole_program(vector.case.main, vector.case.feeds)
        with np.errstate(all="ignore"):
            runs = [vector.case.run(Settings()), subject.run(Interpreter(Sampled(1001)))]
        for run in runs:
            assert vector.objection([border.release(x) for x in run]) is None, vector.id


def test_the_models_are_valid_onnx():
    for vector in ALL:
        onnx.checker.check_model(vector.case.original)


def test_every_operator_that_is_not_random_has_one():
    assert OPERATORS - {vector.rule for vector in ALL} <= RANDOM
    others = Options(operators=DOMAINS.keys() - {"", "refgraph", "aten"}).operators
    assert others <= {vector.rule for vector in ALL}
    assert len({vector.id for vector in ALL}) == len(ALL)
    assert sum(file.stat().st_size for file in VECTORS.rglob("*.jsonl")) < 900_000


def test_a_reader_of_the_top_folder_meets_standard_operators_only():
    for vector in (one for path in VECTORS.glob("*.jsonl") for one in vectors.read(path)):
        program = vector.case.program
        assert all(not node.domain or node.callee in program.functions for node in program.walk())


def test_each_cites_what_the_specification_has():
    for rule in {vector.rule for vector in ALL} - OPERATORS:
        assert main(["explain", rule]) == 0


def test_float32_results_that_are_a_thousandth_off_fail_nearly_all():
    refused = []
    for vector in ALL:
        first, *rest = map(json_codec.decode, vector.outputs)
        if getattr(first, "dtype", None) == np.float32 and first[np.isfinite(first)].any():
            refused.append(bool(vector.objection([first * np.float32(1.001), *rest])))
    assert len(refused) > 250 and np.mean(refused) > 0.97


@pytest.mark.parametrize(
    ("results", "objection"),
    [
        ([[1.25, np.nan, -0.0]], None),
        ([[1.5, np.nan, 0.0]], "1.5 at 0, not 1.0 ± 0.25"),
        ([[1.0, 2.0, 0.0]], "2.0 at 1, not nan"),
        ([[np.nan, np.nan, 0.0]], "nan at 0"),
        ([[1.0, np.nan, 1e-30]], "at 2, not 0.0"),
        ([[[1.0, np.nan, 0.0]]], "float32[1, 3], not float32[3]"),
        ([np.array([1, np.nan, 0])], "float64[3], not"),
        ([], "0 results"),
    ],
)
def test_b10(results, objection):
    output = {"dtype": "float32", "shape": [3], "values": [1, "nan", 0], "error": [0.25, 0, 0]}
    found = vectors.Vector("", "", "", {}, [output]).objection(list(map(support.as_array, results)))
    assert found is None if objection is None else objection in found.reason


@pytest.mark.parametrize("name", sorted(dtypes.BY_NAME.keys() - {"string"}))
def test_any_bits_survive_json(name):
    dtype = dtypes.BY_NAME[name]
    end = 2 if name == "bool" else 2 ** min(dtypes.TABLE[dtype].bits, 8)
    x = np.random.default_rng(0).integers(0, end, 64 * dtype.itemsize, np.uint8).view(dtype)
    text = json.dumps(json_codec.encode(x), allow_nan=False)
    with np.errstate(invalid="ignore"):  # as a reader whose only number is a double gets them
        support.assert_same(
            json_codec.decode(json.loads(text, parse_int=lambda n: int(float(n)))), x
        )


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "v.jsonl").write_text('{"format": 2}\n')
    with pytest.raises(InputError, match="format 2"):
        vectors.read(tmp_path / "v.jsonl")
