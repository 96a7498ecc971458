# %% [markdown]
# # Build your own refgraph
#
# In this tutorial you write a small interpreter for tensor graphs. It starts with plain graphs, and
# then gains calls, chains, constant folding and a checker. It needs only Python and NumPy, and it
# takes about an hour.
#
# The tutorial is one file, `docs/tutorial.py`. Run it with `python docs/tutorial.py`. To work in a
# notebook, install `jupytext` and open the file in Jupyter with "Open With, Notebook". VS Code runs
# its cells as they are.
#
# Each part ends with an exercise, and the solutions are at the end. A label such as R4 names the
# rule of [the specification](../spec/README.md) that the code follows. `refgraph explain R4` prints
# that rule.
#
# ## 1. Graphs
#
# A *node* applies an operator to some values, and gives names to the results. A *graph* has inputs,
# constants, a list of nodes and outputs. There is no object for an edge: two nodes are joined when
# one reads a name that the other defines.

# %%
import re
from typing import NamedTuple

import numpy as np


class Node(NamedTuple):
    op: str
    inputs: list
    outputs: list


class Graph(NamedTuple):
    inputs: list
    constants: dict
    nodes: list
    outputs: list


# %% [markdown]
# Writing those out is tedious, so we read them from text. The first line lists the inputs and the
# outputs. Each further line is a node. The constants are given by keyword.


# %%
def tensor(numbers):
    return np.asarray(numbers, np.float32)


def names(text):
    return re.findall(r"\w+", text)


def parse(text, **constants):
    header, *lines = text.strip().splitlines()
    inputs, outputs = header.split("->")
    nodes = []
    for line in lines:
        results, call = line.split("=")
        op, *operands = names(call)
        nodes.append(Node(op, operands, names(results)))
    constants = {name: tensor(numbers) for name, numbers in constants.items()}
    return Graph(names(inputs), constants, nodes, names(outputs))


def show(graph):
    for name, value in graph.constants.items():
        print(f"{name} = {value}")
    for node in graph.nodes:
        print(f"{', '.join(node.outputs)} = {node.op}({', '.join(node.inputs)})")


ramp = parse(
    """x -> y
    t = Mul(x, k)
    y = Relu(t)""",
    k=2,
)
show(ramp)

# %% [markdown]
# What does a node compute? Real backends disagree in the last bits, so none of them can be the
# definition. We define it without them: a node computes its function over the real numbers, and the
# result is rounded once to float32 (R4). We let float64 stand in for the real numbers.

# %%
OPERATORS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Relu": lambda x: np.maximum(x, 0),
    "MatMul": np.matmul,
}


def compute(op, operands, rounding):
    with np.errstate(all="ignore"):  # an infinity or a NaN is a result like any other
        return rounding(OPERATORS[op](*(np.asarray(x, np.float64) for x in operands)))


# %% [markdown]
# To run a graph, keep a dictionary from names to values, which we call the *scope*. Start it with
# the constants and the inputs, and let each node add its results (R3).
#
# `run` hands each node to `step`. `step` has three cases, and for now only the last one matters:
# parts 2 and 3 explain the other two. Part 5 makes use of the `rounding` argument.

# %%
FUNCTIONS = {}
EFFECTS = {}


def run(graph, arguments, rounding=tensor):
    scope = graph.constants | dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        results = step(node, [scope[name] for name in node.inputs], rounding)
        scope.update(zip(node.outputs, results, strict=True))
    return [scope[name] for name in graph.outputs]


def step(node, operands, rounding=tensor):
    if node.op in FUNCTIONS:
        return run(FUNCTIONS[node.op], operands, rounding)
    if node.op in EFFECTS:
        return EFFECTS[node.op](*operands)
    return [compute(node.op, operands, rounding)]


print(run(ramp, [tensor([-1, 3])]))

# %% [markdown]
# Because every node rounds, a graph does not obey the usual algebra. float32 has no number between
# 2²⁴ and 2²⁴ + 2. Predict the result of this graph before you run it.

# %%
lossy = parse(
    """x -> y
    t = Add(x, big)
    y = Sub(t, big)""",
    big=2**24,
)
print(run(lossy, [tensor([1, 2])]))

