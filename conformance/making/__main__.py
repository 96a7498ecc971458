"""Writes `conformance/vectors/` anew: `make vectors`.

Each definition of an operator gives the examples on its page and one generated node. Each feature
of a graph gives a few generated graphs. `python -m conformance.making domains/com.microsoft` writes
just that file.
"""

import hashlib
import json
import sys
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from conformance.making import examples, margins
from refgraph._shipped import VECTORS
from refgraph.check.case import Case
from refgraph.errors import RefgraphError
from refgraph.fuzz import OPERATORS, OPSETS, Options, case, uses, versions
from refgraph.fuzz.conformance import json_codec, vectors
from refgraph.fuzz.conformance.laws import plain_but
from refgraph.fuzz.conformance.runner import Sample
from refgraph.fuzz.generator.options import OptionError, own_opset
from refgraph.ir.graphs import ATEN_DOMAIN, OWN_DOMAIN
from refgraph.ir.values import type_of
from refgraph.onnx import to_proto
from refgraph.semantics.table import DOMAINS, STANDARD

COMMON_OPSET = 21
"""Where it makes no difference, a vector is written for this opset, which most backends read."""
COMMON_DTYPES = {"float32", "int64", "int32", "int8", "uint8", "bool", "string"}
MOST_BYTES = 2_500
SIZES = (24, 64)
FEATURES = {
    "calls": "F3",
    "control_flow": "G7",
    "buffers": "E6",
    "defaults": "G9",
    "symbolic_dims": "G13",
}
"""With the rule that their vectors cite."""


def operator_lines():
    for name in sorted(STANDARD.operators):
        for operator in dict.fromkeys(STANDARD.operators[name].values()):
            usable = range(versions(name)[0], max(OPSETS) + 1)
            if not (opsets := [opset for opset in usable if _holds(operator, opset)]):
                continue
            usual = min(opsets, key=lambda opset: abs(opset - COMMON_OPSET))
            yield from _lines(name, name, examples.cases_of(operator, [usual, opsets[-1]]))
            if name in OPERATORS:
                yield from islice(_lines(name, name, _generated(name, usual)), 1)


def domain_lines(domain, count=2):
    """These operators take more inputs, some in blocks, so their vectors may be larger."""
    for short, definitions in sorted(domain.operators.items()):
        name = f"{domain.name}.{short}"
        for operator in dict.fromkeys(definitions.values()):
            opsets = [x for x in OPSETS if _holds(operator, own_opset(name, x))]
            if not opsets:
                continue
            usual = min(opsets, key=lambda opset: abs(opset - COMMON_OPSET))
            yield from _lines(name, name, examples.cases_of(operator, [usual]))
            generated = _generated(name, usual, (*SIZES, 1024))
            yield from islice(_lines(name, name, generated, 4 * MOST_BYTES), count)


def _generated(name, opset, sizes=SIZES):
    """The smallest sizes first."""
    for size in sizes:
        options = Options(1, (), {name}, COMMON_DTYPES, {opset}, max_size=size)
        with suppress(OptionError):  # nothing fits, which no other seed would change
            for one in (Case(*case(seed, options)) for seed in _seeds(name)[:40]):
                # On one element, most mistakes about axes and layout give the right result.
                if not one.feeds or any(getattr(x, "size", 4) >= 4 for x in one.feeds.values()):
                    yield one


def graph_lines():
    for feature, rule in FEATURES.items():
        options = replace(plain_but(feature), max_steps=3, max_size=12)
        cases = (Case(*case(seed, options)) for seed in _seeds(feature)[:400])
        fitting = (one for one in cases if feature in uses(one.program).features)
        yield from islice(_lines(feature, rule, fitting), 8)


def _seeds(subject):
    return Sample().seeds(f"vectors/{subject}")


def _holds(operator, opset):
    definitions = DOMAINS[operator.domain].operators[operator.name]
    version = max((since for since in definitions if since <= opset), default=None)
    return definitions.get(version) is operator and opset < (operator.removed or opset + 1)


def _lines(subject, rule, cases, most_bytes=MOST_BYTES):
    for one in cases:
        try:
            line = _line(subject, rule, one.lowered())
        except (margins.Indefinite, RefgraphError):
            continue
        if len(line) <= most_bytes:
            yield line


def _line(subject, rule, case):
    ports = zip(case.program.main.outputs, case.main.outputs, strict=True)
    typed = tuple(replace(port, type=port.type or type_of(found)) for port, found in ports)
    model = to_proto(replace(case.program, main=replace(case.program.main, outputs=typed)))
    model.ClearField("producer_name")
    used = uses(case.program)
    given = {
        "model": b64encode(model.SerializeToString()).decode(),
        "inputs": {name: json_codec.encode(x) for name, x in case.feeds.items()},
    }
    # An id stands for one case for ever, since known-failures files may name it.
    digest = hashlib.sha256(json.dumps(given).encode()).hexdigest()[:6]
    about = {"rule": rule, "opset": used.opset, "operators": sorted(used.operators)}
    fields = {"id": f"{subject}/{digest}", **about, **given, "outputs": margins.outputs_of(case)}
    return json.dumps(fields, separators=(",", ":"))


if __name__ == "__main__":
    files = {"operators": operator_lines(), "graphs": graph_lines()}
    others = (one for one in DOMAINS.values() if one.name not in (STANDARD.name, OWN_DOMAIN))
    others = (one for one in others if one.name != ATEN_DOMAIN)
    files[f"pytorch/{ATEN_DOMAIN}"] = domain_lines(DOMAINS[ATEN_DOMAIN], 1)
    files |= {f"domains/{domain.name}": domain_lines(domain) for domain in others}
    for file in sys.argv[1:] or files:
        text = "\n".join([json.dumps({"format": vectors.FORMAT}), *dict.fromkeys(files[file]), ""])
        (VECTORS / f"{file}.jsonl").write_text(text, encoding="utf-8")
