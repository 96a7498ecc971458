from itertools import combinations

import pytest

from refgraph.fuzz import case
from refgraph.view import as_graph, coordinates, layers
from tests import support
from tests.view.examples import flat, scoped, tangled, with_chains


def scene_of(model, **options):
    return as_graph(model, fuse=False, **options)._scenes[0]


def frames(scene):
    """Of every group, with all of them open."""
    keys = {box["key"] for box in scene["boxes"] if "plan" in box}
    found = [coordinates.place(scene, scene["boxes"][0], keys)]
    for frame in found:
        found += [item.frame for item in frame.items if item.frame]
    return found


def carried(scene):
    """Follows the wires from each box, through frames, and gives the (value, reader) pairs."""
    boxes, pairs = scene["boxes"], set()
    parents = {at: (box, i) for box in boxes for i, at in enumerate(box.get("children", ()))}
    numbers = {id(box): at for at, box in enumerate(boxes)}

    def follow(group, source, value):
        plan, count = group["plan"], len(group["children"])
        for index, wire in enumerate(plan["wires"]):
            for target in wire["targets"] * (wire["source"] == source and value in wire["values"]):
                if target >= count:
                    follow(*parents[numbers[id(group)]], value)
                elif "plan" in (box := boxes[group["children"][target]]):
                    follow(box, len(box["children"]) + box["plan"]["entries"].index(index), value)
                else:
                    pairs.add((value, group["children"][target]))

    for at, box in enumerate(boxes):
        for value in box.get("makes", ()):
            follow(*parents[at], value)
    return pairs


@pytest.mark.parametrize("seed", range(6))
def test_each_value_reaches_its_readers_and_no_others(seed):
    scene = scene_of(tangled(seed), max_members=8)
    boxes = enumerate(scene["boxes"])
    assert carried(scene) == {(value, at) for at, box in boxes for value in box.get("reads", ())}


@pytest.mark.filterwarnings("ignore::refgraph.errors.RefgraphWarning")
@pytest.mark.parametrize("seed", range(40))
def test_nothing_overlaps_or_leaves_its_frame(seed):
    model = tangled(seed) if seed < 6 else case(seed)[0]
    for frame in frames(scene_of(model, max_members=8)):
        for item in frame.items:
            assert abs(item.x) + item.width / 2 < frame.width / 2
            assert item.y + item.height <= frame.height
        for a, b in combinations(frame.items, 2):
            if a.first <= b.last and b.first <= a.last:
                assert abs(a.x - b.x) > (a.width + b.width) / 2


def test_edges_point_down_and_a_line_of_nodes_is_straight():
    (frame,) = frames(scene_of(flat(10)))
    assert {item.x for item in frame.items} == {0}
    heights = [item.y for item in frame.items if item.box]
    assert heights == sorted(set(heights))


def test_crossings_that_can_be_undone_are():
    wires = [layers.Wire(at, [9 - at], 1) for at in range(5)]
    order = [at for column in layers.arrange(10, 0, 0, wires, 1).columns for at in column]
    assert [9 - at for at in order if at < 5] == [at for at in order if 5 <= at < 10]


def titles(scene, group=0):
    return [scene["boxes"][at]["lines"][0][1] for at in scene["boxes"][group]["children"]]


def test_a_call_is_a_group_and_chains_have_their_own_wires():
    scene = scene_of(with_chains())
    assert titles(scene).count("accumulate") == 2
    call = next(at for at, box in enumerate(scene["boxes"]) if "call" in box["classes"])
    assert titles(scene, call) == ["BufferLoad", "Add", "BufferStore", "accumulate"]
    styles = [wire["style"] for wire in scene["boxes"][call]["plan"]["wires"]]
    assert styles.count("chain") == 4


def test_scopeless_nodes_between_those_of_one_scope_join_it():
    model = support.parse("""g (float x) => (y) {
        ["/m/Neg"] a = Neg(x)  [Abs_7] b = Abs(a)  ["/m/Exp"] c = Exp(b)  [Sin_9] y = Sin(c) }""")
    scene = scene_of(model)
    assert titles(scene) == ["x", "m", "Sin", "y"] and titles(scene, 2) == ["Neg", "Abs", "Exp"]


def test_a_run_is_cut_where_it_would_form_a_cycle():
    names = [f"/m/n{i}" if i in (4, 5) else f"/n{i}" for i in range(20)]
    nodes = " ".join(f'["{name}"] x{i + 1} = Neg(x{i})' for i, name in enumerate(names))
    scene = scene_of(support.parse(f"g (float x0) => (x20) {{ {nodes} }}"), max_members=10)
    assert titles(scene) == ["x0", "ops 1-4", "ops 5-9", "m", "ops 10-18", "x20"]


def test_no_group_has_very_many_members():
    scene = scene_of(flat(450), max_members=2)
    assert max(len(box.get("children", ())) for box in scene["boxes"]) <= 100
    assert sum(box["kind"] == "node" for box in scene["boxes"]) == 450
    assert len(scene_of(scoped())["boxes"][0]["children"]) == 7


def test_calls_that_are_wired_alike_are_arranged_once(monkeypatch):
    arranged, arrange = [], layers.arrange
    monkeypatch.setattr(layers, "arrange", lambda *given: arranged.append(1) or arrange(*given))
    twice = "<local> f{0} (x) => (y) {{ a = local.f{1}(x)  y = local.f{1}(a) }}"
    functions = [twice.format(i, i + 1) for i in range(6)] + ["<local> f6 (x) => (y) {y=Neg(x)}"]
    scene = scene_of(support.parse("g (float x) => (y) { y = local.f0(x) }" + " ".join(functions)))
    assert sum("plan" in box for box in scene["boxes"]) == 128
    assert len(arranged) == 3  # the root, a call of calls, and a call of f6
