"""Freezing leaves a call where a function was to be compiled, as Keras has its grouped convolutions."""

from typing import Any

from containers.graph.errors import FormatError

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MOST_NODES = 100_000  # that calls may add


def inline_calls(source: str, graph: Any) -> None:
    """Each call's body joins the graph under the call's name, and the call only passes the results on."""
    functions, added = {function.signature.name: function for function in graph.library.function}, 0
    waiting: list[tuple[Any, tuple[str, ...]]] = [(node, ()) for node in graph.node]
    while waiting:
        call, callers = waiting.pop()
        if call.op not in _CALLS or (name := call.attr["f"].func.name) not in functions:
            continue
        function, given = functions[name], [own for own in call.input if not own.startswith("^")]
        if name in callers or (added := added + len(function.node_def) + 1) > _MOST_NODES:
            raise FormatError(f"{source}: the function {name!r} calls itself, or is called absurdly often")
        if len(given) != len(function.signature.input_arg):
            raise FormatError(f"{source} is damaged: {call.name!r} has the wrong number of inputs for {name!r}")
        arguments = {argument.name: own for argument, own in zip(function.signature.input_arg, given, strict=True)}
        for inner in function.node_def:
            (node := graph.node.add()).CopyFrom(inner)
            node.name = f"{call.name}/{inner.name}"
            node.input[:] = [_outside(own, call.name, arguments) for own in inner.input]
            waiting.append((node, (*callers, name)))
        results = [function.ret.get(result.name, "") for result in function.signature.output_arg]
        call.op, call.input[:] = "IdentityN", [_outside(own, call.name, arguments) for own in results]
        call.attr.clear()


def _outside(name: str, scope: str, arguments: dict[str, str]) -> str:
    """Within a function, a tensor is "node:result:index". Of what we import, only batch norms have a second result."""
    if name.startswith("^"):
        return f"^{scope}/{name[1:]}"
    node, _, rest = name.partition(":")
    result, _, index = rest.partition(":")
    is_statistic = result.startswith(("batch_", "reserve_space"))
    return arguments.get(name) or f"{scope}/{node}:{1 if is_statistic else index or 0}"
