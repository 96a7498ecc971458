"""The verifier finds a race exactly when a search of all pairs of effects does."""

from itertools import combinations
from random import Random

from refgraph import GraphError
from refgraph.semantics.verify import verify
from tests import support


def random_effects(random):
    """The text, and for each effect its buffer, whether it writes, and the effects before it."""
    lines = ["s = refgraph.ChainStart()  t, a = refgraph.BufferCreate(s, x)"]
    lines.append("c, b = refgraph.BufferCreate(t, x)")
    effects = []
    for i in range(random.randint(2, 9)):
        waits = [j for j in range(i) if random.random() < 0.5]
        buffer, writes = random.choice("ab"), random.random() < 0.4
        lines.append(f"m{i} = refgraph.ChainMerge({', '.join(['c', *(f'c{j}' for j in waits)])})")
        store, load = f"c{i} = refgraph.BufferStore(m{i}, {buffer}, x)", f"(m{i}, {buffer})"
        lines.append(store if writes else f"c{i}, v{i} = refgraph.BufferLoad{load}")
        effects.append((buffer, writes, set(waits).union(*(effects[j][2] for j in waits))))
    return f"g (float x) => (x) {{ {'  '.join(lines)} }}", effects


def test_races_are_found_exactly():
    refusals = []
    for seed in range(400):
        text, effects = random_effects(Random(seed))
        pairs = combinations(enumerate(effects), 2)
        races = any(a[0] == b[0] and (a[1] or b[1]) and i not in b[2] for (i, a), (_, b) in pairs)
        try:
            verify(support.program(text))
            refusals.append(None)
        except GraphError as error:
            refusals.append(error.rule)
        assert refusals[-1] == ("E1" if races else None), text
    assert 100 < refusals.count("E1") < 300
