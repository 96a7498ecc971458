"""The time to build and compile a deep transformer, with one layer body and with one per layer.

    python benchmarks/subgraphs.py [--layers 62] [--repeats 8]

The model is that of `examples/gpt2.py`. It is narrow, since sizes do not change the time to build.
"""

import argparse
import gc
import runpy
import time
from pathlib import Path

import numpy as np

gpt2 = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))

CAPACITY = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=62)
    parser.add_argument("--repeats", type=int, default=8, help="the best is reported")
    options = parser.parse_args()

    config = gpt2["Config"](100, CAPACITY, n_embd=32, n_head=4, n_layer=options.layers)
    model, rng = gpt2["GPT2"](config), np.random.default_rng(0)
    shapes = {name: weight.shape.static_dims for name, weight in model.raw_state_dict().items()}
    state = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    model.load_state_dict(state)
    types = model.input_types(CAPACITY)

    times, compiled = {True: [], False: []}, {}
    for _ in range(options.repeats):
        for allowed in times:  # in turns, so that a busy spell slows both
            compiled.pop(allowed, None)
            gc.collect()
            wall, cpu = time.perf_counter(), time.process_time()
            compiled[allowed] = model.compile(*types, weights=state, allow_subgraphs=allowed)
            times[allowed].append((time.perf_counter() - wall, time.process_time() - cpu))

    print(f"{options.layers} layers     bodies   nodes   wall, ms   CPU, ms")
    best, results = {}, {}
    for allowed, label in ((True, "subgraphs"), (False, "inlined")):
        program = model.trace(*types, allow_subgraphs=allowed).to_program()
        bodies, nodes = len(program.functions), len(list(program.walk()))
        wall, cpu = best[allowed] = 1000 * np.min(times[allowed], axis=0)
        print(f"{label:<14}{bodies:>6}{nodes:>8}{wall:>11.0f}{cpu:>10.0f}")
        caches = [np.zeros(model.cache_shape(CAPACITY), np.float32) for _ in model.h]
        (logits,) = compiled[allowed](np.arange(5, dtype=np.int64), 0, *caches)
        results[allowed] = [logits.to_numpy(), *caches]
    wall, cpu = best[False] / best[True]
    print(f"{'ratio':<28}{wall:>11.1f}{cpu:>10.1f}")

    if not all(map(np.array_equal, results[True], results[False])):
        raise SystemExit("the results differ")
    print("The logits and the caches are equal, bit for bit.")


if __name__ == "__main__":
    main()
