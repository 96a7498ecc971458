"""The conformance suite. See `spec/conformance.md` and `docs/conformance.md`."""
