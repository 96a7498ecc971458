"""What this machine can do at best, on so many threads."""

import ctypes
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def _best_rate(work, threads):
    """`work` takes a thread's number, releases the GIL, and gives how much it did."""
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(threads))) / (time.perf_counter() - start))
    return max(rates)


def flops(threads):
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/peak.so", Path(__file__).with_name("peak.c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        loop = ctypes.CDLL(library).multiply_add
    loop.restype = ctypes.c_double
    rounds, half = ctypes.c_long(30_000_000), ctypes.c_float(0.5)
    return _best_rate(lambda _: loop(rounds, half, ctypes.byref(ctypes.c_float())), threads)


def bytes_per_second(threads):
    """Read and written, in a copy between arrays that exceed the caches."""
    sources, targets = np.ones((2, threads, 2**28 // threads), np.uint8)

    def copy(thread):
        np.copyto(targets[thread], sources[thread])
        return 2 * sources[thread].nbytes

    return _best_rate(copy, threads)


def bytes_read_per_second(threads):
    sources = np.ones((threads, 2**29 // threads), np.uint8)
    return _best_rate(lambda thread: int(sources[thread].max()) * sources[thread].nbytes, threads)
