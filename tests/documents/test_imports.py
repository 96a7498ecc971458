"""The rule on imports that an import contract cannot state."""

import grimp


def test_a_private_module_is_imported_only_inside_its_package():
    graph = grimp.build_graph("refgraph", cache_dir=None)
    private = [name for name in graph.modules if name.rpartition(".")[2].startswith("_")]
    outside = [
        (importer, name)
        for name in private
        for importer in graph.find_modules_that_directly_import(name)
        if not f"{importer}.".startswith(name.rpartition(".")[0] + ".")
    ]
    assert "refgraph.graph._emit" in private
    assert outside == []
