"""Where each value lies: in a region of its own, in a slice of a join's result, or over an input that is done with.

Three sweeps. Forward, to find the axis order that each value prefers. Backward, from the outputs and the outermost
joins in, to give their inputs a home inside them. Forward, to place the rest, with a copy where strides do not fit.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from containers.graph.graph import Graph, Node, Origin
from containers.graph.values import Shape, Spec, Value, resized
from containers.graph.views import Layout, View
from containers.kernels.machine import CACHE_LINE
from containers.ops.aliasing import Join, Split, Window
from containers.ops.constant import Constant
from containers.ops.control import Pause
from containers.ops.copy import Copy
from containers.passes.protect import read_after_pause

_FOLLOWING = (Layout.ALIKE, Layout.PACKED)
_CRITICAL_PITCH = 2048  # bytes


def _asked(layouts: tuple[Layout, ...], position: int) -> Layout:
    return layouts[min(position, len(layouts) - 1)]


class Layouts:
    """The views of all values, and the graph's nodes with the copies that those make necessary.

    Inputs and outputs are in C order, unless `strides` has an entry for their position, inputs counted first.
    """

    def __init__(self, graph: Graph, strides: Mapping[int, Shape]) -> None:
        self.external = [View.fresh(value.spec) for value in (*graph.inputs, *graph.outputs)]
        for position, given in strides.items():
            self.external[position] = self.external[position]._replace(strides=given)
        self.views = dict(zip(graph.inputs, self.external, strict=False))
        self.views.update((value, View.fresh(value.spec)) for value in graph.state.values())
        constants = {node.outputs[0]: node.op.array for node in graph.nodes if isinstance(node.op, Constant)}
        self.views.update((value, View.fresh(value.spec)) for value in constants)
        self.constants = {self.views[value].region: np.ascontiguousarray(array) for value, array in constants.items()}
        self.nodes: list[Node] = []
        self.overwrites: dict[Node, Value] = {}

        self._producers, self._readers, self._outputs = graph.producers(), graph.readers(), set(graph.outputs)
        self._saved = read_after_pause(graph)
        self._channels_last = {value: not view.has_order(False) for value, view in self.views.items()}
        self._callers_memory = {view.region for view in self.external}
        self._private: set[Value] = set()  # values whose memory is theirs alone
        self._converted: dict[tuple[Value, bool], Value] = {}

        changed = {node.inputs[position] for node in graph.nodes for position in node.op.mutates}
        self.fixed = {*graph.state.values(), *constants} - changed if graph.has_fixed_weights else set()
        for node in graph.nodes:
            self._choose_orders(node)
            if node.operands and self.fixed.issuperset(node.operands) and not (node.has_effect or node.op.can_fail):
                self.fixed.update(node.outputs)
        results = list(zip(graph.outputs, self.external[len(graph.inputs) :], strict=True))
        for value, home in results:
            if value not in self.fixed:
                self._offer_home(value, home)
        for node in reversed(graph.nodes):
            for part, home in self._slices(node):
                if (part in self.fixed) == (node.outputs[0] in self.fixed):
                    self._offer_home(part, home)
        for node in graph.nodes:
            if isinstance(node.op, Pause):
                for value, home in results[: node.op.ready]:
                    self._bring(value, home, node.origin)
                del results[: node.op.ready]
            self._place(node)
        for value, home in results:
            self._bring(value, home, Origin())

    def _choose_orders(self, node: Node) -> None:
        op = node.op
        if isinstance(op, Constant):
            return
        if isinstance(op, Window):
            views = op.look(self._fresh(node.operands[0]))
            orders = [not view.has_order(False) for view in views] if views else [False] * len(node.outputs)
            self._channels_last.update(zip(node.outputs, orders, strict=True))
            return
        for position, value in enumerate(node.outputs):
            layout = _asked(op.writes, position)
            if isinstance(op, Copy):  # it can change the order on the way, and so save its readers another copy
                prefers = Layout.CHANNELS in self._asked_of(value) or self._channels_last[node.operands[0]]
            elif layout in _FOLLOWING:
                prefers = any(self._channels_last[x] for x in node.operands if x.rank == value.rank)
            elif layout is Layout.ANY:  # what has four axes and arrives from elsewhere is nearly always an image
                prefers = value.rank == 4 and op.reads[0] is Layout.ANY
            else:
                prefers = layout is Layout.CHANNELS
            self._channels_last[value] = prefers

    def _fresh(self, value: Value) -> View:
        return View.fresh(value.spec, self._channels_last[value])

    def _slices(self, node: Node) -> list[tuple[Value, View]]:
        """Each input of a join, with its slice of the result."""
        if not isinstance(node.op, Join):
            return []
        result = self.views.setdefault(node.outputs[0], self._fresh(node.outputs[0]))
        return list(zip(node.operands, node.op.slices(result, node.operands), strict=True))

    def _offer_home(self, value: Value, home: View | None) -> None:
        """Have `value` computed straight into `home`, if it has none yet and its producer can write there."""
        # The caller may change a result before the backward pass, so that must not be where it reads from.
        while home and value not in self.views and not (value in self._saved and home.region in self._callers_memory):
            op, outputs = self._producers[value].op, self._producers[value].outputs
            if isinstance(op, Window):
                value = self._producers[value].operands[0]
                home = op.look_back(home, value)
                continue
            layout = _asked(op.writes, outputs.index(value) if len(op.writes) > 1 else 0)
            if isinstance(op, Join) or home.fits(layout, self._channels_last[value]):
                self.views[value] = home
            return

    def _bring(self, value: Value, home: View, origin: Origin, is_fixed: bool = False) -> Value:
        """`value` as it lies at `home`: itself, or else a copy."""
        if self.views[value].coincides(home):
            return value
        copy = Value(*value.spec)
        self.views[copy] = home
        if is_fixed:
            self.fixed.add(copy)
        self.nodes.append(Node(Copy(), (value,), (copy,), origin))
        return copy

    def _laid_out(self, value: Value, layout: Layout, node: Node) -> Value:
        channels_last = self._channels_last[node.outputs[0]] if layout in _FOLLOWING else layout is Layout.CHANNELS
        if self.views[value].fits(layout, channels_last):
            return value
        if (value, channels_last) not in self._converted:
            self._converted[value, channels_last] = self._bring(
                value, View.fresh(value.spec, channels_last), node.origin, value in self.fixed
            )
        return self._converted[value, channels_last]

    def _place(self, original: Node) -> None:
        op, outputs = original.op, original.outputs
        inputs: list[Value | None]
        if isinstance(op, Join):
            inputs = [
                self._bring(part, home, original.origin, outputs[0] in self.fixed)
                for part, home in self._slices(original)
            ]
        elif isinstance(op, Window):
            x, *tokens = original.operands
            x = x if op.look(self.views[x]) else self._laid_out(x, Layout.DENSE, original)
            self.views.update(zip(outputs, op.look(self.views[x]) or (), strict=True))
            if isinstance(op, Split) and self._is_spare(x, original) and len(self._readers[x]) == 1:
                self._private.update(outputs)
            inputs = [x, *tokens]
        else:
            inputs = [
                x and self._laid_out(x, op.layout_for(original, i), original) for i, x in enumerate(original.inputs)
            ]
        node = original if tuple(inputs) == original.inputs else replace(original, inputs=tuple(inputs))
        self.nodes.append(node)

        spares = [x for x in (inputs[position] for position in op.reuses) if x and self._is_spare(x, original)]
        for value in outputs:
            if value not in self.views:
                self._private.add(value)
                if spares and value is outputs[0]:
                    self.views[value], self.overwrites[node] = self.views[spares[0]], spares[0]
                elif op.writes[0] is Layout.CHANNELS and value is outputs[0] and self._is_worth_padding(value):
                    width = value.shape[1] + CACHE_LINE // value.dtype.itemsize
                    padded = View.fresh(Spec(resized(value.shape, 1, width), value.dtype), True)
                    self.views[value] = padded.narrow(1, 0, value.shape[1])
                else:
                    self.views[value] = self._fresh(value)

    def _is_worth_padding(self, value: Value) -> bool:
        """Whether its rows would fight over a few cache sets, and its readers can all do with gaps between them."""
        if value.rank < 2 or value.shape[1] * value.dtype.itemsize % _CRITICAL_PITCH:
            return False
        return self._asked_of(value) <= {Layout.ANY, Layout.CHANNELS, Layout.ALIKE} and not any(
            isinstance(reader.op, Window) for reader in self._readers[value]
        )

    def _asked_of(self, value: Value) -> set[Layout]:
        return {reader.op.layout_for(reader, reader.inputs.index(value)) for reader in self._readers[value]}

    def _is_spare(self, value: Value, node: Node) -> bool:
        """Whether nothing needs the memory of `value` once `node` has read it."""
        if value not in self._private or value in self._outputs or value in self.fixed:
            return False
        *others, last = self._readers[value]
        return last is node and not any(other is node or isinstance(other.op, Window) for other in others)
