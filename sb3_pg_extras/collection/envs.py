"""Asking a ``VecEnv`` for what it may not have. A hand-written one often has only stubs for the optional methods."""

import contextlib
import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecTransposeImage

from sb3_pg_extras.collection.vector_envs import adapter_in


class RemoteEnvs(VecEnv):
    """A ``VecEnv`` whose envs can each follow a plan where they live, with no round trip for each step."""

    @abstractmethod
    def call_each(self, function: Callable[..., Any], shared: Any, own: Sequence[Any]) -> list[Any]:
        """For each env i, ``function(a DummyVecEnv of that env alone, shared, own[i])``, run where the env is.

        An env that has lost its episode along with its process says so in ``needs_reset``.
        """


class GuardedResets(gym.Wrapper):
    """For an env in another process, which a collector cannot reach when the ``VecEnv`` resets it.

    It keeps the final observation safe from the reset, and takes a seed for the resets to come.
    """

    next_seed: int | None = None

    def seed_next_resets(self, seed: int | None) -> None:
        """Use this seed for each reset that is given none."""
        self.next_seed = seed

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=self.next_seed if seed is None else seed, options=options)


def is_wrapped(env: VecEnv, wrapper_class: type[gym.Wrapper]) -> bool:
    """Whether the envs inside are known to have this wrapper."""
    with contextlib.suppress(Exception):
        return env.env_is_wrapped(wrapper_class)[0] is True
    return False


def needs_lockstep(env: VecEnv) -> bool:
    """Whether a wrapper may keep state from step to step, as ``VecNormalize`` does, and so must see every env's."""
    while type(env) is VecTransposeImage:
        env = env.venv
    return isinstance(env, VecEnvWrapper)


def registered_id(env: VecEnv, if_unknown: str | None) -> str | None:
    """The Gymnasium id of the envs inside, or None if they were not made from one."""
    # Asking a worker process for a spec that it cannot pickle would kill it.
    inner = env.unwrapped
    if (adapter := adapter_in(env)) is not None:
        return getattr(getattr(adapter.env, "spec", None), "id", None)
    return getattr(inner.envs[0].unwrapped.spec, "id", None) if isinstance(inner, DummyVecEnv) else if_unknown


def try_to_seed(env: VecEnv, seed: int) -> None:
    """Seed the next reset, if the env can. SB3 calls ``seed`` only for a user who gave one, so some envs lack it."""
    with contextlib.suppress(NotImplementedError):
        env.seed(seed)


def mask_reader(env: VecEnv) -> Callable[[], Any] | None:
    """The function that gives every env's action masks now, or None if there are no masks.

    The outermost ``action_masks`` counts, since a wrapper may change what the actions mean.
    """
    if isinstance(env.action_space, gym.spaces.Box):
        return None
    layer: Any = env
    while layer is not None:
        if inspect.getattr_static(layer, "action_masks", None) is not None:
            return lambda: _call_if_method(layer.action_masks)
        layer = vars(layer).get("venv")
    if (adapter := adapter_in(env)) is not None:
        return adapter.mask_reader()
    if isinstance(env.unwrapped, SubprocVecEnv | RemoteEnvs):
        # Asking for the method itself would pickle the whole env, which can kill its process.
        return (lambda: env.env_method("action_masks")) if env.has_attr("action_masks") else None
    try:
        first = env.get_attr("action_masks")[0]
    except Exception:
        return None
    if callable(first):
        return lambda: env.env_method("action_masks")
    # A stub for ``get_attr`` may answer anything, so only real envs are believed to hold masks in an attribute.
    return (
        (lambda: env.get_attr("action_masks")) if isinstance(env.unwrapped, DummyVecEnv) and first is not None else None
    )


def _call_if_method(masks: Any) -> Any:
    return masks() if callable(masks) else masks
