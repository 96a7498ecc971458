"""What `refgraph fuzz` does: judge graph after graph, and keep one small case of each fault.

`driver` hands out batches and merges their records into a `state`. `batches` does the work, in
this process or in another. See `docs/campaigns.md`.
"""