# %% [markdown]
# **Exercise 1.** A valid graph defines each name once (G1), and defines it before it is read (G2).
# Write `verify(graph)`, which raises a `ValueError` for a graph that breaks either rule.
#
# ## 2. Calls
#
# A model repeats its layers. A *function* is a graph with a name, and a *call* is a node whose
# operator is that name. The first case of `step` is all that it takes: run the function's graph on
# the node's operands.

# %%
FUNCTIONS["layer"] = parse(
    """x, w -> y
    t = MatMul(x, w)
    y = Relu(t)"""
)
network = parse(
    """x -> y
    t = layer(x, first)
    y = layer(t, second)""",
    first=[[1, -1], [1, 1]],
    second=[[2, 0], [0, 3]],
)
print(run(network, [tensor([3, 1])]))

# %% [markdown]
# Three rules follow from that one line.
#
# - Each `run` makes a new scope. So a function sees its parameters, and none of its caller's names
#   (F6). Both graphs above have a `t`, and the two never meet.
# - The two layers share a body, but not their weights. Each call passes its own (W2).
# - A call adds no rounding of its own. So replacing a call by the function's nodes changes no bit
#   of the result (F3). That replacement is called *inlining*.
#
# **Exercise 2.** Write `inline(graph)`, which gives a graph without calls. Take care that the two
# `t`s stay apart. You may assume that each of a function's outputs is made by one of its nodes.
#
# ## 3. Chains
#
# So far the order of the nodes has not mattered, as long as each comes after the nodes that it
# reads. A compiler relies on that freedom. This function picks one of the legal orders at random.


# %%
def shuffled(graph, rng):
    defined, waiting, nodes = {*graph.inputs, *graph.constants}, list(graph.nodes), []
    while waiting:
        ready = [node for node in waiting if defined.issuperset(node.inputs)]
        nodes.append(node := ready[rng.integers(len(ready))])
        waiting.remove(node)
        defined.update(node.outputs)
    return graph._replace(nodes=nodes)


# %% [markdown]
# Now we want state, such as a cache of attention keys. A *buffer* holds a tensor, and can be given
# another one. A load reads it, and a store replaces it. These operators are called *effects*.
#
# A load gives one value before a store and another after it. Yet neither node reads a result of the
# other, so `shuffled` is free to swap them. We need an edge whose only job is to order two nodes.
# That edge is a *chain*: each effect takes a chain and gives a new one (E7).
#
# A chain needs no contents to do that job. We give it some all the same, so that we can catch a
# missing edge. Our chain is the set of the effects that are sure to have happened before it. Two
# effects on one buffer have a *race* if one of them writes and no chain orders them (E1).


# %%
class Buffer:
    def __init__(self, contents):
        self.contents = contents
        self.history = {}  # for each load and store so far, whether it wrote


def touch(chain, buffer, writes):
    for earlier, wrote in buffer.history.items():
        if (writes or wrote) and earlier not in chain:
            raise ValueError("a race: no chain orders two effects on one buffer")
    effect = object()
    buffer.history[effect] = writes
    return chain | {effect}


def load(chain, buffer):
    return [touch(chain, buffer, writes=False), buffer.contents]


def store(chain, buffer, value):
    buffer.contents = value
    return [touch(chain, buffer, writes=True)]


EFFECTS.update(
    ChainStart=lambda: [frozenset()],
    ChainMerge=lambda *chains: [frozenset().union(*chains)],
    BufferCreate=lambda chain, value: [chain, Buffer(value)],
    BufferLoad=load,
    BufferStore=store,
)

# %% [markdown]
# In the next graph, two loads wait for the buffer but not for each other. `ChainMerge` makes the
# store wait for both. Every legal order gives the same result (E5).

# %%
doubling = """x -> after
    c0 = ChainStart()
    c1, b = BufferCreate(c0, x)
    c2, p = BufferLoad(c1, b)
    c3, q = BufferLoad(c1, b)
    c4 = ChainMerge(c2, c3)
    total = Add(p, q)
    c5 = BufferStore(c4, b, total)
    c6, after = BufferLoad(c5, b)"""

