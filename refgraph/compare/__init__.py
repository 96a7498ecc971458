"""What a float16, int8 or 4-bit conversion of a model loses, and where. See `docs/comparing.md`.

A is the original model and B the conversion. Both run on the reference. `pairing.py` finds the
values that they share, `mixed.py` runs a model made of stretches of both, and `ranking.py` and
`keep.py` ask that model their questions. `refgraph.check` exports the public names.
"""
