"""Our own signatures say what ONNX's schemas say, at every version."""

import re
from collections import defaultdict

import onnx
import pytest
from onnx.defs import OpSchema

from refgraph.ir import dtypes
from refgraph.semantics import table, typesets

Option = OpSchema.FormalParameterOption

# Where we knowingly accept other dtypes than the schema lists. The definition says why.
OTHER_DTYPES = {("Constant", 1)}


def schemas_in_force():
    by_name = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.since_version <= table.DOMAINS[schema.domain].newest:
            by_name[schema.domain, schema.name].append(schema)
    del by_name["ai.onnx.preview.training", "Gradient"]  # it differentiates the graph around it
    for (domain, _), history in sorted(by_name.items()):
        history.sort(key=lambda schema: schema.since_version)
        for schema, successor in zip(history, [*history[1:], None], strict=True):
            if successor is None or successor.since_version > table.DOMAINS[domain].oldest:
                yield schema


SCHEMAS = list(schemas_in_force())
MAPPED = [s for s in SCHEMAS if s.since_version in table.definitions(s.domain, s.name)]
each_version = pytest.mark.parametrize(
    "schema", MAPPED, ids=lambda schema: f"{schema.name}-{schema.since_version}"
)


def ours(schema):
    return table.definitions(schema.domain, schema.name)[schema.since_version].signature


def slots(schema):
    signature, version = ours(schema), schema.since_version
    for mine, theirs in ((signature.inputs, schema.inputs), (signature.outputs, schema.outputs)):
        yield from zip((s for s in mine if signature.has(s.name, version)), theirs, strict=True)


def test_every_version_is_mapped():
    assert onnx.defs.onnx_opset_version() == table.STANDARD.newest
    assert onnx.defs.onnx_ml_opset_version() == table.DOMAINS["ai.onnx.ml"].newest
    assert [f"{s.name}-{s.since_version}" for s in SCHEMAS if s not in MAPPED] == []


def test_no_version_is_invented():
    real = {(schema.domain, schema.name, schema.since_version) for schema in SCHEMAS}
    domains = [table.DOMAINS[name] for name in {schema.domain for schema in SCHEMAS}]
    listed = {(d.name, name, v) for d in domains for name, one in d.operators.items() for v in one}
    assert listed <= real


@each_version
def test_arity(schema):
    for slot, formal in slots(schema):
        assert slot.variadic == (formal.option == Option.Variadic), slot
        if not slot.variadic:
            assert slot.optional == (formal.option == Option.Optional), slot


@each_version
def test_attributes(schema):
    signature = ours(schema)
    mine = {k: v for k, v in signature.attributes.items() if signature.has(k, schema.since_version)}
    assert set(mine) == set(schema.attributes)
    for name, formal in schema.attributes.items():
        kind = formal.type.name.lower().removeprefix("sparse_").removesuffix("_proto")
        assert mine[name].kind.replace("dtype", "int") == kind, name
        if schema.name != "Constant":  # it needs one of its attributes, which is a constraint
            assert mine[name].required == formal.required, name
        if formal.default_value.type:
            default = onnx.helper.get_attribute_value(formal.default_value)
            assert mine[name].default == comparable(default, mine[name].kind), name


def comparable(value, kind):
    if isinstance(value, list):
        return tuple(comparable(item, kind) for item in value)
    if kind == "dtype":
        return dtypes.from_code(value) if value else None
    return value.decode() if isinstance(value, bytes) else value


@each_version
def test_dtypes(schema):
    signature = ours(schema)
    variables = {one.type_param_str: one.allowed_type_strs for one in schema.type_constraints}
    for slot, formal in slots(schema):
        if not slot.type or (schema.name, schema.since_version) in OTHER_DTYPES:
            continue
        texts = variables.get(formal.type_str, [formal.type_str])
        names = {re.findall(r"\w+", text)[-1].upper() for text in texts}
        theirs = {dtypes.from_code(getattr(onnx.TensorProto, name)) for name in names}
        history = signature.types.get(slot.type) or {1: typesets.of(slot.type)}
        assert typesets.in_force(history, schema.since_version) == theirs, slot
