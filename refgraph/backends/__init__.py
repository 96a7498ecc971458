"""The code under test: finding it by name, and running it in a worker process."""
