"""Models of each kind, and their actions by a way that shares no code with the exports."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import TRPO
from sb3_pg_extras.policies.spaces import leaves, map_leaves
from tests.envs import ACTION_SPACES, IMAGE, MIXED, VECTOR, Masked, Probe
from tests.support import Subclassed, small, update, vec

#: Far from 0 and of unequal scales, so that a lost normalisation shows.
PLANT = spaces.Box(np.float32([90, -0.1]), np.float32([110, 0.3]))
PARTLY_BOUNDED = spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf]))
WHOLE = spaces.Box(3, 40, (2, 2), np.int32)
CHOICES = spaces.MultiDiscrete([2, 3], start=[-1, 4])


def trained(observations, actions, policy=None, masks=False, normalize=None, use_sde=False, **policy_kwargs):
    """A model with statistics, and with an output layer large enough for its actions to vary."""
    env = vec((Masked if masks else Probe)(observations, actions))
    env = env if normalize is None else VecNormalize(env, **normalize)
    policy = policy or ("MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy")
    model = small(TRPO, env, policy, n_steps=16, use_sde=use_sde, policy_kwargs={"net_arch": [8]} | policy_kwargs)
    weight = update(model).policy.action_net.weight
    with th.no_grad():
        weight.copy_(th.randn(weight.shape, generator=th.Generator().manual_seed(1)) * 2 / weight.shape[1] ** 0.5)
    return model


def inputs_for(model, size):
    """Raw observations, some of them beyond the bounds, and masks if the model needs them."""
    env, rng = model.env.unwrapped.envs[0].unwrapped, np.random.default_rng(size)
    observations = {}
    for key, space in leaves(env.observation_space).items():
        space.seed(size)
        values = observations[key] = np.array([space.sample() for _ in range(size)])
        if values.dtype.kind == "f":
            values[3::4] *= 20
    if not isinstance(env, Masked):
        return [observations.get(None, observations)]
    masks = [[np.arange(n) != rng.integers(n + 1) for n in env.sizes()] for _ in range(size)]
    return [observations.get(None, observations), np.array([np.concatenate(mask) for mask in masks])]


def predicted(model, observations, masks=None):
    if (wrapper := model.get_vec_normalize_env()) is not None:
        observations = wrapper.normalize_obs(observations)
    return model.predict(observations, deterministic=True, action_masks=masks)[0]


def tensors(inputs):
    return [map_leaves(th.as_tensor, part) for part in inputs]


def assert_acts_as(model, run, sizes=(1, 3, 64)):
    """``run`` takes what ``inputs_for`` gives."""
    for size in sizes:
        inputs = inputs_for(model, size)
        expected = predicted(model, *inputs)
        np.testing.assert_allclose(np.asarray(run(*inputs)), expected, rtol=1e-5, atol=2e-5, strict=True)
    assert len(np.unique(expected, axis=0)) > 1, "a constant would pass"


def on_arrays(module):
    return lambda *inputs: module(*tensors(inputs)).numpy(force=True)


def linear(observations, actions, basis, **kwargs):
    return trained(observations, actions, "LinearPolicy", basis=basis, **kwargs)


BOX, BITS = ACTION_SPACES["box"], ACTION_SPACES["multi_binary"]
#: Between them, every kind of policy, basis, observation and action.
DENSE_KINDS = {
    "mlp": lambda: trained(PLANT, BOX, activation_fn=th.nn.ReLU),
    "dict": lambda: trained(MIXED, CHOICES, masks=True, normalize={"norm_obs_keys": ["b"], "clip_obs": 1.5}),
    "squashed": lambda: trained(PLANT, BOX, use_sde=True, squash_output=True, normalize={}),
    "identity": lambda: linear(MIXED, spaces.Discrete(4, start=-2), "identity"),
    "polynomial": lambda: linear(PLANT, WHOLE, "polynomial", basis_kwargs={"degree": 3}),
    "radial": lambda: linear(PARTLY_BOUNDED, BITS, "radial", basis_kwargs={"width": [0.2, 0.4]}, masks=True),
    "fourier": lambda: linear(VECTOR, BOX, "fourier", basis_kwargs={"order": 1, "low": -1, "high": 2}, normalize={}),
    "cells": lambda: linear(PARTLY_BOUNDED, BOX, "one_hot"),
    "table": lambda: linear(CHOICES, BOX, "one_hot"),
}
KINDS = DENSE_KINDS | {
    "cnn": lambda: trained(IMAGE, BOX, "CnnPolicy", features_extractor_kwargs={"features_dim": 8}),
    "own": lambda: linear(VECTOR, spaces.Discrete(3), "identity", state_action_basis=lambda s, a: s * a[:, None]),
    "subclass": lambda: trained(VECTOR, spaces.Discrete(3), Subclassed, masks=True, share_features_extractor=False),
}
