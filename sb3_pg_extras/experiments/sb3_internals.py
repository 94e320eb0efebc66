"""All that ``experiments`` needs of SB3's private parts. ``test_sb3_internals.py`` fails when they change."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.async_vector_env import AsyncState
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_pg_extras.collection.vector_envs import adapter_in


def close_env(env: VecEnv) -> None:
    """Close an env, even one whose worker processes were interrupted in the middle of an env step."""
    base = env.unwrapped
    if isinstance(base, SubprocVecEnv) and base.waiting:
        # close() waits for an answer from every worker, and would hang on those whose answers were already read.
        for process in base.processes:
            process.terminate()
    inner = getattr(adapter_in(env), "env", None)
    if isinstance(inner, gym.vector.AsyncVectorEnv) and inner._state != AsyncState.DEFAULT:
        # Gymnasium's close() would wait for those answers too.
        inner._state = AsyncState.DEFAULT
        inner.close(terminate=True)
    with suppress(EOFError, ConnectionError):
        env.close()


def update_count(model: BaseAlgorithm) -> int:
    """Return a number that rises with each update of a model."""
    return model._n_updates


def resize_episode_window(model: BaseAlgorithm, size: int) -> None:
    """Give a loaded model another ``stats_window_size``, which SB3 takes only in the constructor."""
    model._stats_window_size = size
    model.ep_info_buffer = deque(model.ep_info_buffer or (), size)
    model.ep_success_buffer = deque(model.ep_success_buffer or (), size)


def saved_budget(header: dict[str, Any]) -> int | None:
    """Return the env step at which a saved model's last ``learn`` was to end."""
    return header.get("_total_timesteps")


def ran_under_vec_normalize(header: dict[str, Any]) -> bool:
    """Return whether one of SB3's on-policy algorithms was saved under ``VecNormalize``, which alone sets this key."""
    return "gae_lambda" in header and header.get("_last_original_obs") is not None


def normalizers(env: VecEnv | None) -> list[VecNormalize]:
    """Return every ``VecNormalize`` around an env, the outermost first. A config may name one as a wrapper too."""
    outermost = None if env is None else unwrap_vec_normalize(env)
    return [] if outermost is None else [outermost, *normalizers(outermost.venv)]


class RewardsWithoutResets(VecNormalize):
    """For a vector env with reset steps. They pay 0, and are left out of the statistics that scale the rewards."""

    def step_async(self, actions: np.ndarray) -> None:
        self._is_step = ~self.unwrapped.is_resetting  # type: ignore[attr-defined]
        super().step_async(actions)

    def _update_reward(self, reward: np.ndarray) -> None:
        self.returns = self.returns * self.gamma + reward
        if self._is_step.any():
            self.ret_rms.update(self.returns[self._is_step])


def own_monitor(env: gym.Env) -> Monitor:
    """Return the innermost ``Monitor``, whose rewards no wrapper has changed."""
    monitors = []
    while isinstance(env, gym.Wrapper):
        monitors += [env] if isinstance(env, Monitor) else []
        env = env.env
    if not monitors:
        raise ValueError("the env has no Monitor; build it with make_env(config, training=False)")
    return monitors[-1]


def redirect_records(env: gym.Env, take: Callable[[dict[str, Any]], None]) -> None:
    """Make an env's ``Monitor`` hand the record of each episode to a function, in place of writing it to a file."""
    own_monitor(env).results_writer = SimpleNamespace(write_row=take, close=lambda: None)  # type: ignore[assignment]


def episode_rewards(monitor: Monitor) -> list[float]:
    """Return the list to which a ``Monitor`` adds the rewards of this episode. It starts a new list at each reset."""
    return monitor.rewards


def abandon_game(env: gym.Env) -> None:
    """Make the next reset start a new game. Under Atari's ``EpisodicLifeEnv`` it would go on with the present one."""
    if env.has_wrapper_attr("was_real_done"):
        env.set_wrapper_attr("was_real_done", True)


class LogEpisodeEnds(gym.Wrapper):
    """Log an episode that a wrapper ended, which the ``Monitor`` misses because it lies below the wrappers.

    A wrapper may also report a lost life as an ending, and only the next reset shows whether the game goes on. So the
    record is put into the last step's info during that reset, which a ``VecEnv`` makes before it hands the info over.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._monitor = own_monitor(env)
        self._last_info: dict[str, Any] | None = None

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._last_info = None
        if (terminated or truncated) and not self._monitor.needs_reset:
            # The record is added to this info later, and the env may reuse its dictionary, so take a copy.
            self._last_info = info = dict(info)
            if truncated:
                abandon_game(self.env)
        return observation, reward, terminated, truncated, info

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        monitor, info, self._last_info = self._monitor, self._last_info, None
        if info is None:
            return self.env.reset(**kwargs)
        rewards, n_logged = monitor.rewards, len(monitor.episode_returns)
        allowed, monitor.allow_early_resets = monitor.allow_early_resets, True
        try:
            start = self.env.reset(**kwargs)
        finally:
            monitor.allow_early_resets = allowed
        # A new list of rewards shows that the reset reached the Monitor, so the game is really over.
        if monitor.rewards is not rewards:
            total, seconds = sum(rewards), time.time() - monitor.t_start
            info["episode"] = {"r": round(total, 6), "l": len(rewards), "t": round(seconds, 6)}
            info["episode"] |= {key: info.get(key) for key in monitor.info_keywords}
            # A game that ended in the step which follows a lost life has been logged already.
            if len(monitor.episode_returns) == n_logged:
                monitor.episode_returns.append(total)
                monitor.episode_lengths.append(len(rewards))
                monitor.episode_times.append(seconds)
                if monitor.results_writer:
                    monitor.results_writer.write_row(info["episode"])
        return start
