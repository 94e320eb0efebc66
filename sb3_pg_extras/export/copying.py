"""An export works on copies of the policy, since acting and tracing both leave things behind in it."""

import copy
from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn
from torch.overrides import TorchFunctionMode

from sb3_pg_extras.policies import ControllerPolicy, LinearPolicy, MlpLstmPolicy
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import example_observations
from sb3_pg_extras.policies.structure import user_methods

# The ways in which a tensor's values or its batch size reach Python, where a trace takes them for constants.
_EXITS = {"numpy", "tolist", "item", "__array__", "__bool__", "__int__", "__float__", "__index__", "__len__", "unbind"}


class _DetachCopies(TorchFunctionMode):
    """A policy may hold results of its last forward pass, and torch refuses to copy those that are in a graph."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is th.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


class _StayInTorch(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in _EXITS:
            raise TypeError(f"{func.__name__} leaves torch")
        return func(*args, **kwargs or {})


def frozen_copy(policy: Policy) -> Policy:
    """A copy on the CPU, in evaluation mode and with no optimiser."""
    left_out = (policy.optimizer, getattr(policy.action_dist, "distribution", None))
    try:
        with _DetachCopies():
            twin = copy.deepcopy(policy, {id(part): None for part in left_out})
    except Exception as error:
        raise ValueError(
            f"An export needs a copy of the policy, and copy.deepcopy failed ({error}): "
            "keep such objects out of the policy's attributes"
        ) from error
    twin.set_training_mode(False)
    twin.zero_grad()
    return twin.cpu().requires_grad_(False)


def actor_copy(policy: Policy) -> Policy:
    """A frozen copy that is ready to trace. It has no critic, unless a user's methods might call that."""
    twin = frozen_copy(policy)
    if not user_methods(twin) and type(twin.mlp_extractor) is MlpExtractor:
        # A ControllerPolicy takes its precision from the critic's last layer.
        last = [] if isinstance(twin, ControllerPolicy) else ["value_net"]
        for name in (*last, "mlp_extractor.value_net", "vf_features_extractor"):
            twin.set_submodule(name, nn.Identity())
    if isinstance(twin, MlpLstmPolicy):
        twin.lstm_critic = twin.critic = None
    if isinstance(twin, LinearPolicy):
        _try_basis_on_tensors(twin)
    return twin


def _try_basis_on_tensors(policy: LinearPolicy) -> None:
    """A user's basis that only indexes and multiplies, say, can be traced. Any other stays in NumPy, and refuses."""
    examples = obs_as_tensor(example_observations(policy.observation_space, 3), policy.device)
    policy.basis_takes_tensors = True
    try:
        with _StayInTorch():
            policy.prepare(examples)
    except Exception:
        policy.basis_takes_tensors = False
