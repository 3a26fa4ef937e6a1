"""A network together with what it takes to train it: clipping, an optimiser and frozen modules."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.errors import RlvizError, unknown
from rlviz.nn.features import Features
from rlviz.nn.gradients import clip, descent
from rlviz.nn.layers import BatchNorm, Dropout, NoisyLinear, switched_on
from rlviz.nn.meter import Meter
from rlviz.spec.settings import Settings
from rlviz.tree import Tree


class Learner:
    def __init__(self, network: nn.Module, settings: Settings, device: torch.device, meter: Meter) -> None:
        self.network = network.to(device).eval()
        self.meter = meter
        self.parameters = dict(network.named_parameters())
        size = sum(parameter.numel() for parameter in self.parameters.values())
        self._gradient, self._descent = torch.zeros(size, device=device), torch.zeros(size, device=device)
        self._moments = torch.zeros(2, size, device=device)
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
        self._learning = [name for name, parameter in self.parameters.items() if parameter.requires_grad]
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
        value = loss.item()
        if not math.isfinite(value):
            raise RlvizError(f"The loss became {value}. Try a lower learning_rate, or clip the gradients.")
        self.meter.add("loss", value)
        learning = [self.parameters[name] for name in self._learning]
        if not (loss.requires_grad and (learning or others)):  # All that the loss depends on is frozen.
            self._gradient.zero_()
            return ()
        gradients = torch.autograd.grad(loss, [*learning, *others], allow_unused=True)
        with torch.no_grad():
            self._gradient.zero_()
            for name, gradient in zip(self._learning, gradients, strict=False):
                if gradient is not None:
                    self.gradients[name].copy_(gradient)
            self._descend()
        return gradients[len(learning) :]

    def _descend(self) -> None:
        settings = self.settings
        norm = self._gradient.norm().item()
        if not math.isfinite(norm):
            raise RlvizError(f"The gradient of the loss became {norm}. Try a lower learning_rate, or smaller rewards.")
        clipped = clip(self._gradient, list(self.gradients.values()), settings.clip_method, settings.clip_value, norm)
        self.meter.add("grad_norm", norm)
        self.meter.add("clipped_share", clipped)
        self.updates += 1
        descent(settings.optimizer, self._gradient, self._moments, self.updates, out=self._descent)
        if self.updates % 100 == 0:
            # A dead unit's moments decay into denormal numbers, which are many times slower to multiply.
            self._moments[self._moments.abs() < 1e-30] = 0
        for name in self._learning:
            self.parameters[name].sub_(self._descents[name], alpha=settings.learning_rate)

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters.values()])
        return {name: part.view_as(p) for (name, p), part in zip(self.parameters.items(), parts, strict=True)}

    def state(self) -> Tree:
        return {
            "weights": weights_of(self.network),
            "moments": to_numpy(self._moments),
            "gradient": to_numpy(self._gradient),
            "updates": self.updates,
        }

    def load(self, state: Tree) -> None:
        load_weights(self.network, state["weights"])
        self._moments.copy_(torch.from_numpy(state["moments"]))
        self._gradient.copy_(torch.from_numpy(state["gradient"]))
        self.updates = state["updates"]


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A copy on the host, which later updates leave alone."""
    return tensor.detach().to("cpu", copy=True).numpy()


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: to_numpy(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
