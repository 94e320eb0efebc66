"""What can be known of a policy's insides: which parts are stock, and which the user wrote."""

import functools
import itertools
import math
from typing import Any

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pg_extras.policies import POLICIES
from sb3_pg_extras.policies.base import Policy, checksum
from sb3_pg_extras.policies.spaces import Observations, example_observations, has_images, map_leaves

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_STOCK_CLASSES = {base for policy in POLICIES.values() for base in policy.__mro__}
# The methods through which a subclass can say what its outputs mean.
_HEAD_METHODS = {"forward", "get_distribution", "evaluate_actions", "_predict", "_get_action_dist_from_latent"}
# The methods that take an observation and no state.
_STATELESS_METHODS = {
    "forward",
    "get_distribution",
    "evaluate_actions",
    "_predict",
    "predict_values",
    "extract_features",
}


def user_methods(policy: Policy) -> set[str]:
    """The methods that the user's subclass defines."""
    own = [vars(base) for base in type(policy).__mro__ if base not in _STOCK_CLASSES]
    # ``extended`` adds the last one.
    return {name for members in own for name, member in members.items() if callable(member)} - {"__reduce__"}


def runs_user_code(policy: Policy) -> bool:
    """Whether a subclass or a features extractor of the user's reads the observations."""
    extractors = {type(policy.pi_features_extractor), type(policy.vf_features_extractor)}
    return bool(user_methods(policy) or extractors - {FlattenExtractor, CombinedExtractor, NatureCNN})


@th.no_grad()
def can_read(policy: Policy, observations: Observations) -> bool:
    """Whether a user's own features extractor makes finite features of observations that are not finite."""
    extractors = {policy.pi_features_extractor, policy.vf_features_extractor}
    prepared = policy.prepare(obs_as_tensor(observations, policy.device))
    return runs_user_code(policy) and all(extractor(prepared).isfinite().all() for extractor in extractors)


def has_stock_head(policy: Policy) -> bool:
    """Whether a new policy's output layer is as it was built, and goes into SB3's distribution with no detour."""
    return policy.built_head == checksum(policy.action_net) and not user_methods(policy) & _HEAD_METHODS


def output_layer(policy: Policy) -> nn.Linear | None:
    """The affine layer whose output is the value, if there is one."""
    layer = policy.value_net
    plain = type(policy).predict_values is ActorCriticPolicy.predict_values and type(layer) is nn.Linear
    return layer if plain and layer.bias is not None and layer.weight.requires_grad else None


def has_flat_features(policy: Policy) -> bool:
    """Whether the features are just what the policy's ``encoder`` gives."""
    extractors = policy.pi_features_extractor, policy.vf_features_extractor
    return all(map(_only_flattens, extractors)) and not has_images(policy.observation_space)


def _only_flattens(extractor: nn.Module) -> bool:
    if type(extractor) is CombinedExtractor:
        return all(type(member) is nn.Flatten for member in extractor.extractors.values())
    return type(extractor) is FlattenExtractor


def batch_tensors(policy: Policy, observations: Observations) -> Observations:
    """A batch on the policy's device. Stock convolutions are a quarter quicker with each pixel's channels together."""
    tensors = obs_as_tensor(observations, policy.device)
    # Code of the user's may call ``view``, which needs the usual layout.
    homes = ("torch.", "stable_baselines3.", "sb3_pg_extras.")
    if not is_stock(policy) or not all(type(module).__module__.startswith(homes) for module in policy.modules()):
        return tensors
    return map_leaves(lambda part: part.contiguous(memory_format=th.channels_last) if part.ndim == 4 else part, tensors)


def has_usable_noise(policy: Policy) -> bool:
    """False once a Gaussian's noise is lost in the rounding of its mean, which leaves the scores meaningless."""
    log_std = getattr(policy, "log_std", None)
    if log_std is None or policy.use_sde:
        return True
    if policy.scaler is not None:
        log_std = log_std - policy.scaler.scale.abs().log()
    elif policy.tuning is not None:
        log_std = log_std - th.tensor(policy.tuning.action_scale).to(log_std).log()
    return bool(log_std.min() > math.log(8 * th.finfo(next(policy.parameters()).dtype).eps))


def uncompiled(policy: Any) -> Any:
    """``torch.compile`` wraps a policy to speed up its ``forward``, which these algorithms never call."""
    return getattr(policy, "_orig_mod", policy)


def count_weights(policy: Policy) -> int:
    """The actor's and the critic's together."""
    return sum(parameter.numel() for parameter in policy.parameters())


def is_stock(policy: Policy) -> bool:
    """Whether the policy is exactly one of this package's classes, with no hook and no method replaced."""
    return (
        type(policy) in POLICIES.values()
        and not any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)
        and not any(_is_altered(module) for module in policy.modules())
    )


class Wiring:
    """All of a policy but the values of its weights, in a form that takes microseconds to compare with it later."""

    def __init__(self, policy: Policy) -> None:
        modules = list(policy.modules())
        self._tensors = [*policy.parameters(), *policy.buffers()]
        statistics = [buffer for buffer in policy.buffers() if buffer.is_cpu and buffer.dtype == th.float64]
        self._statistics: list[Any] = [buffer.numpy() for buffer in statistics]
        self._members = [vars(module)[kind] for module in modules for kind in ("_modules", "_parameters", "_buffers")]
        self._members = [members for members in self._members if members]
        # A new attribute may be a method that is replaced.
        self._counted = [vars(module) for module in modules]
        self._counted += [vars(module)[kind] for module in modules for kind in _HOOKS[:2]]
        self._counted += [getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS[:2]]
        self._policy = policy
        self._was = self._read()

    def _read(self) -> tuple:
        return (
            list(map(th.Tensor.data_ptr, self._tensors)),
            b"".join(self._statistics),
            list(map(id, itertools.chain.from_iterable(map(dict.values, self._members)))),
            sum(map(len, self._counted)),
            id(self._policy.action_dist),
        )

    def is_unchanged(self) -> bool:
        """False once a module, a hook or a tensor has been added or replaced, or the statistics have moved."""
        return self._read() == self._was


def _is_altered(module: nn.Module) -> bool:
    kind_of: type = type(module)
    return any(getattr(module, kind) for kind in _HOOKS) or not _methods(kind_of).isdisjoint(vars(module))


@functools.cache
def _methods(module_class: type) -> frozenset[str]:
    return frozenset(name for name in dir(module_class) if callable(getattr(module_class, name)))


@th.no_grad()
def refuse_inconsistent(policy: Policy) -> None:
    """Raise if a subclass acts in ``forward`` by another distribution than ``get_distribution``, which is trained."""
    if policy.state_size and (unused := user_methods(policy) & _STATELESS_METHODS):
        raise ValueError(
            f"{type(policy).__name__}.{min(unused)} would never be called, since the policy has memory: put that code "
            "into a features extractor, or into _get_action_dist_from_latent"
        )
    if policy.state_size or type(policy).forward is Policy.forward:
        return
    probe = obs_as_tensor(example_observations(policy.observation_space, 4), policy.device)
    actions, _, log_probs = policy(probe, deterministic=True)
    distribution = policy.get_distribution(probe)
    if not th.allclose(log_probs, distribution.log_prob(actions.reshape(distribution.mode().shape)), atol=1e-6):
        raise ValueError(
            f"{type(policy).__name__}.forward and its get_distribution disagree, and these algorithms act and learn "
            "through get_distribution: override that too"
        )
