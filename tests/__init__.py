"""A regular package, so that an installed one that is also called `tests` does not hide it."""
