"""One compiled model meets many shapes, and the oracle judges each run.

    python -m tests.engine.many_shapes [--seconds N] [--seed N]

runs such a campaign on each instruction path. The sizes are 0, 1, a few others, and those on both
sides of each guard that the model's plans have so far.
"""

import argparse
import copy
import itertools
import os
import random
import time
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np

import refgraph
from refgraph import fuzz
from refgraph._kernels.paths import PATHS
from refgraph.engine.planning import planner
from refgraph.engine.planning.lowering import GaveUp
from refgraph.errors import RefgraphError
from refgraph.ir import dims
from refgraph.ir.values import Buffer, Tensor
from refgraph.onnx.files import as_program
from refgraph.oracle import judge
from refgraph.semantics.rules import RuleViolation
from tests.engine.open_programs import PROGRAMS, random_program

EXPECTED = (GaveUp, RefgraphError, RuleViolation)
"""For `NEEDS_NUMBERS`. After any other a user would get slower plans; a test should see it."""

LARGEST, MOST_ELEMENTS = 70, 40_000
LIMITS = refgraph.Limits(tensor_bytes=2**22, steps=2000)
USUAL = fuzz.Options(dtypes=("float32", "int64", "int32", "bool", "float16", "uint8"))


def generated(seed):
    """One of the generator's, with a symbol for most sizes of its inputs."""
    program, feeds = fuzz.case(seed, USUAL if seed % 4 else None)
    draw, symbols = random.Random(seed), {}

    def loosened(port):
        if not isinstance(port.type, Tensor | Buffer) or port.name not in feeds:
            return port
        if port.name in program.main.constants:
            return port
        shape = np.shape(feeds[port.name])
        for size in shape:
            symbols.setdefault(size, dims.symbol(f"d{size}") if draw.random() < 0.8 else size)
        return replace(port, type=replace(port.type, shape=tuple(map(symbols.get, shape))))

    inputs = tuple(map(loosened, program.main.inputs))
    outputs = tuple(replace(port, type=None) for port in program.main.outputs)
    loose = replace(program, main=replace(program.main, inputs=inputs, outputs=outputs))
    return loose, feeds, {f"d{size}": size for size, x in symbols.items() if x != size}


def written(source, seed):
    """One of `open_programs`. Its integer inputs hold 0 and 1, which suit a mask or an index."""
    program, values = as_program(source), np.random.default_rng(seed)
    ports = program.main.inputs
    feeds = {
        port.name: (
            values.normal(size=997) if port.type.dtype.kind == "f" else values.random(997) < 0.8
        ).astype(port.type.dtype)
        for port in ports
    }
    names = sorted({x for port in ports for dim in port.type.shape for x in dims.symbols_in(dim)})
    return program, feeds, {name: int(values.choice([0, 2, 3, 5, 9, 17])) for name in names}


def resized(program, feeds, sizes):
    fitted = copy.deepcopy(feeds)
    for port in program.main.inputs:
        if port.name in feeds and isinstance(port.type, Tensor | Buffer) and port.type.shape:
            shape = [dims.substitute(dim, sizes) for dim in port.type.shape]
            if all(isinstance(size, int) for size in shape):
                old = np.asarray(feeds[port.name])
                if np.prod(shape) > MOST_ELEMENTS or (not old.size and old.dtype == object):
                    return None
                fitted[port.name] = np.resize(old, shape)
    return fitted


def open_plans(model):
    places = (x for facts in model._fast.planner._blocks.values() for x in facts._places.values())
    return [plan for place in places for plan in place._open]


def edges(symbols):
    """Pairs of a symbol's example and a value for it at which the guards change their answer."""
    examples = [symbols.variables[number].example for number in symbols._symbols]
    for at, example in enumerate(examples):
        tried = ([*examples[:at], size, *examples[at + 1 :]] for size in range(LARGEST))
        holds = [symbols.solve(sizes) is not None for sizes in tried]
        for size in range(1, LARGEST):
            if holds[size] != holds[size - 1]:
                yield from ((example, size - 1), (example, size))


def outcome(model, feeds):
    """The outputs and the written buffers, or else the error."""
    own = copy.deepcopy(feeds)
    try:
        outputs = model.run(own)
    except RefgraphError as error:
        return error
    return [*outputs, *(own[x.name] for x in model.inputs if model._main.accesses.get(x.name))]


def meet_shapes(program, feeds, sizes, seed, runs):
    """Gives counts of what happened, and raises AssertionError for a wrong result or error."""
    draw, counts = random.Random(seed), Counter()
    try:
        reference = refgraph.compile(program, limits=LIMITS)
    except RefgraphError:
        return Counter(["invalid models"])
    model = refgraph.compile(program, "cpu", limits=LIMITS, threads=2)
    good, waiting, seen = sizes, [], set()
    for _ in range(runs if sizes else 0):
        if (given := resized(program, feeds, sizes)) is not None:
            expected, found = outcome(reference, given), outcome(model, given)
            where = f"seed {seed}, sizes {sizes}"
            if isinstance(expected, Exception) or isinstance(found, Exception):
                assert repr(found) == repr(expected), f"{where}: {found!r} for {expected!r}"
                counts["refused alike"] += 1
            else:
                judgement = judge(program, given, found)
                assert judgement.verdict != "violation", f"{where}: {judgement}"
                counts[judgement.verdict] += 1
                good = sizes
        for plan in (plan for plan in open_plans(model) if plan not in seen):
            seen.add(plan)
            for old, new in edges(plan.pattern.symbols):
                waiting += [sizes | {name: new} for name in sizes if sizes[name] == old]
        if waiting and draw.random() < 0.5:
            sizes = waiting.pop(draw.randrange(len(waiting)))
        else:
            changed = draw.sample(sorted(good), min(draw.choice([1, 1, 2, 9]), len(good)))
            choices = [0, 1, 1, 2, 3, 4, 7, 8, 9, 16, 33, draw.randrange(LARGEST)]
            sizes = good | {name: draw.choice(choices) for name in changed}
    return counts + Counter({"open plans": len(seen), "models": bool(sizes)})


def campaign(seeds, runs=16):
    counts = Counter()
    for seed in seeds:
        if seed % 3 == 0:
            case = generated(seed // 3)
        elif seed % 9 == 1:
            case = written(list(PROGRAMS.values())[seed // 9 % len(PROGRAMS)], seed)
        else:
            case = written(random_program(seed), seed)
        try:
            with warnings.catch_warnings(action="ignore"):
                counts += meet_shapes(*case, seed, runs)
        except Exception as error:
            error.add_note(f"in the campaign's seed {seed}")
            raise
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=120, help="for all the paths together")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    options = parser.parse_args()
    planner.NEEDS_NUMBERS = EXPECTED
    seeds = itertools.count(options.seed)
    for path in PATHS:
        os.environ["REFGRAPH_CPU_PATH"] = path
        end = time.monotonic() + options.seconds / len(PATHS)
        counts = campaign(itertools.takewhile(lambda _, end=end: time.monotonic() < end, seeds))
        print(f"{path}: no fault;", ", ".join(f"{n:,} {what}" for what, n in counts.items()))


if __name__ == "__main__":
    main()