rng = np.random.default_rng(0)
print({float(run(shuffled(parse(doubling), rng), [tensor(21)])[0]) for _ in range(20)})

# %% [markdown]
# Let the last load wait for `c4` in place of `c5`. It could then give 21 or 42, so it is refused.

# %%
racy = parse(doubling.replace("BufferLoad(c5", "BufferLoad(c4"))
try:
    run(racy, [tensor(21)])
except ValueError as error:
    print(error)

# %% [markdown]
# `run` did not change in this part. A chain is a value like any other, so a function can take one
# and give one too.
#
# **Exercise 3.** Write a function `bump` that adds 1 to a buffer. Then write a graph `counter` that
# creates a buffer, calls `bump` on it twice, and gives its contents.
#
# ## 4. Folding
#
# If a node reads only constants, every run gives it the same result. *Constant folding* computes
# that result once, and makes it a constant (K2).
#
# A folder that has its own arithmetic will one day disagree with the interpreter. Ours has none: it
# calls `step`. So folding cannot change a result (K1). One kind of node must stay, even if it reads
# only constants: each run has to perform its own effects (K3).


# %%
def has_effect(node):
    if node.op in FUNCTIONS:
        return any(map(has_effect, FUNCTIONS[node.op].nodes))
    return node.op in EFFECTS


