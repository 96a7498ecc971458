"""Compiled kernels on disk. CuPy's own cache is reached only through its compiler, which flushes
subnormals."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "refgraph", "cuda")


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """A file starts with a digest, since the driver trusts what it loads. One that is damaged, or
    cannot be read or written, only costs the time to compile."""
    file = folder() / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        stored = file.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    contents = make()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            new = Path(scratch, file.name)
            new.write_bytes(hashlib.sha256(contents).digest() + contents)
            new.replace(file)
    return contents
