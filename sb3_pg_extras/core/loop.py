"""The one step loop: every method, the warm-up and ``estimate_gradient`` collect through it."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, unwrap_vec_normalize

from sb3_pg_extras.core.model import Model
from sb3_pg_extras.core.rollout import Rollout, Segment, Wave, pack
from sb3_pg_extras.core.step_locals import StepLocals
from sb3_pg_extras.core.vec_normalize import frozen_statistics
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import masked_distribution
from sb3_pg_extras.policies.spaces import Observations, batch_size, env_action_map, map_leaves, mask_offsets, take


class StepLoop:
    """Steps a model's env, keeping the model's counters and current observation as SB3's own loop does.

    :param callback: told of every step, whether or not it is kept
    :param report: whether the kept episodes enter the model's episode statistics
    """

    def __init__(self, model: Model, env: VecEnv, callback: BaseCallback | None, report: bool) -> None:
        self.model, self.env, self.callback, self.report = model, env, callback, report
        self.masked = not isinstance(env.action_space, spaces.Box) and _has_masks(env)
        self.to_env = env_action_map(env.action_space, model.policy.squash_output)
        self.is_finite = _finite_test(env.observation_space, env.num_envs)
        self.listening = callback is not None and not getattr(callback, "is_empty", False)
        self.n_steps = 0
        self.latest: tuple = ()
        self.shared = getattr(callback, "locals", None)
        if isinstance(self.shared, StepLocals):
            self.shared.forget()
            self.shared.compute = self._on_demand

    def run(self, wave: Wave) -> Rollout | None:
        """Collect a wave; None if the callback stops training."""
        model, env, n_envs = self.model, self.env, self.env.num_envs
        mid_episode = wave.quota is not None and not np.all(model._last_episode_starts)
        if model._last_obs is None or wave.seed is not None or mid_episode:
            restart(model, wave.seed)
        assert model._last_episode_starts is not None
        copy = np.ndarray.copy if isinstance(model._last_obs, np.ndarray) else lambda obs: map_leaves(np.array, obs)
        obs, ongoing = copy(model._last_obs), np.zeros(n_envs, dtype=bool)
        self._check(obs, np.zeros(n_envs))
        episodes = _Episodes(wave, np.where(model._last_episode_starts, 0, model._episode_ages))
        sample, to_env, is_finite, proceed = wave.sample, self.to_env, self.is_finite, True
        steps: list[tuple] = []

        while proceed and len(steps) < episodes.limit:
            offsets = mask_offsets(env.env_method("action_masks"), env.action_space, n_envs) if self.masked else None
            actions = sample(obs, offsets)
            clipped_actions = to_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            model.num_timesteps += n_envs
            ended = True in dones.tolist()
            if ended or not is_finite(new_obs, rewards):
                self._check(new_obs, rewards, infos)
            self.n_steps += 1
            if self.listening:
                self.latest = obs, actions, offsets
                proceed = self._tell(actions, clipped_actions, new_obs, rewards, dones, infos)
            steps.append((obs, actions, rewards.copy(), offsets))
            model._last_obs = obs = copy(new_obs)
            model._last_episode_starts = dones.copy() if ended else ongoing
            if ended:
                kept = episodes.end(len(steps), dones, infos, obs)
                if self.report and proceed:
                    model._update_info_buffer([infos[index] for index in kept], dones[kept])

        model._episode_ages = len(steps) - episodes.began
        return pack(steps, episodes.close(len(steps), obs)) if proceed else None

    def announce_end(self, last_values: Array, dones: Array) -> None:
        """Leave in the locals what SB3's loop does at the end: the arguments of the buffer's advantage computation."""
        assert self.callback is not None
        if isinstance(self.shared, StepLocals):
            self.shared.forget()
        values = th.tensor(last_values[:, None], device=self.model.device)
        self.callback.update_locals({"values": values, "dones": dones, "n_steps": self.n_steps})

    def _tell(self, actions: Array, clipped: Array, new_obs: Any, rewards: Array, dones: Array, infos: Any) -> bool:
        assert self.callback is not None
        step = {
            "actions": actions,
            "clipped_actions": clipped,
            "new_obs": new_obs,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
            "n_steps": self.n_steps - 1,
        }
        if not isinstance(self.shared, StepLocals):
            step.update(self._on_demand())
        elif self.shared.filled:
            self.shared.forget()
        self.callback.update_locals(step)
        return self.callback.on_step()

    @th.no_grad()
    def _on_demand(self) -> dict[str, Any]:
        if not self.latest:
            return {}
        (obs, actions, offsets), policy = self.latest, self.model.policy
        obs_tensor = obs_as_tensor(obs, policy.device)
        values = policy.predict_values(obs_tensor)
        shape = (-1,) if isinstance(policy.action_space, spaces.Discrete) else (len(actions), -1)
        taken = th.as_tensor(actions).to(values).reshape(shape)
        log_probs = masked_distribution(policy, obs_tensor, offsets).log_prob(taken)
        return {"obs_tensor": obs_tensor, "values": values, "log_probs": log_probs}

    def _check(self, obs: Observations, rewards: Array, infos: Any = ()) -> None:
        """Name the first non-finite value, if there is one."""
        finals = {
            index: map_leaves(np.asarray, info["terminal_observation"])
            for index, info in enumerate(infos)
            if "terminal_observation" in info
        }
        if self.is_finite(obs, rewards) and all(self.is_finite(final, rewards) for final in finals.values()):
            return
        # VecNormalize spreads one env's NaN over all of them, so look at what it was given first.
        wrapper = unwrap_vec_normalize(self.env)
        raw = [] if wrapper is None else [("observation", wrapper.old_obs), ("reward", wrapper.old_reward)]
        for kind, values in [*raw, ("observation", obs), ("reward", rewards)]:
            for index in range(self.env.num_envs if batch_size(values) else 0):
                self._refuse_non_finite(kind, index, take(values, index))
        for index, final in finals.items():
            self._refuse_non_finite("final observation", index, final)

    def _refuse_non_finite(self, kind: str, index: int, values: Observations) -> None:
        for part in values.values() if isinstance(values, dict) else [values]:
            if not np.isfinite(part).all():
                raise ValueError(
                    f"A non-finite {kind} ({np.ravel(part)[~np.isfinite(part).ravel()][0]}) came from env {index} at "
                    f"step {self.model.num_timesteps}: fix the env. The model still holds its last complete update"
                )


def _has_masks(env: VecEnv) -> bool:
    if isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv):
        return env.has_attr("action_masks")
    # A hand-written VecEnv often has only a stub for get_attr, which makes has_attr raise or always say yes.
    try:
        return callable(env.get_attr("action_masks")[0])
    except (AttributeError, NotImplementedError, TypeError, IndexError):
        return False


def _finite_test(space: spaces.Space, n_envs: int) -> Callable[[Observations, Array], bool]:
    """A quick test that passes only finite values. It may also fail huge ones, which a closer look then clears."""
    if isinstance(space, spaces.Dict):
        tests = {key: _finite_test(member, n_envs) for key, member in space.spaces.items()}
        return lambda obs, rewards: all(test(obs[key], rewards) for key, test in tests.items())
    if not np.issubdtype(space.dtype, np.floating):
        return lambda obs, rewards: math.isfinite(sum(rewards.tolist()))
    if n_envs * spaces.flatdim(space) <= 32:  # Python adds this few numbers sooner than NumPy starts.
        return lambda obs, rewards: math.isfinite(sum(obs.ravel().tolist() + rewards.tolist()))
    return lambda obs, rewards: math.isfinite(sum(rewards.tolist(), float(np.vdot(obs, obs))))


class _Episodes:
    """Cuts a wave into segments, and says how long it must go on."""

    def __init__(self, wave: Wave, ages: Array) -> None:
        self.wave, self.began = wave, -ages
        self.wanted = np.full(len(ages), np.inf) if wave.quota is None else wave.quota.copy()
        self.limit = wave.n_steps
        self.segments: list[Segment] = []

    def _cut(self, env: int, step: int, terminated: bool, truncated: bool, final: Observations) -> None:
        began = int(self.began[env])
        self.segments.append(Segment(env, max(began, 0), step, max(-began, 0), terminated, truncated, final))

    def end(self, step: int, dones: Array, infos: Any, obs: Observations) -> list[int]:
        """Note the episodes that ended with this step, and return the envs of those that are kept."""
        kept = []
        for env in dones.nonzero()[0].tolist():
            if self.wanted[env] > 0:
                final = infos[env].get("terminal_observation")
                # As in SB3, an episode with no final observation to bootstrap from counts as terminated.
                truncated = final is not None and bool(infos[env].get("TimeLimit.truncated"))
                self._cut(
                    env, step, not truncated, truncated, map_leaves(np.array, final if truncated else take(obs, env))
                )
                self.wanted[env] -= 1
                kept.append(env)
            self.began[env] = step
        if self.wave.quota is not None:
            running = self.began[self.wanted > 0]
            self.limit = int(running.min()) + self.wave.n_steps if len(running) else 0
        return kept

    def close(self, step: int, obs: Observations) -> list[Segment]:
        """All the segments, with those that the end of the wave cuts short."""
        if self.wave.quota is not None and self.wanted.any():
            raise ValueError(
                f"An episode has not ended after {self.wave.n_steps:,} steps, and this method learns from whole "
                "episodes: give the env a TimeLimit (max_episode_steps, in gymnasium.make or --env-kwargs), or raise "
                "max_episode_length"
            )
        for env in np.flatnonzero((self.wanted > 0) & (self.began < step)).tolist():
            self._cut(env, step, False, False, take(obs, env))
        return self.segments


def restart(model: Model, seed: int | None = None) -> None:
    """Start a new episode in every env. The statistics skip it, so that a resumed run matches an unbroken one."""
    env = model.env
    assert env is not None
    if seed is not None:
        env.seed(seed)
    with frozen_statistics(env):
        model._last_obs = cast(Observations, env.reset())
    model._last_episode_starts = np.ones(env.num_envs, dtype=bool)


def drop_unread_replies(env: VecEnv) -> None:
    """An interrupted step leaves replies in the pipes. Ask a question whose answer is a bool, and read up to it."""
    if isinstance(workers := env.unwrapped, SubprocVecEnv):
        if not all(process.is_alive() for process in workers.processes):
            raise ValueError(
                "The SubprocVecEnv's processes have ended, as Ctrl-C makes them: call set_env with a new one"
            )
        for remote in workers.remotes:
            remote.send(("has_attr", "reset"))
            while remote.recv() is not True:
                pass
        workers.waiting = False
