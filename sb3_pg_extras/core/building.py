"""From a model's arguments to its sizes, its policy and its buffer."""

import copy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_pg_extras.actors import prefers_cpu
from sb3_pg_extras.actors.controller import require_derivatives
from sb3_pg_extras.collection.vec_normalize import normalized_members
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.policies import ControllerPolicy
from sb3_pg_extras.policies.building import build_policy, normalize_critic, normalize_observations, scale_actions
from sb3_pg_extras.policies.tuning import Tuning


def choose_sizes(model: Method) -> None:
    """Give each size that was left at None its default for the model's envs."""
    model.chosen_sizes = {name: size for name, size in model.default_sizes().items() if getattr(model, name) is None}
    vars(model).update(model.chosen_sizes)


def add_policy(model: Method) -> None:
    """Build the policy and move it to its device. It settles ``normalize_observations="auto"`` and that device."""
    kwargs = model.policy_kwargs
    policy = build_policy(model.policy_class, model.observation_space, model.action_space, model.use_sde, kwargs)
    model.policy = policy
    scale_actions(policy, model.action_center, model.action_scale, "log_std_init" in kwargs, model._noise_share())
    if model.critic_layer_norm and "activation_fn" not in kwargs:
        normalize_critic(policy)
    if policy.tuning is not None:
        _prepare_tuning(model, policy.tuning)
    # A trained model's statistics come with its weights, whatever the env that it is loaded onto.
    done_elsewhere = [] if model.training_state.n_rollouts else normalized_members(model.env)
    normalize_observations(policy, model.normalize_observations, done_elsewhere, model.first_layer_size)
    model.normalize_observations = policy.normalizer is not None
    if model._live.chooses_device and prefers_cpu(policy):
        model.device = th.device("cpu")
    policy.to(model.device)


def _prepare_tuning(model: Method, tuning: Tuning) -> None:
    tuning.refuse_out_of_bounds()
    tuning.learns_std = model._learns_std()
    # The user may go on to change the module or the arrays, and a saved model is rebuilt from these.
    model.policy_kwargs = copy.deepcopy(model.policy_kwargs)
    # Only a critic has any use for normalised observations here.
    model.normalize_observations = (model.bootstraps or model.has_critic) and model.normalize_observations
    if model.needs_scores and isinstance(model.policy, ControllerPolicy):
        require_derivatives(model.policy, type(model).__name__)


def add_buffer(model: Method) -> None:
    """Build the buffer as SB3 does. Each rollout gives it the size that it then needs."""
    if model.rollout_buffer_class is None:
        is_dict = isinstance(model.observation_space, spaces.Dict)
        model.rollout_buffer_class = DictRolloutBuffer if is_dict else RolloutBuffer
    shared: Any = {name: getattr(model, name) for name in ("gamma", "gae_lambda", "n_envs", "device")}
    model.rollout_buffer = model.rollout_buffer_class(
        model.n_steps, model.observation_space, model.action_space, **shared, **model.rollout_buffer_kwargs
    )
