"""Episodes that a wrapper ends. The ``Monitor`` misses them, since it lies below the wrappers to see raw rewards."""

import time
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor


def own_monitor(env: gym.Env) -> Monitor:
    """Return the innermost ``Monitor``, whose rewards no wrapper has changed."""
    monitors = []
    while isinstance(env, gym.Wrapper):
        monitors += [env] if isinstance(env, Monitor) else []
        env = env.env
    if not monitors:
        raise ValueError("the env has no Monitor; build it with make_env(config, training=False)")
    return monitors[-1]


def abandon_game(env: gym.Env) -> None:
    """Make the next reset start a new game. Under Atari's ``EpisodicLifeEnv`` it would go on with the present one."""
    if env.has_wrapper_attr("was_real_done"):
        env.set_wrapper_attr("was_real_done", True)


class LogEpisodeEnds(gym.Wrapper):
    """
    Log an episode that a wrapper ended, as the ``Monitor`` logs one that the env ends.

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
            # The env may use its dictionary again.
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
        # The Monitor begins a new list when it is reset.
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
