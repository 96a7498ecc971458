"""Where `spec/` and `conformance/` are: inside an installed package, or beside a checkout's."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# setup.py copies them to `_data` when it builds a wheel.
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

SPEC = _ROOT / "spec"
VECTORS = _ROOT / "conformance" / "vectors"
KNOWN_FAILURES = _ROOT / "conformance" / "known_failures"
