"""A network together with what it takes to train it: clipping, an optimiser and frozen modules."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.accel.arrays import Array, host_copy
from rlviz.accel.graphs import fed
from rlviz.config.settings import Settings
from rlviz.errors import RlvizError, unknown
from rlviz.nn.features import Features
from rlviz.nn.gradients import adam_corrections, backward, clip, descent
from rlviz.nn.layers import BatchNorm, Dropout, NoisyLinear, switched_on
from rlviz.nn.meter import Meter
from rlviz.tree import Tree

BAD_LOSS = "The loss became {}. Try a lower learning_rate, or clip the gradients."
BAD_GRADIENT = "The gradient of the loss became {}. Try a lower learning_rate, or smaller rewards."
may_diverge = np.errstate(over="ignore", invalid="ignore")
"""For an update's arithmetic in NumPy, whose warnings would only stand in front of those two messages."""


class _Learning(NamedTuple):
    """The parameters that are not frozen, and their parts of the flat gradient and of the flat step."""

    weights: list[Tensor]
    detached: list[Tensor]
    gradients: list[Tensor]
    descents: list[Tensor]


class Learner:
    def __init__(self, network: nn.Module, settings: Settings, device: torch.device, meter: Meter) -> None:
        self.network = network.to(device).eval()
        self.meter = meter
        self.parameters = dict(network.named_parameters())
        size = sum(parameter.numel() for parameter in self.parameters.values())
        self._gradient, self._descent = torch.zeros(size, device=device), torch.zeros(size, device=device)
        self._moments = torch.zeros(2, size, device=device)
        self._each_moment = self._moments.unbind()
        self._totals = torch.zeros(2, dtype=torch.float64, device=device)
        self._total_for = dict(zip((BAD_LOSS, BAD_GRADIENT), self._totals, strict=True))
        """On a GPU, the sums of all losses and of all gradient norms. One that was not finite shows in them."""
        self.gradients = self._views(self._gradient)
        """Each parameter's gradient in the last update, after clipping."""
        self._descents = self._views(self._descent)
        self.updates = 0
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        modules = dict(self.network.named_modules())
        for name in settings.frozen:
            if not name or name not in modules:
                raise unknown("module", name, filter(None, modules))
        self.settings = settings
        frozen = tuple(f"{name}." for name in settings.frozen)
        for name, parameter in self.parameters.items():
            parameter.requires_grad_(not name.startswith(frozen))
        learning = {name: parameter for name, parameter in self.parameters.items() if parameter.requires_grad}
        self._learning = _Learning(
            weights=list(learning.values()),
            detached=[parameter.detach() for parameter in learning.values()],
            gradients=[self.gradients[name] for name in learning],
            descents=[self._descents[name] for name in learning],
        )
        for name, module in modules.items():
            if isinstance(module, Features):
                module.frozen = name in settings.frozen
        # A frozen batch norm must not move its statistics. cuDNN differentiates an RNN only in training mode.
        self._modal = [
            module
            for name, module in modules.items()
            if isinstance(module, Dropout | NoisyLinear | nn.RNNBase)
            or (isinstance(module, BatchNorm) and not f"{name}.".startswith(frozen))
        ]

    def training(self) -> AbstractContextManager[None]:
        """Dropout, batch statistics and noise, for an update's forward pass."""
        return switched_on(self._modal)

    def step(self, loss: Tensor, others: Sequence[Tensor] = ()) -> Sequence[Tensor]:
        """One update that lowers `loss`. Returns its gradients for `others`, which the caller applies."""
        return self.step_from(loss, torch.ones_like(loss), others, loss=loss.detach())

    def step_from(
        self, outputs: Tensor, gradient: Tensor, others: Sequence[Tensor] = (), *, loss: Array
    ) -> Sequence[Tensor]:
        """`step`, for a caller who knows the loss's gradient with respect to the network's outputs."""
        self.meter.add("loss", self._checked(BAD_LOSS, loss))
        learning = self._learning
        if not (outputs.requires_grad and (learning.weights or others)):  # All that the loss depends on is frozen.
            self._gradient.zero_()
            return ()
        gradients = backward(outputs, gradient, (*learning.weights, *others))
        if len(learning.weights) < len(self.parameters):
            self._gradient.zero_()
        if learning.weights:
            torch._foreach_copy_(learning.gradients, gradients[: len(learning.weights)])
        self._descend()
        return gradients[len(learning.weights) :]

    def check(self) -> None:
        """Raise if an update on a GPU has diverged. It is not asked there at each one, which would mean waiting."""
        if not self._totals.is_cpu:
            for cause, total in zip(self._total_for, self._totals.tolist(), strict=True):
                _require_finite(total, cause)

    def _checked(self, cause: str, number: Array) -> float | Tensor:
        """The loss or its gradient's norm: checked at once on the CPU, and elsewhere left for `check`."""
        if self._totals.is_cpu:
            return _require_finite(number.item(), cause)
        self._total_for[cause].add_(number)
        return number

    def _descend(self) -> None:
        settings, learning = self.settings, self._learning
        norm = self._checked(BAD_GRADIENT, torch.linalg.vector_norm(self._gradient))
        clipped = clip(self._gradient, learning.gradients, settings.clip_method, settings.clip_value, norm)
        self.meter.add("grad_norm", norm)
        self.meter.add("clipped_share", clipped if isinstance(norm, float) else norm.new_zeros(()) + clipped)
        corrections = fed(self._count_update, self._gradient.device)
        descent(settings.optimizer, self._gradient, self._each_moment, corrections, out=self._descent)
        if self.updates % 100 == 0 and self._moments.is_cpu:
            # A dead unit's moments decay into denormal numbers, which a CPU is many times slower to multiply.
            self._moments[self._moments.abs() < 1e-30] = 0
        if learning.weights:
            torch._foreach_sub_(learning.detached, learning.descents, alpha=settings.learning_rate)

    def _count_update(self) -> np.ndarray:
        self.updates += 1
        return np.array(adam_corrections(self.updates))

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters.values()])
        return {name: part.view_as(p) for (name, p), part in zip(self.parameters.items(), parts, strict=True)}

    def state(self) -> Tree:
        self.check()
        return {
            "weights": weights_of(self.network),
            "moments": host_copy(self._moments),
            "gradient": host_copy(self._gradient),
            "updates": self.updates,
        }

    def load(self, state: Tree) -> None:
        load_weights(self.network, state["weights"])
        self._moments.copy_(torch.from_numpy(state["moments"]))
        self._gradient.copy_(torch.from_numpy(state["gradient"]))
        self.updates = state["updates"]


def _require_finite(number: float, cause: str) -> float:
    if not math.isfinite(number):
        raise RlvizError(cause.format(number))
    return number


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: host_copy(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
