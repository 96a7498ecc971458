"""Inputs and outputs: the files that hold them, and generated inputs."""
