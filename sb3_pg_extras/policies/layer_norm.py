"""Layer norm in the critic. Its units cannot saturate as the values grow, so it keeps up with an improving policy."""

import re
from collections.abc import Mapping
from typing import Any

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

#: A state dict has this entry if its critic has layer norm.
_MARK = "mlp_extractor.value_net.1.epsilon"
# The norm takes one degree of freedom from a layer, which a narrow one cannot spare.
_FEWEST_UNITS = 16


class NormedReLU(nn.Module):
    """ReLU after layer norm in its root-mean-square form (Zhang and Sennrich, 2019), with no weights of its own."""

    epsilon: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("epsilon", th.tensor(1e-5))

    def forward(self, values: th.Tensor) -> th.Tensor:
        return th.relu(values * th.rsqrt(values.square().mean(dim=-1, keepdim=True) + self.epsilon))


def add_layer_norm(policy: ActorCriticPolicy) -> None:
    """Make :class:`NormedReLU` the activation of a new stock policy's critic, if its layers are wide enough."""
    layers = [layer for layer in policy.mlp_extractor.value_net if isinstance(layer, nn.Linear)]
    if all(layer.out_features >= _FEWEST_UNITS for layer in layers):
        _set_activation(policy, NormedReLU)


def match_layer_norm(policy: ActorCriticPolicy, state_dict: Mapping[str, Any]) -> None:
    """Give the critic layer norm or take it away, so that these weights mean what they did when they were saved."""
    if type(policy.mlp_extractor) is MlpExtractor and (_MARK in state_dict) != (_MARK in policy.state_dict()):
        _set_activation(policy, NormedReLU if _MARK in state_dict else policy.activation_fn)


def is_layer_norm_entry(key: str) -> bool:
    """Whether a state dict has this entry only because its critic has layer norm."""
    return re.fullmatch(r"mlp_extractor\.value_net\.\d+\.epsilon", key) is not None


def _set_activation(policy: ActorCriticPolicy, activation: type[nn.Module]) -> None:
    body = policy.mlp_extractor.value_net
    for index in range(1, len(body), 2):
        body[index] = activation().to(next(policy.parameters())).train(policy.training)
