"""Any PyTorch module as a child."""

import copy
import re
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from containers.formats.extras import import_extra
from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.values import Value
from containers.modules.layer import Layer, Results
from containers.modules.tracing import Tracer
from containers.ops.user_code import Context, UserCode

# By address, the state whose memory some module's tensor uses. Children that share a tensor share its Parameter.
_LENT: weakref.WeakValueDictionary[int, Stored] = weakref.WeakValueDictionary()


class Torch(Layer):
    """Run a PyTorch module on `device`, and train its weights with the rest of the model's.

    A tuple of inputs gives it positional arguments, and a dict gives it keywords; or `call(module, x)` calls it.
    `samplewise` says that rows are independent and buffers constant, so that a batch may be split among workers.

    The module's tensors become views of this layer's state on the host, which is how it gets the trained weights. All
    else about the module is read now.
    """

    def __init__(
        self,
        module: Any,
        device: Any = "cpu",
        call: Callable[[Any, Any], Any] | None = None,
        samplewise: bool = False,
    ) -> None:
        torch = import_extra("torch", "torch")
        from containers.formats.pytorch.template import PickledModule, state_of

        if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
            raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:<number>', not {device!r}")
        if call is not None and not callable(call):
            raise TypeError(f"call must be a function of the module and its input, not {call!r}")
        self.device, self.samplewise, self.frozen_statistics = str(device), samplewise, False
        state = state_of(module)
        tensors = list(dict.fromkeys(state.values()))
        numbers = {tensor: number for number, tensor in enumerate(tensors)}
        self._numbers = {name: numbers[tensor] for name, tensor in state.items()}
        self.are_parameters = tuple(isinstance(tensor, torch.nn.Parameter) for tensor in tensors)
        self.pickled = PickledModule((module, call), tensors)
        self._arguments = (self.pickled,), {}
        self._module, self._kind = module, type(module).__name__
        # Numbered, since the module's own names might hide a method.
        vars(self).update({f"_state{n}": _stored(tensor, self.are_parameters[n]) for tensor, n in numbers.items()})
        self._lend_state()

    @property
    def module(self) -> Any:
        """The PyTorch module, with the latest weights even while a Trainer's workers hold them."""
        for stored in self.distinct_state():
            stored.latest()
        if "_module" not in vars(self):  # this layer is a copy
            torch = import_extra("torch", "torch")
            blanks = [torch.nn.Parameter() if is_one else torch.empty(0) for is_one in self.are_parameters]
            vars(self)["_module"] = self.pickled.copy(blanks)[0]
        self._lend_state()
        return self._module

    def _lend_state(self) -> None:
        torch, tensors = import_extra("torch", "torch"), self._module.state_dict(keep_vars=True)
        for name, stored in self.own_state().items():
            tensors[name].data = torch.from_numpy(stored.storage())
            _LENT[stored.storage().ctypes.data] = stored

    def distinct_state(self) -> list[Stored]:
        return [vars(self)[f"_state{number}"] for number in range(len(self.are_parameters))]

    def first_names(self) -> list[str]:
        """Those of `distinct_state`."""
        names = {number: name for name, number in reversed(self._numbers.items())}
        return [names[number] for number in range(len(names))]

    def own_state(self) -> dict[str, Stored]:
        state = self.distinct_state()
        return {name: state[number] for name, number in self._numbers.items()}

    def __getstate__(self) -> dict[str, Any]:
        """Without the module, whose weights would travel with every program."""
        return {name: value for name, value in super().__getstate__().items() if name not in ("_module", "_probed")}

    def settings(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("device", "samplewise", "frozen_statistics", "pickled")}

    def label(self) -> str:
        device, count = f", device={self.device!r}" * (self.device != "cpu"), self.parameter_count()
        return f"Torch({self._kind}{device})" + (f"  # {count:,} parameters" if count else "")

    def _freeze_statistics(self, frozen: bool) -> None:
        self.frozen_statistics = frozen

    def _changes_buffers(self) -> bool:
        return not self.samplewise

    def _runs_on(self) -> str:
        return self.device

    def lower(self, tracer: Tracer, x: Any) -> Any:
        if "_module" in vars(self):
            self._lend_state()  # astype may have moved it
        return super().lower(tracer, x)

    def _inferred(self, code: UserCode, state: list[Stored], data: list[Value]) -> Results:
        """On the CPU, since the driver may have no other device; and once for each shape, since modules are large."""
        known: dict[Any, Results] = vars(self).setdefault("_probed", {})
        key = code.training, self.samplewise, code.arguments, *(own.spec for own in state), *(x.spec for x in data)
        if key not in known:
            vars(on_host := copy.copy(code.layer))["device"] = "cpu"
            known[key] = super()._inferred(replace(code, layer=on_host), state, data)
        return known[key]

    def compute(self, x: Any, context: Context) -> tuple[Any, Callable[[Any], Any]]:
        from containers.formats.pytorch.running import Pass

        return Pass(self, x, context).run()


def _stored(tensor: Any, is_parameter: bool) -> Stored:
    array = tensor.detach().cpu().numpy()
    lent = _LENT.get(array.ctypes.data)
    if lent and lent.storage().__array_interface__ == array.__array_interface__:
        return lent
    return Parameter(array, tensor.requires_grad) if is_parameter else Buffer(array)
