"""Stepping the envs inside a ``DummyVecEnv`` during a rollout."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, leaves

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})


class LocalSteps:
    """Gives what the ``DummyVecEnv``'s own step gives, with these differences.

    - It copies a final observation before the reset, which may write into the same array.
    - It can seed the reset that follows an episode.
    - It can leave envs waiting, once they have played their share of the episodes.
    - It avoids ``deepcopy``, which takes longer than a light env's step.

    :param keeps_infos: whether anybody may keep the info of a step that ends no episode, which must then be copied
    """

    def __init__(self, env: DummyVecEnv, keeps_infos: bool) -> None:
        self.env, self.keeps_infos = env, keeps_infos
        self.seeds: dict[int, int] = {}
        self.playing = list(enumerate(env.envs))
        self.infos: list[dict[str, Any]] = [{} for _ in env.envs]
        self.rewards, self.no_dones = np.zeros(env.num_envs, np.float32), np.zeros(env.num_envs, bool)
        self.members = [(key, env.buf_obs[key]) for key in leaves(env.observation_space)]  # type: ignore[index]

    def play_only(self, is_playing: Array) -> None:
        """From now on, step only these envs. Each of the others keeps its observation and its info, and is paid 0."""
        for index, _ in self.playing:
            if not is_playing[index]:
                self.infos[index] = info_while_waiting(self.infos[index])
        self.playing = [(index, member) for index, member in self.playing if is_playing[index]]

    def step(self, actions: Array) -> tuple[Observations, Array, Array, list[dict[str, Any]]]:
        """One step of the envs that are playing."""
        rewards, dones, infos = self.rewards.copy(), self.no_dones.copy(), self.infos
        for index, member in self.playing:
            observation, rewards[index], terminated, truncated, info = member.step(actions[index])
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                dones[index] = True
                infos[index] = _copy(info) | {"terminal_observation": copy.deepcopy(observation)}
                seed: dict[str, Any] = {"seed": self.seeds[index]} if index in self.seeds else {}
                observation, self.env.reset_infos[index] = member.reset(**seed)
                # A wrapper may add the episode's record to the info during the reset.
                infos[index] = info | infos[index]
            else:
                infos[index] = _copy(info) if self.keeps_infos else info
            for key, values in self.members:
                values[index] = observation if key is None else observation[key]
        key, values = self.members[0]
        observations = values.copy() if key is None else {key: values.copy() for key, values in self.members}
        return observations, rewards, dones, infos.copy()


def info_while_waiting(last_info: dict[str, Any]) -> dict[str, Any]:
    """What a callback sees of an env that is waiting: its last info, without the marks of an episode's end."""
    kept = {key: value for key, value in last_info.items() if key not in ("episode", "terminal_observation")}
    return kept | {"TimeLimit.truncated": False}


def _copy(info: dict[str, Any]) -> dict[str, Any]:
    return dict(info) if _IMMUTABLE.issuperset(map(type, info.values())) else copy.deepcopy(info)
