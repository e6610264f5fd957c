"""One pass through the PyTorch module of a `Torch` child."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from containers.formats.pytorch.calling import (
    BATCH_NORM,
    arguments_for,
    as_tensor,
    in_training_mode,
    on_threads,
    tensors_of,
)
from containers.formats.pytorch.draws import KeyedDraws, NoDraws
from containers.graph.stored import Buffer, Parameter
from containers.graph.structures import flatten
from containers.ops.devices import has_device
from containers.ops.user_code import Context
from parallel import CapacityError, Pool


class Pass:
    """It has a copy of the module to itself. The state's `.data` may be arrays, or tensors on the device, and each
    parameter's gradient is of the same kind."""

    def __init__(self, layer: Any, x: Any, context: Context) -> None:
        if not has_device(layer.device):
            raise CapacityError(f"a Torch child needs the device '{layer.device}', which its worker does not have")
        self._layer, self._context, self._state = layer, context, layer.distinct_state()
        self._data, self._structure = flatten(x)
        self._buffers_before = {own: as_tensor(own.data).clone() for own in self._state if isinstance(own, Buffer)}
        self._draws = KeyedDraws(context, layer.device, layer.samplewise)

    def run(self) -> tuple[Any, Any]:
        """Outside training, a backward pass is rare, so nothing is kept for it and it repeats the forward one."""
        self._forward(keeps_graph=self._context.training)
        for stored, name, tensor in zip(self._state, self._layer.first_names(), self._tensors, strict=True):
            if isinstance(stored, Buffer):
                as_tensor(stored.data).copy_(self._buffers.get(name, tensor).detach())
            elif self._has_changed(name, tensor):
                raise RuntimeError(
                    f"the module changed '{name}', but only an optimizer may change a parameter, and a samplewise"
                    " module's buffers must stay as they are"
                )
        return self._result.build(y.detach().cpu().numpy() for y in self._outputs), self._backward

    def _has_changed(self, name: str, tensor: Any) -> bool:
        """In place, by an assignment to its `.data`, or by one to the module. cuDNN's packing only moves it."""
        given = self._given[tensor]
        differs = tensor._version if tensor.data_ptr() == given.data_ptr() else not torch.equal(tensor, given)
        return bool(differs or self._buffers.get(name, tensor) is not tensor)

    def _forward(self, keeps_graph: bool) -> None:
        layer, device = self._layer, self._layer.device
        with on_threads(Pool.threads_for_caller()), torch.inference_mode(False), torch.set_grad_enabled(keeps_graph):
            self._tensors = [self._tensor(*own) for own in zip(self._state, layer.are_parameters, strict=True)]
            self._given = {tensor: tensor.data for tensor in self._tensors}
            module, call = layer.pickled.copy(self._tensors, device)
            if self._context.training:
                in_training_mode(module)
            else:
                module.eval()
            for part in module.modules():
                if isinstance(part, BATCH_NORM) and layer.frozen_statistics:
                    part.eval()
                elif isinstance(part, torch.nn.RNNBase):
                    part.flatten_parameters()  # or cuDNN warns at each pass

            self._inputs = [as_tensor(x) for x in self._data]
            dtype = next((p.dtype for p in module.parameters()), None)
            # Copies, so that what the module does in place reaches no sibling.
            x = self._structure.build(
                (x.requires_grad_().to(device, dtype, copy=True) if x.is_floating_point() else x.to(device, copy=True))
                for x in self._inputs
            )
            positional, keywords = ((module, x), {}) if call else arguments_for(module, x)
            with self._draws:
                result = (call or module)(*positional, **keywords)
        self._outputs, self._result = tensors_of(result)
        self._buffers = dict(module.named_buffers(remove_duplicate=False))  # one may have been replaced

    def _tensor(self, stored: Any, is_parameter: bool) -> Any:
        if stored in self._buffers_before:
            return self._buffers_before[stored].to(self._layer.device, copy=True)
        tensor = as_tensor(stored.data).to(self._layer.device)
        return torch.nn.Parameter(tensor.data, stored.requires_grad) if is_parameter else tensor.data

    def _backward(self, dy: Any) -> Any:
        if not self._context.training:
            self._context.draws.clear()
            self._forward(keeps_graph=True)
        pairs = zip(self._state, self._tensors, strict=True)
        trained = {stored: tensor for stored, tensor in pairs if isinstance(stored, Parameter) and stored.requires_grad}
        floats = [x for x in self._inputs if x.requires_grad]
        with on_threads(Pool.threads_for_caller()):
            gradients = iter(self._gradients(self._result.leaves_of(dy, "the gradient"), [*trained.values(), *floats]))
            for stored, gradient in zip(trained, gradients, strict=False):
                is_on_device = isinstance(stored.data, torch.Tensor)
                self._context.gradients[stored] = gradient if is_on_device else gradient.cpu().numpy()
        return self._structure.build(next(gradients).numpy() if x.requires_grad else None for x in self._inputs)

    def _gradients(self, slopes: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        reached = {index: y for index, y in enumerate(self._outputs) if y.requires_grad}
        upstream = [as_tensor(slopes[index]).to(y.device, copy=True) for index, y in reached.items()]
        with NoDraws() if self._draws.has_drawn else contextlib.nullcontext():
            found = torch.autograd.grad([*reached.values()], sources, upstream, allow_unused=True)
        return [torch.zeros_like(x) if dx is None else dx.to_dense() for x, dx in zip(sources, found, strict=True)]
