"""The examples on the operators' pages, as cases."""

import contextlib
import doctest
import io

from refgraph import notation
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.errors import RefgraphError
from refgraph.fuzz.generator.options import own_opset
from refgraph.interpreter import eager
from refgraph.interpreter.feeds import release
from refgraph.ir import Node, Port, Program, Region, Tensor
from refgraph.semantics import table
from refgraph.semantics.compose import Ops
from refgraph.semantics.domains.aten.overloads import Schema


def cases_of(operator, opsets):
    """Each is written for the first of `opsets` that can hold it, and read at the last. These are
    standard opsets, even for an operator of another domain."""
    found, ops = [], eager(own_opset(operator.qualified_name, opsets[-1]), operator.domain)

    def lookup(name):
        own = operator.domain if table.definitions(operator.domain, name) else ""
        opset = own_opset(f"{own}.{name}", opsets[-1]) if own else opsets[-1]
        return table.lookup(own, name, opset), opset

    def apply(applied, operands, attributes):
        defaults = {name: one.default for name, one in applied.signature.attributes.items()}
        given = {
            k: x for k, x in attributes.items() if k in defaults and repr(x) != repr(defaults[k])
        }
        made = ops.step(applied.name, *operands, results=attributes.get("results", 0), **given)
        results = [getattr(x, "value", x) for x in (made if isinstance(made, list) else [made])]
        if applied is operator:
            nodes = (_one_node(operator, operands, given, len(results), v) for v in opsets)
            found.append(next(filter(_runs, nodes), None))
        return results

    recording = Ops(apply, lookup, ops.choose)
    # An example that is a graph leaves out types that runtimes ask for.
    names = notation.names(opsets[-1]) | {"op": recording, "run": lambda *_, **__: None}
    for example in doctest.DocTestParser().get_examples(operator.meaning.__doc__):
        with contextlib.suppress(RefgraphError), contextlib.redirect_stdout(io.StringIO()):
            exec(example.source, names)
    return list(filter(None, found))


def _one_node(operator, operands, attributes, results, opset):
    """A later tensor of another dtype is a constant: many backends want their axes early."""
    inputs = tuple("" if x is None else f"x{i}" for i, x in enumerate(operands))
    outputs = tuple(f"y{i}" for i in range(results))
    ports, feeds, constants = [], {}, {}
    for key, x in zip(inputs, operands, strict=True):
        if ports and isinstance(x, Tensor) and x.dtype != getattr(operands[0], "dtype", None):
            constants[key] = release(x)
        elif x is not None:
            ports.append(Port(key, extract.declared_type(x)))
            feeds[key] = release(x)
    own = own_opset(operator.qualified_name, opset)
    if isinstance(operator.signature, Schema):
        attributes, _ = operator.signature.stored(attributes, Tensor)
    node = Node(operator.name, inputs, outputs, attributes, operator.domain, own)
    main = Region("g", tuple(ports), (node,), tuple(map(Port, outputs)), constants)
    return Case(Program(main, opsets={"": opset, operator.domain: own}), feeds)


def _runs(case):
    try:
        case.run(Settings())
    except RefgraphError:
        return False
    return True
