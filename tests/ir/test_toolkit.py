"""Analysing and editing graphs by their names."""

from dataclasses import replace

import numpy as np

from refgraph.ir import (
    AttributeRef,
    Function,
    FunctionId,
    Node,
    Port,
    Program,
    Region,
    analysis,
    edit,
)


def node(op, inputs, outputs, **attributes):
    return Node(op, tuple(inputs), tuple(outputs), attributes)


def region(inputs, nodes, outputs, constants=""):
    held = {name: np.zeros(1) for name in constants}
    return Region("g", tuple(map(Port, inputs)), tuple(nodes), tuple(map(Port, outputs)), held)


def ops(nodes):
    return " ".join(one.op for one in nodes)


# The branch captures a, and its b hides the outer one.
BRANCH = region("", [node("Inner", "a", "b")], "b")
A, B, DEAD, IF = NODES = (
    node("A", "xx", "a"),
    node("B", "aw", ["b", ""]),
    node("Dead", "bk", "d"),
    node("If", "b", "y", then_branch=BRANCH),
)
MAIN = region("xu", NODES, "y", constants="wku")


def test_producers_and_consumers_count_captures_and_skip_omitted_names():
    assert analysis.producers(NODES) == {"a": A, "b": B, "d": DEAD, "y": IF}
    readers = analysis.consumers(NODES)
    assert readers == {"x": [A, A], "a": [B, IF], "w": [B], "b": [DEAD, IF], "k": [DEAD]}
    assert analysis.use_counts(MAIN) == {"x": 2, "a": 2, "w": 1, "b": 2, "k": 1, "y": 1}
    assert analysis.definitions(MAIN) == list("xuwkabdy")


def test_live_values_cross_the_border_of_a_set_of_nodes():
    readers = analysis.consumers(NODES)
    assert analysis.live_in([B, IF]) == ["a", "w"]
    assert analysis.live_out([A, B], MAIN, readers) == ["a", "b"]
    assert analysis.live_out(NODES, MAIN, readers) == ["d", "y"]
    part = edit.extract([B, IF], "y")
    assert [port.name for port in part.inputs] == ["a", "w"]
    assert not part.captures


def test_pruning_keeps_what_outputs_and_effects_need_and_the_defaults_of_inputs():
    assert ops(analysis.backward_slice(NODES, "b")) == "A B"
    pruned = edit.prune(MAIN)
    assert (ops(pruned.nodes), list(pruned.constants)) == ("A B If", ["w", "u"])
    assert edit.prune(MAIN, lambda one: one is DEAD) is MAIN


def test_renaming_follows_captures_and_leaves_a_hiding_name_alone():
    renamed = edit.rename_region(MAIN, {"a": "A", "b": "B"})
    (inner,) = renamed.nodes[3].regions["then_branch"].nodes
    assert (renamed.nodes[3].inputs, inner.inputs, inner.outputs) == (("B",), ("A",), ("b",))
    assert edit.rename_node(A, {"b": "B"}) is A
    branch = edit.rename_node(IF, {}, str.upper).regions["then_branch"]
    assert (branch.names, branch.captures, branch.outputs[0].name) == ({"B"}, ("a",), "B")


def test_maps_reach_inner_regions():
    lowered = edit.map_nodes(MAIN, lambda one: replace(one, op=one.op.lower()))
    assert ops(lowered.walk()) == "a b dead if inner"
    emptied = edit.map_nested(MAIN, lambda one: edit.splice(one, 0, A, A))
    assert [ops(one.nodes) for one in emptied.walk_regions()] == ["A A B Dead If", "A A"]


def test_functions_are_reached_through_regions_and_other_functions():
    def function(name, *callees):
        return Function(FunctionId("", name), region("", [node(x, "", "") for x in callees], ""))

    listed = (function("Inner", "Leaf", "Inner"), function("Unused", "Leaf"), function("Leaf"))
    program = Program(MAIN, {one.id: one for one in listed})
    reached = analysis.reachable_functions(NODES, program.functions)
    assert [key.name for key in reached] == ["Leaf", "Inner"]
    assert [key.name for key in edit.prune_functions(program).functions] == ["Inner", "Leaf"]
    named = edit.map_bodies(program, lambda body: replace(body, name="seen"))
    assert [body.name for body in named.bodies] == ["seen"] * 4


def test_a_node_is_generic_if_a_reference_stands_at_any_depth():
    body = region("", [node("Elu", "a", "b", alpha=AttributeRef("alpha"))], "b")
    assert analysis.is_generic(node("If", "c", "y", then_branch=body))
    assert not analysis.is_generic(IF)
