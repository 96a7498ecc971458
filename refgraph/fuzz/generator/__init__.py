"""The generator of programs. It is written once, against the draws of a `Source`."""