def fold(graph):
    known, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if all(name in known for name in node.inputs) and not has_effect(node):
            results = step(node, [known[name] for name in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        else:
            nodes.append(node)
    read = {*graph.outputs, *(name for node in nodes for name in node.inputs)}
    constants = {name: value for name, value in known.items() if name in read}
    return graph._replace(constants=constants, nodes=nodes)


scaled = parse(
    """x -> y
    root = Sqrt(width)
    scale = Div(one, root)
    y = Mul(x, scale)""",
    width=64,
    one=1,
)
show(fold(scaled))

# %% [markdown]
# `fold` leaves `lossy` from part 1 as it is. The algebra says that `big` cancels, but no node there
# reads only constants.
#
# **Exercise 4.** Write `prune(graph)`, which removes the nodes whose results nobody needs. Which
# nodes must stay although nobody reads their results?
#
# ## 5. A checker
#
# A *backend* is any other program that runs graphs. A correct backend does not match our bits. It
# may keep more precision between two nodes, or round a little differently. So how far off is wrong?
#
# A fixed tolerance cannot say. For `ramp`, an error of one part in a million is a fault. For
# `lossy`, we got 0 where a more precise backend gets 1, and both are right.
#
# So we measure it (A2). First comes the *exact run*, which never rounds. Then come *sampled runs*,
# in which each node adds a random error as large as a rounding. The *spread* of an element is the
# typical distance between those runs and the exact one. It is large exactly where the graph
# magnifies its rounding errors.

# %%
ROUNDOFF = 2.0**-24  # rounding to float32 changes a number by at most this share of it


def measure(graph, arguments, runs=32):
    rng = np.random.default_rng(0)

    def noisy(x):
        return x * (1 + ROUNDOFF * rng.uniform(-1, 1, np.shape(x)))

    (exact,) = run(graph, arguments, rounding=lambda x: x)
    errors = [run(graph, arguments, noisy)[0] - exact for _ in range(runs)]
    return exact, np.sqrt(np.mean(np.square(errors), axis=0))


print(measure(ramp, [tensor(1)]))
print(measure(lossy, [tensor(1)]))

# %% [markdown]
# A result may lie 8 spreads from the exact run (A4). Beyond that it is a `violation`.
#
# It is tempting to say `conforms` for everything else. But the spread of `lossy` is about as large
# as its result, so a backend that always gave zeros would pass. A test that cannot fail proves
# nothing, and the honest verdict is then `inconclusive`.


# %%
def judge(graph, arguments, result):
    exact, spread = measure(graph, arguments)

    def is_allowed(candidate):
        return np.all(np.abs(candidate - exact) <= 8 * spread)

    if not np.all(np.isfinite(exact)):
        return "inconclusive"
    if np.shape(result) != np.shape(exact) or not is_allowed(result):
        return "violation"
    return "inconclusive" if np.any(exact) and is_allowed(0 * exact) else "conforms"


third = parse("x -> y\n y = Div(x, three)", three=3)
x = tensor([1, 5, 7])
print("times a rounded third:", judge(third, [x], x * tensor(1 / 3)))
print("times 0.3333:         ", judge(third, [x], x * tensor(0.3333)))
print("lossy, and right:     ", judge(lossy, [tensor(1)], tensor(1)))

# %% [markdown]
# **Exercise 5.** A verdict of `conforms` is worth more if a small error would have been caught.
# Write `sensitivity(graph, arguments)`: the smallest relative error that is a violation when every
# element of the result has it.
#
# ## From here to refgraph
#
# refgraph's tests run this interpreter on generated graphs, and it agrees with refgraph's own bit
# for bit. These are the main things that refgraph adds.
#
# | Here | In refgraph |
# |---|---|
# | Every tensor is float32. | There are [many dtypes, and symbolic sizes](../spec/values.md). |
# | Every node runs once. | There are [branches and loops](../spec/control.md). |
# | A race is found during a run. | It is found [before the run](../spec/chains.md#no-races). |
# | A node's error is one rounding. | A long sum [has more room](../spec/accuracy.md). |
# | `judge` sees only the output. | It judges each node, and [names the wrong one](checking.md). |
#
# ## Solutions
#
# **Exercise 1.**


# %%
def verify(graph):
    defined = set()

    def define(new):
        for name in new:
            if name in defined:
                raise ValueError(f"{name} is defined twice")
            defined.add(name)

    def read(used):
        for name in used:
            if name not in defined:
                raise ValueError(f"{name} is not defined")

    define([*graph.inputs, *graph.constants])
    for node in graph.nodes:
        read(node.inputs)
        define(node.outputs)
    read(graph.outputs)


# %% [markdown]
# **Exercise 2.** The function's parameters and outputs take the call's names. Its other names get a
# prefix that no other call has.


# %%
def inline(graph):
    constants, nodes = dict(graph.constants), []
    for position, node in enumerate(graph.nodes):
        if node.op not in FUNCTIONS:
            nodes.append(node)
            continue
        body = inline(FUNCTIONS[node.op])
        own = [*body.constants, *(name for inner in body.nodes for name in inner.outputs)]
        new = {name: f"{position}.{name}" for name in own}
        new.update(zip(body.inputs + body.outputs, node.inputs + node.outputs, strict=True))
        constants.update((new[name], value) for name, value in body.constants.items())
        for op, inputs, outputs in body.nodes:
            nodes.append(Node(op, [new[name] for name in inputs], [new[name] for name in outputs]))
    return graph._replace(constants=constants, nodes=nodes)


show(inline(network))

# %% [markdown]
# **Exercise 3.** The function takes a chain and gives one, so that its caller can order the calls.

# %%
FUNCTIONS["bump"] = parse(
    """c0, b -> c2
    c1, old = BufferLoad(c0, b)
    new = Add(old, one)
    c2 = BufferStore(c1, b, new)""",
    one=1,
)
counter = parse(
    """x -> y
    c0 = ChainStart()
    c1, b = BufferCreate(c0, x)
    c2 = bump(c1, b)
    c3 = bump(c2, b)
    c4, y = BufferLoad(c3, b)"""
)
print(run(counter, [tensor(40)]))

# %% [markdown]
# **Exercise 4.** Go backward from the outputs. An effect stays even if nobody reads its chain (K6),
# because it may change a buffer that belongs to the caller.


# %%
def prune(graph):
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs) or has_effect(node):
            needed.update(node.inputs)
            nodes.insert(0, node)
    return graph._replace(nodes=nodes)


# %% [markdown]
# **Exercise 5.** One element outside its range is enough, so the tightest element decides.


# %%
def sensitivity(graph, arguments):
    exact, spread = measure(graph, arguments)
    nonzero = exact != 0
    return np.min(8 * spread[nonzero] / np.abs(exact[nonzero]), initial=np.inf)


print(f"{sensitivity(third, [x]):.0e}")
