"""The order of the passes that make a graph faster."""

from containers.graph.graph import Graph
from containers.passes.fuse import (
    fuse_arithmetic,
    fuse_finishes,
    fuse_rectifiers,
    normalize_on_reading,
    update_from_rows,
)
from containers.passes.peaks import follow_peaks
from containers.passes.reorder import fold_norms, gate_beside_producers, rectify_after_pooling, share_moments
from containers.passes.siblings import merge_siblings
from containers.passes.simplify import fold_constants, prune, simplify
from containers.passes.zeros import skip_zeros


def optimize_forward(graph: Graph) -> Graph:
    """After placement and before differentiation: what is merged here has a merged gradient for free.

    With fixed weights, whatever depends on them alone will be computed once and kept, and so costs nothing.
    """
    graph = fold_constants(simplify(graph))
    graph = fuse_rectifiers(fold_norms(graph) if graph.has_fixed_weights else graph)
    return merge_siblings(share_moments(rectify_after_pooling(graph)))


def optimize_site(graph: Graph) -> Graph:
    """The last passes, on all that one process runs."""
    graph = prune(update_from_rows(follow_peaks(simplify(graph))))
    graph = fuse_arithmetic(fuse_finishes(prune(gate_beside_producers(graph))))
    return skip_zeros(prune(normalize_on_reading(graph)))
