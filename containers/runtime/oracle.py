"""A graph run node by node in plain NumPy, with no pass and no kernel: what every program is tested against."""

from collections.abc import Mapping, Sequence

import numpy as np

from containers.graph.graph import Graph
from containers.graph.values import Array


def evaluate(graph: Graph, inputs: Sequence[Array], state: Mapping[int, Array]) -> list[Array]:
    arrays = dict(zip(graph.inputs, inputs, strict=True)) | {value: state[key] for key, value in graph.state.items()}
    for node in graph.nodes:
        results = node.op.compute(*(value and arrays[value] for value in node.inputs))
        arrays.update(
            (value, np.asarray(result, value.dtype)) for value, result in zip(node.outputs, results, strict=True)
        )
    return [arrays[value] for value in graph.outputs]
