"""Writes a Stable-Baselines3 model's deterministic policy as ONNX, with the same inputs as our own agents' files.

It has to happen in the user's process, since the saved model is a pickle, which rlviz never loads.
"""

import inspect
from copy import deepcopy
from typing import Any
from unittest import mock

import gymnasium as gym
import onnx_ir
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlviz.api.export.inputs import example_inputs
from rlviz.api.export.policy import TRACED_BATCH, labelled, traced
from rlviz.core.errors import RlvizError
from rlviz.envs import Spaces


class OnnxPolicy:
    """A model's policy as an ONNX graph. Tracing is slow, so it is done once, and later weights are swapped in."""

    def __init__(self, model: Any, spaces: Spaces) -> None:
        with _CopyingResults():  # A copy, since tracing leaves fake tensors in a policy's action distribution.
            policy = deepcopy(model.policy).cpu()
        self._spaces, self._actor = spaces, _Actor(policy, model.get_vec_normalize_env(), spaces).eval()
        own = {}
        if "action_masks" in inspect.signature(model.predict).parameters:
            own["mask"] = torch.ones(TRACED_BATCH, spaces.actions, dtype=torch.bool)
        if lstm := getattr(policy, "lstm_actor", None):
            own["state"] = torch.zeros(TRACED_BATCH, 2 * lstm.num_layers * lstm.hidden_size)
        # A distribution's check of its arguments depends on their values, which a trace cannot follow.
        with mock.patch.object(torch.distributions.Distribution, "_validate_args", new=False):
            self._graph = traced(self._actor, example_inputs(spaces, TRACED_BATCH), own)

    def content(self, model: Any, step: int) -> bytes:
        """The file for the model's present weights and VecNormalize statistics."""
        self._actor.take(model)
        weights = self._actor.state_dict()
        for name, value in self._graph.graph.initializers.items():
            if name in weights:
                value.const_value = onnx_ir.tensor(weights[name].numpy(), name=name)
        return labelled(self._graph, self._spaces, step).SerializeToString()


class _CopyingResults(TorchFunctionMode):
    """Lets `deepcopy` take a tensor that has a gradient's history, as a policy keeps from its last update."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.__deepcopy__:
            return arguments[0].detach().cpu().clone()
        return function(*arguments, **keywords or {})


class _Scaler(nn.Module):
    """`VecNormalize.normalize_obs` for one array."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.clip = clip
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return ((x.double() - self.mean) / self.deviation).float().clamp(-self.clip, self.clip)


class _Actor(nn.Module):
    """VecNormalize, and then `predict(deterministic=True)`, on tensors."""

    def __init__(self, policy: Any, normalizer: Any, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.dtype = policy, getattr(torch, spaces.action_space.dtype)
        self.keys = [str(field.path[0]) if field.path else None for field in spaces.fields]
        statistics = _statistics(normalizer)
        self.scalers = nn.ModuleList(nn.Identity() for _ in self.keys)
        for index, (key, field) in enumerate(zip(self.keys, spaces.fields, strict=True)):
            if key in statistics and statistics[key].mean.shape != tuple(field.shape):
                raise RlvizError("A wrapper outside VecNormalize changes the observation's shape.")
            if key in statistics:
                self.scalers[index] = _Scaler(tuple(field.shape), normalizer.clip_obs)

    def take(self, model: Any) -> None:
        self.policy.load_state_dict(model.policy.state_dict())
        statistics = _statistics(normalizer := model.get_vec_normalize_env())
        for key, scaler in zip(self.keys, self.scalers, strict=True):
            if isinstance(scaler, _Scaler):
                scaler.mean = torch.tensor(statistics[key].mean)
                scaler.deviation = torch.tensor(statistics[key].var + normalizer.epsilon).sqrt()

    def forward(self, inputs: list[Tensor], mask: Tensor | None = None, state: Tensor | None = None) -> list[Tensor]:
        space, parts = self.policy.observation_space, {}
        for key, scaler, x in zip(self.keys, self.scalers, inputs, strict=True):
            shape = (space if key is None else space[key]).shape
            is_transposed = len(shape) == 3 and x.shape[1:] != shape  # As VecTransposeImage does in training.
            parts[key] = (scaler(x).movedim(-1, 1) if is_transposed else scaler(x)).reshape(-1, *shape)
        observations = parts.get(None, parts)
        if state is not None:
            actions, next_state = self._recurrent(observations, state)
            return [self._decoded(actions), next_state]
        masks = {} if mask is None else {"action_masks": mask}
        return [self._decoded(self.policy._predict(observations, deterministic=True, **masks))]

    def _recurrent(self, observations: Any, state: Tensor) -> tuple[Tensor, Tensor]:
        """RecurrentPPO's step. Its own branches on whether an episode starts; here that is a state of zeros."""
        policy, lstm = self.policy, self.policy.lstm_actor
        features = policy.extract_features(observations)
        x, parts, after = features[0] if isinstance(features, tuple) else features, state.split(lstm.hidden_size, 1), []
        for layer, weights in enumerate(lstm.all_weights):
            x, cell = torch.lstm_cell(x, parts[2 * layer : 2 * layer + 2], *weights)
            after += [x, cell]
        return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(x)).mode(), torch.cat(after, 1)

    def _decoded(self, actions: Tensor) -> Tensor:
        space = self.policy.action_space
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, gym.spaces.Box):
            low, high = torch.tensor(space.low), torch.tensor(space.high)
            actions = low + 0.5 * (actions + 1) * (high - low) if self.policy.squash_output else actions
            actions = actions.maximum(low).minimum(high)
        return actions.to(self.dtype)


def _statistics(normalizer: Any) -> dict[str | None, Any]:
    """VecNormalize's running statistics by the observation's key, which is None unless that is a Dict."""
    if not normalizer or not normalizer.norm_obs:
        return {}
    return normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
