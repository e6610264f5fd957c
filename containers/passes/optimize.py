"""The order of the passes that make a graph faster."""

from containers.graph.graph import Graph
from containers.passes.fuse import fuse_finishes, fuse_rectifiers, normalize_on_reading
from containers.passes.simplify import prune, simplify


def optimize_forward(graph: Graph) -> Graph:
    """After placement and before differentiation: what is merged here has a merged gradient for free."""
    return fuse_rectifiers(simplify(graph))


def optimize_site(graph: Graph) -> Graph:
    """The last passes, on all that one process runs."""
    return prune(normalize_on_reading(fuse_finishes(prune(simplify(graph)))))
