"""Finding scopes for the nodes that an exporter gave none.

PyTorch names the nodes of a scripted function `Add_5922` and the like. Left at the top, they would
tie their module to the root with wires both ways.
"""

from itertools import takewhile

from refgraph.view.overlays import Entry, Overlay


def with_scopes(overlay: Overlay) -> Overlay:
    """Moves each connected set of such nodes into the scope that holds all of its neighbours."""
    nodes, values = list(overlay["nodes"]), overlay["values"]
    near: list[set[int]] = [set() for _ in nodes]
    for node in nodes:
        for other in node["reads"]:
            near[node["id"]].add(other)
            near[other].add(node["id"])
    outputs = set(overlay["outputs"])
    strays = {x["id"] for x in nodes if "/" not in x["name"] and len(x["path"]) == 1}
    strays -= {node["id"] for node in nodes if node["bodies"]}
    while strays:
        members, scopes = [strays.pop()], list[list[str]]()
        for id in members:
            node = nodes[id]
            fed = any(x is not None and values[x]["kind"] == "input" for x in node["operands"])
            if fed or not outputs.isdisjoint(node["results"]):
                scopes.append([])
            members += near[id] & strays
            strays -= near[id]
        inside = set(members)
        scopes += [_scope(nodes, x) for id in members for x in near[id] - inside]
        shared = takewhile(lambda names: len(set(names)) == 1, zip(*scopes, strict=False))
        scope = [names[0] for names in shared]
        for id in members if len(scopes) > 1 else ():
            nodes[id] = nodes[id] | {"path": [*scope, *nodes[id]["path"]]}
    return {**overlay, "nodes": nodes}


def _scope(nodes: list[Entry], id: int) -> list[str]:
    """Nothing moves into a body."""
    while nodes[id]["parent"] is not None:
        id = nodes[id]["parent"]
    return list(nodes[id]["path"][:-1])
