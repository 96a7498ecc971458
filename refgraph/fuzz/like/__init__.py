"""Graphs that are like a user's model: a few of its nodes, made small, with one detail changed.

`survey` reduces the model to its nodes and an `Operand` for each value, which holds no name and no
weight of the model's. `cuts` picks nodes from that, `sizes` makes them cheap, `changes` alters a
detail, and `cases` draws the values. See `docs/campaigns.md`.
"""
