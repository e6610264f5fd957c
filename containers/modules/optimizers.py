"""The optimizers, with PyTorch's arguments and defaults."""

from containers.kernels.optimizers import Decay
from containers.modules.optimizer import Globs, Optimizer
from containers.modules.schedules import Rate
from containers.modules.settings import real
from containers.ops.updates import AdagradUpdate, AdamUpdate, RmspropUpdate, SgdUpdate, Update


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        *,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        params: Globs = None,
    ) -> None:
        super().__init__(lr, weight_decay, params)
        self.momentum, self.dampening = real("momentum", momentum), real("dampening", dampening)
        self.nesterov = nesterov
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov=True needs a momentum, and no dampening")

    def update(self, index: int) -> Update:
        return SgdUpdate(index, self._decay(), (float(self.dampening), float(self.nesterov)))

    def _own_momentum(self) -> float:
        return self.momentum

    def slot_starts(self) -> tuple[float | None, ...]:
        return (0 if self._momentum() else None,)


class Adam(Optimizer):
    """Adam. `weight_decay` is added to the gradient, as in PyTorch's."""

    def __init__(
        self,
        *,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        params: Globs = None,
    ) -> None:
        super().__init__(lr, weight_decay, params)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas!r}")
        self.betas, self.eps = betas, real("eps", eps)

    def update(self, index: int) -> Update:
        return AdamUpdate(index, self._decay(), (float(self.betas[1]), float(self.eps)))

    def _own_momentum(self) -> float:
        return self.betas[0]

    def slot_starts(self) -> tuple[float | None, ...]:
        return 0, 0


class AdamW(Adam):
    """Adam, with a `weight_decay` that shrinks the weights directly."""

    def __init__(
        self,
        *,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        params: Globs = None,
    ) -> None:
        super().__init__(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, params=params)

    def _decay(self) -> Decay:
        return Decay(0.0, float(self.weight_decay))


class Adagrad(Optimizer):
    """Adagrad: each weight's rate falls with the sum of its squared gradients."""

    def __init__(
        self,
        *,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        params: Globs = None,
    ) -> None:
        super().__init__(lr, weight_decay, params)
        self.lr_decay, self.eps = real("lr_decay", lr_decay), real("eps", eps)
        self.initial_accumulator_value = real("initial_accumulator_value", initial_accumulator_value)

    def update(self, index: int) -> Update:
        return AdagradUpdate(index, self._decay(), (float(self.lr_decay), float(self.eps)))

    def slot_starts(self) -> tuple[float | None, ...]:
        return (self.initial_accumulator_value,)


class RMSprop(Optimizer):
    """RMSprop: each weight's rate falls with the mean square of its gradients, or if `centered` their variance."""

    def __init__(
        self,
        *,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        params: Globs = None,
    ) -> None:
        super().__init__(lr, weight_decay, params)
        self.alpha, self.eps = real("alpha", alpha, 1), real("eps", eps)
        self.momentum, self.centered = real("momentum", momentum), centered

    def update(self, index: int) -> Update:
        return RmspropUpdate(index, self._decay(), (float(self.alpha), float(self.eps)))

    def _own_momentum(self) -> float:
        return self.momentum

    def slot_starts(self) -> tuple[float | None, ...]:
        return 0, 0 if self._momentum() else None, 0 if self.centered else None
