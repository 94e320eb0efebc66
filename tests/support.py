"""What the tests of every algorithm share."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pg_extras import ENAC, FDPG, GPOMDP, NAC, NPG, PGPE, REINFORCE, TRPO, TDActorCritic

EPISODIC = [REINFORCE, GPOMDP, ENAC]
WITH_CRITIC = [TDActorCritic, NPG, TRPO]
FIXED_LENGTH = [*WITH_CRITIC, NAC]
PERTURBED = [FDPG, PGPE]
ALL = EPISODIC + FIXED_LENGTH + PERTURBED
KL_SCALED = [ENAC, NPG, NAC, TRPO]


def each(classes):
    return pytest.mark.parametrize("cls", classes, ids=lambda cls: cls.__name__)


class Subclassed(ActorCriticPolicy):
    """Computes what MlpPolicy does, but must take the autograd path."""


def vec(env, n_envs=1, **kwargs):
    """A VecEnv of copies of one env."""
    return make_vec_env(lambda: copy.deepcopy(env), n_envs, **kwargs)


def small(cls, env, policy="MlpPolicy", **kwargs):
    """A quick model, whose batch on one env is 8 episodes or 64 steps."""
    sizes = {"n_episodes": 8} if cls in EPISODIC else {"n_delta": 4} if cls in PERTURBED else {"n_steps": 64}
    sizes |= {"n_critic_updates": 2} if cls in WITH_CRITIC else {}
    sizes |= {"delta_std": 0.5} if cls in PERTURBED else {}
    return cls(policy, env, **{"seed": 0, "policy_kwargs": {"net_arch": [8]}, **sizes, **kwargs})


def update(model, n_updates=1, **kwargs):
    """Make exactly this many more updates."""
    for _ in range(n_updates):
        model.learn(1, reset_num_timesteps=False, **kwargs)
    return model


def state(model):
    """Every number in the policy and its optimiser."""
    tensors = list(model.policy.state_dict().values())
    for parameter in model.policy.parameters():
        tensors += model.policy.optimizer.state.get(parameter, {}).values()
    return np.concatenate([tensor.detach().cpu().numpy().ravel() for tensor in tensors])


def actor_weights(model):
    return flat({name: p.detach().cpu().numpy() for name, p in model.policy.named_parameters() if "value" not in name})


def flat(named):
    return np.concatenate([np.ravel(part) for part in named.values()])


def assign(parameter, values):
    with th.no_grad():
        parameter.copy_(th.as_tensor(np.asarray(values)).reshape(parameter.shape))


def logged(model, key):
    return model.logger.name_to_value.get(key)


class Hook(BaseCallback):
    """A callback made of functions, each of which gets the callback. ``step`` stops training by returning False."""

    def __init__(self, start=None, step=None, end=None):
        super().__init__()
        self.start, self.step, self.end = (function or (lambda _: None) for function in (start, step, end))

    def _on_rollout_start(self):
        self.start(self)

    def _on_step(self):
        return self.step(self) is not False

    def _on_rollout_end(self):
        self.end(self)


def assert_same_run(cls, odd, tidy, **kwargs):
    assert np.array_equal(*(state(update(small(cls, env, **kwargs), 2)) for env in (odd, tidy)))


def distribution(policy, observations):
    with th.no_grad():
        return copy.copy(policy.get_distribution(policy.obs_to_tensor(observations)[0]))


def outputs(policy, observations):
    with th.no_grad():
        values = policy.predict_values(policy.obs_to_tensor(observations)[0])
    return th.cat([distribution(policy, observations).mode(), values], dim=1).cpu()


def assert_same_weights(one, other):
    assert np.array_equal(state(one), state(other))


def last_batch(model, n_updates=1):
    """Make more updates, and return the batch that the last of them gave to ``estimate``."""
    with mock.patch.object(type(model), "estimate", autospec=True, side_effect=type(model).estimate) as estimate:
        update(model, n_updates)
    return estimate.call_args.args[1]
