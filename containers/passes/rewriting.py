"""What passes that exchange nodes for others have in common."""

from containers.graph.graph import Graph, Node
from containers.graph.values import Value


class Rewriter:
    """A copy of a graph, built node by node. Values keep their identity, so readers need no change."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.with_nodes([])
        self._readers, self._outputs = graph.readers(), set(graph.outputs)

    def keep(self, node: Node) -> None:
        self.graph.nodes.append(node)

    def replace(self, node: Node, *results: Value) -> None:
        """Have the node that was added last, which gave `results`, give the outputs of `node` instead."""
        self.rename(results, node.outputs)

    def rename(self, new: tuple[Value, ...], old: tuple[Value, ...] | list[Value]) -> None:
        last = self.graph.nodes[-1]
        assert last.outputs == new
        assert [value.spec for value in new] == [value.spec for value in old]
        last.outputs = tuple(old)

    def only_reader(self, node: Node, output: Value | None = None) -> Node | None:
        """The one node that reads that output of `node`, by default its first, if it is at the same site."""
        readers = self._readers[output := output or node.outputs[0]]
        return (
            readers[0] if len(readers) == 1 and readers[0].site == node.site and output not in self._outputs else None
        )
