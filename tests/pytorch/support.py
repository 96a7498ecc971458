"""Seeded arguments, backends with a planted fault, and running a finding's script."""

import runpy

import torch


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def faithful(graph, _):
    """A backend for `torch.compile` that takes no time."""
    return graph.forward


def spoiling(spoil):
    """A backend that lets `spoil` change the list of the graph's calls."""

    def backend(graph, _):
        spoil([node for node in graph.graph.nodes if node.op.startswith("call")])
        graph.recompile()
        return graph.forward

    return backend


def named(nodes, word):
    return [node for node in nodes if word in str(node.target)]


def sine_for_tanh(graph, inputs):
    def spoil(nodes):
        for node in named(nodes, "tanh"):
            node.op, node.target = "call_function", torch.sin

    return spoiling(spoil)(graph, inputs)


def script_of(report):
    return (report.reproducer / "repro.py").read_text()


def still_fails(report):
    try:
        runpy.run_path(str(report.reproducer / "repro.py"))
    except AssertionError:
        return True
    return False
