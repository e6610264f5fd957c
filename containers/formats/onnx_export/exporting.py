"""`to_onnx`, and the names and free sizes of the file's inputs and outputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from containers.formats.extras import import_extra
from containers.formats.onnx_export.tracing import ExportTracer
from containers.graph.structures import Structure, as_numbers, flatten
from containers.graph.values import Value
from containers.modules.module import Module
from containers.modules.symbols import Input, Symbol


def to_onnx(
    model: Module,
    path: str | os.PathLike[str],
    example: Any = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write the model's inference to an ONNX file. Whatever happens, that holds either the old file or the new one.

    Of an `example` of arrays or tensors, only the batch size stays free. Of one of `Input`s, all named sizes do; a
    `Model`'s own are the default. Inputs and outputs are named after their keys, or else numbered.
    """
    if not isinstance(model, Module):
        raise TypeError(f"to_onnx takes a Branchwise model first, but got a {type(model).__name__}")
    if example is None and (example := model.declared_inputs()) is None:
        raise TypeError(f"a {type(model).__name__} needs an example of its input")
    import_extra("onnx", "onnx")
    from containers.formats.onnx_export.file import write

    symbols, structure = _symbols(model, example)
    tracer, inputs = ExportTracer(), [Value(x.shape, x.dtype, x.axes) for x in symbols]
    tracer.graph.inputs += inputs
    outputs, results = flatten(tracer.lower(model, structure.build(inputs)))
    tracer.raise_problems()
    tracer.graph.outputs = outputs

    usual = [x.name or name for x, name in zip(symbols, _paths(structure, "input"), strict=True)]
    ins = _checked("input_names", input_names, usual)
    usual = [f"{name}_output" if name in ins else name for name in _paths(results, "output")]
    outs = _checked("output_names", output_names, usual)
    if len({*ins, *outs}) < len(ins) + len(outs):
        raise ValueError(f"each input and output needs a name of its own, but they are {ins} and {outs}")
    write(tracer, model.named_state(), dict(zip(ins, inputs, strict=True)), dict(zip(outs, outputs, strict=True)), path)


def _symbols(model: Module, example: Any) -> tuple[list[Symbol], Structure]:
    """Inputs with as many rows as the first share its size, N."""
    (leaves, structure), ports = flatten(example), model.declared_inputs()
    declared: list[Any] = [] if ports is None else flatten(ports)[0]
    if isinstance(example, Mapping):
        by_name = ports if isinstance(ports, dict) else {x.name: x for x in declared}
        declared = [x for key in example for x in flatten(by_name.get(key))[0]]
    batches: dict[int, str] = {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Symbol):
            continue
        array, port = as_numbers(leaf, "the example"), declared[index] if len(declared) == len(leaves) else None
        shape, port = list[Any](array.shape), port if port and len(port.shape) == array.ndim else None
        axis = next((own.index("N") for own in ((port.axes or (), port.shape) if port else ()) if "N" in own), 0)
        if shape and not (port and isinstance(port.shape[axis], int)):
            shape[axis] = batches.setdefault(shape[axis], f"N{len(batches) or ''}")
        leaves[index] = Input(shape, array.dtype, name=port.name if port else None)
    return leaves, structure


def _paths(structure: Structure, name: str, is_root: bool = True) -> Iterator[str]:
    if structure.kind is None:
        yield name
    for key, part in zip(structure.keys, structure.parts, strict=True):
        yield from _paths(part, key if is_root and isinstance(key, str) else f"{name}_{key}", False)


def _checked(option: str, given: Sequence[str] | None, usual: list[str]) -> list[str]:
    if given is None:
        return usual
    if isinstance(given, str) or len(given) != len(usual) or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"{option} must be a list of {len(usual)} names, not {given!r}")
    return list(given)
