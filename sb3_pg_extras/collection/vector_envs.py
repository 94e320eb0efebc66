"""Gymnasium's ``VectorEnv`` as SB3's ``VecEnv``, in each of its three autoreset modes."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.vector import VectorEnv, VectorWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_pg_extras.collection.vector_infos import VectorInfos, final_observations, to_numpy
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, leaf, leaves, map_leaves, take


class VectorEnvAdapter(VecEnv):
    """Every algorithm puts this around a ``gymnasium.vector.VectorEnv``. Use it yourself to add SB3's wrappers.

    It records each episode, as ``Monitor`` would, and takes torch tensors from a simulator. In the ``NEXT_STEP`` mode,
    an env spends the step after its episode's end on its reset. That step pays 0, and until it is over the env's row
    of the observations is only a placeholder.
    """

    def __init__(self, env: VectorEnv) -> None:
        if getattr(env, "batch_size", env.num_envs) != env.num_envs:
            raise ValueError("This vector env returns only some of its envs at each step: leave out its batch_size")
        self.env, self.mode = env, _autoreset_mode(env)
        if any(isinstance(layer, gym.wrappers.vector.DictInfoToList) for layer in self._layers()):
            raise ValueError("Leave out DictInfoToList: callbacks get a dict for each env without it")
        #: True for each env whose next step will be its reset.
        self.is_resetting = np.zeros(env.num_envs, dtype=bool)
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, dtype=int)
        self._tensor_device: th.device | None = None
        self._start_time = time.time()
        self._observations: Observations = None
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        # A ``Monitor`` inside the envs knows better: under Atari's wrapper, a lost life ends no game.
        self._records_episodes = not self.has_attr("get_episode_rewards")

    @property
    def was_reset(self) -> bool:
        """Whether this adapter has reset its env. Until then it cannot know where the episodes stand."""
        return self._observations is not None

    def reset(self) -> Observations:
        if any(options != self._options[0] for options in self._options[1:] if options is not self._options[0]):
            raise ValueError("A vector env takes the same reset options for all its envs: give set_options one dict")
        given: dict[str, Any] = {"seed": self._seeds[0], "options": self._options[0] or None}
        observations, _ = self.env.reset(**{name: value for name, value in given.items() if value is not None})
        self._reset_seeds()
        self._reset_options()
        first = leaf(observations, next(iter(leaves(self.observation_space))))
        self._tensor_device = first.device if isinstance(first, th.Tensor) else None
        self.is_resetting[:], self._returns[:], self._lengths[:] = False, 0, 0
        self._observations = self._as_arrays(observations)
        return map_leaves(np.copy, self._observations)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Observations, Array, Array, Any]:
        observations, *results, infos = self.env.step(self._as_env_takes(self._actions))
        rewards, terminated, truncated = (to_numpy(result).reshape(self.num_envs) for result in results)
        before, observations = self._observations, self._as_arrays(observations)
        is_step = ~self.is_resetting
        rewards, dones = np.where(is_step, rewards, 0), np.logical_or(terminated, truncated) & is_step
        self._returns += rewards
        self._lengths += is_step
        step_infos = VectorInfos(infos, dones, dones & np.logical_not(terminated))
        if len(ended := dones.nonzero()[0]):
            finals, observations = self._end_episodes(ended, before, observations, infos)
            seconds = time.time() - self._start_time
            totals = zip(self._returns[ended].tolist(), self._lengths[ended].tolist(), strict=True)
            records = [{"r": total, "l": length, "t": seconds} for total, length in totals]
            step_infos.add_ends(finals, records if self._records_episodes else None)
            self._returns[ended], self._lengths[ended] = 0, 0
        self._observations, self.is_resetting = observations, dones & (self.mode == "NextStep")
        return map_leaves(np.copy, observations), rewards.astype(np.float32), dones, step_infos

    def _end_episodes(
        self, ended: Array, before: Observations, observations: Observations, infos: dict[str, Any]
    ) -> tuple[Observations, Observations]:
        """The final observations of the envs that have ended, and what all envs observe next."""
        if self.mode == "SameStep":
            given = final_observations(infos, ended)
            # Some GPU simulators give none. The observation before it is then the best that there is.
            return take(before, ended) if given is None else self._as_arrays(given), observations
        finals = take(observations, ended)
        if self.mode == "Disabled":
            mask = np.isin(np.arange(self.num_envs), ended)
            following = self._as_arrays(self.env.reset(options={"reset_mask": self._as_env_takes(mask)})[0])
        else:
            following = before  # A final observation need not be finite, so it is no placeholder.
        map_leaves(lambda into, rows: into.__setitem__(ended, rows[ended]), observations, following)
        return finals, observations

    def _as_arrays(self, observations: Observations) -> Observations:
        """A copy in the space's own types, since the env may write its next step into the same memory."""
        members = leaves(self.observation_space).items()
        arrays = {key: np.array(to_numpy(leaf(observations, key)), space.dtype, order="C") for key, space in members}
        return arrays.get(None, arrays)

    def _as_env_takes(self, values: Array) -> Any:
        return values if self._tensor_device is None else th.as_tensor(values, device=self._tensor_device)

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[Any]:
        return list(self.env.render() or ())

    def _layers(self) -> Iterator[Any]:
        layer = self.env
        while isinstance(layer, VectorWrapper):
            yield layer
            layer = layer.env
        yield layer

    def _owner(self, name: str) -> Any:
        """The outermost layer that has an attribute, or None if each of the separate envs inside has it."""
        inner = self.env.unwrapped
        # Asking an env in another process for what it lacks would end that process.
        if isinstance(inner, _OF_SEPARATE_ENVS) and all(inner.call("has_wrapper_attr", name)):
            return next((layer for layer in self._layers() if layer is not inner and name in _own_names(layer)), None)
        for layer in self._layers():
            if hasattr(layer, name):
                return layer
        raise AttributeError(f"The vector env has no attribute {name!r}")

    def has_attr(self, attr_name: str) -> bool:
        try:
            self._owner(attr_name)
        except AttributeError:
            return False
        return True

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        owner, inner = self._owner(attr_name), self._separate_envs
        values = (
            inner.call("get_wrapper_attr", attr_name) if owner is None else [getattr(owner, attr_name)] * self.num_envs
        )
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._refuse_subset(indices)
        owner = self._owner(attr_name) if self.has_attr(attr_name) else self.env.unwrapped
        if owner is None or isinstance(owner, _OF_SEPARATE_ENVS):
            self._separate_envs.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(owner, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._refuse_subset(indices)
        if method_name == "action_masks" and (read_masks := self.mask_reader()) is not None:
            return list(read_masks())
        if (owner := self._owner(method_name)) is None:
            return list(self._separate_envs.call(method_name, *args, **kwargs))
        return [getattr(owner, method_name)(*args, **kwargs)] * self.num_envs

    @property
    def _separate_envs(self) -> Any:
        return self.env.unwrapped

    def _refuse_subset(self, indices: VecEnvIndices) -> None:
        if sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError("A vector env is changed as a whole: leave out indices")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """True for ``Monitor`` alone, so that SB3's evaluation takes each episode's record from the infos."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def mask_reader(self) -> Any:
        """The function that gives every env's action masks now, or None if there is no ``action_masks``."""
        if not self.has_attr("action_masks"):
            return None
        owner = self._owner("action_masks")

        def read() -> Array:
            masks = self._separate_envs.call("action_masks") if owner is None else owner.action_masks
            allowed = to_numpy(masks() if callable(masks) else masks).reshape(self.num_envs, -1).astype(bool)
            # An episode may end in a state with no legal action, and the action of the reset step is ignored.
            return allowed | self.is_resetting[:, None]

        return read


_OF_SEPARATE_ENVS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


def _own_names(wrapper: VectorWrapper) -> set[str]:
    """What a wrapper adds to those that every vector wrapper has."""
    return set(dir(wrapper)) - set(dir(VectorWrapper))


def _autoreset_mode(env: VectorEnv) -> str:
    """``"NextStep"``, ``"SameStep"`` or ``"Disabled"``.

    Gymnasium's and ale-py's classes write their mode into a ``metadata`` dict that all their instances share, so the
    env's own attribute is believed first.
    """
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if isinstance(env, VectorWrapper) and env.metadata is not env.unwrapped.metadata:
        mode = env.metadata.get("autoreset_mode", mode)
    if mode is None:
        # Gymnasium 1.0 has only the first mode. Simulators from before then reset at once, and return tensors.
        return "SameStep" if hasattr(env.unwrapped, "device") else "NextStep"
    name = getattr(mode, "value", mode)
    if name not in ("NextStep", "SameStep", "Disabled"):
        raise ValueError(f"The vector env's autoreset_mode is {mode!r}: use a gymnasium.vector.AutoresetMode")
    return name


def as_vec_env(env: Any) -> Any:
    """A Gymnasium vector env in its adapter, and anything else as it is."""
    return VectorEnvAdapter(env) if isinstance(env, VectorEnv) else env


def adapter_in(env: VecEnv) -> VectorEnvAdapter | None:
    """The adapter under a ``VecEnv``'s wrappers, if there is one."""
    return inner if isinstance(inner := env.unwrapped, VectorEnvAdapter) else None
