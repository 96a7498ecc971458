import numpy as np
import pytest

import refgraph
from refgraph.view import overlay, tree
from tests import support
from tests.view.examples import X, flat, scoped


def names(group):
    return [x["name"] if x["kind"] == "group" else x["label"] for x in group["children"]]


def test_groups_follow_the_scopes_and_count_what_they_hold():
    root = tree(overlay(scoped(), inputs={"x": X}))
    flatten, block, pick, last = root["children"]
    assert names(root) == ["flatten", "block", "pick", "last"]
    assert names(block) == ["dense", "twice"] and names(flatten) == [None] * 4
    dense = block["children"][0]
    assert (dense["id"], dense["scope"]) == ("g:/block/dense", "/block/dense")
    assert root["counts"] == {"nodes": 11, "static": 3, "fused": 1, "breaks": 1, "constants": 1}
    assert (flatten["segments"], pick["segments"]) == ([0], [0, 1])
    assert (last["id"], last["kind"], last["reads"]) == ("n11", "node", ["n7"])


def test_constants_are_counted_or_kept():
    found = overlay(scoped())
    hidden, kept = (tree(found, constants=x)["children"][1] for x in (False, True))
    assert (hidden["counts"]["constants"], hidden["children"][-1]["reads"]) == (1, ["n5"])
    assert (kept["counts"]["constants"], kept["children"][-1]["reads"]) == (0, ["n5", "n6"])


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (40, [None] * 40),
        (41, ["ops 1-21", "ops 22-41"]),
        (90, ["ops 1-30", "ops 31-60", "ops 61-90"]),
    ],
)
def test_a_large_scope_is_split_evenly(count, expected):
    assert names(tree(overlay(flat(count)))) == expected


def test_a_node_without_a_name_goes_by_its_output():
    root = tree(overlay(support.parse('g (float x) => ("a/b") { "a/b" = Neg(x) }')))
    assert names(root) == ["a"] and names(root["children"][0]) == ["b"]


def test_a_break_and_its_body_count_once():
    branch = "b () => (r) { n = Neg(x)  r = Abs(n) }"
    text = (
        f"g (bool go, float x) => (y) {{ y = If(go)<then_branch={branch}, else_branch={branch}> }}"
    )
    feeds = {"go": np.array(True), "x": np.array(1, np.float32)}
    assert tree(overlay(support.parse(text), feeds))["counts"]["breaks"] == 1


def test_max_members_has_to_be_positive():
    with pytest.raises(refgraph.InputError, match="max_members"):
        tree(overlay(flat(2)), max_members=0)
