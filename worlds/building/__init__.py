"""The `building` world: evacuation of real floor plans, in metres and seconds.

`io` reads scenarios and plans, `mesh` turns them into a graph of cells, `simulation` moves the
occupants on that graph, and `output` computes metrics and writes exports.
"""
