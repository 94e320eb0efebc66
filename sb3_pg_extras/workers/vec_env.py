"""The ``VecEnv`` whose envs live in workers."""

import weakref
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_pg_extras.collection.envs import RemoteEnvs
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, map_leaves
from sb3_pg_extras.workers.group import Job
from sb3_pg_extras.workers.pool import Pool


class WorkerVecEnv(RemoteEnvs):
    """A ``VecEnv`` whose workers are sent the weights once and return whole rollouts. It can be a ``vec_env_cls``.

    The result of training does not depend on the number of workers.

    :param env_fns: a function that makes each env. A worker calls it, and another calls it again if that one is lost.
    :param n_workers: None takes one for each core, or each of the scheduler's workers, and at most one for each env
    :param scheduler: the address of a Dask scheduler, or a ``distributed.Client``. None starts local processes.
    :param timeout: the seconds without an env step after which a worker counts as hung. Starting may take ten times
        as long. ``math.inf`` waits for ever.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], gym.Env]],
        n_workers: int | None = None,
        scheduler: Any = None,
        timeout: float = 60.0,
    ) -> None:
        if not env_fns:
            raise ValueError("env_fns is empty: give a function for each env")
        if n_workers is not None and not (isinstance(n_workers, Integral) and n_workers >= 1):
            raise ValueError(f"n_workers must be a whole number of at least 1, or None, not {n_workers!r}")
        if not (isinstance(timeout, Real) and timeout > 0):
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        self.num_envs = len(env_fns)
        self._pool: Pool = Pool(env_fns, n_workers, scheduler, timeout)
        self._close: Callable[[], Any] = weakref.finalize(self, self._pool.close)
        try:
            super().__init__(
                len(env_fns), *(self.get_attr(name, 0)[0] for name in ("observation_space", "action_space"))
            )
        except BaseException:
            self.close()
            raise

    @property
    def n_workers(self) -> int:
        """The number of groups that the envs are in."""
        return len(self._pool.workers)

    def call_each(self, function: Job, shared: Any, own: Sequence[Any]) -> list[Any]:
        return self._pool.run(function, shared, dict(enumerate(own)))

    def _call(self, job: Job, shared: Any, indices: VecEnvIndices, changes: str | None = None) -> list[Any]:
        chosen = [range(self.num_envs)[index] for index in self._get_indices(indices)]
        return self._pool.run(job, shared, dict.fromkeys(chosen), changes)

    def reset(self) -> Observations:
        observations, self.reset_infos[:] = zip(
            *self.call_each(_reset, None, list(zip(self._seeds, self._options, strict=True))), strict=True
        )
        self._reset_seeds()
        self._reset_options()
        return _joined(observations)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Observations, Array, Array, list[dict[str, Any]]]:
        rows = [self._actions[env : env + 1] for env in range(self.num_envs)]
        observations, rewards, dones, infos, self.reset_infos[:] = zip(*self.call_each(_step, None, rows), strict=True)
        return _joined(observations), _joined(rewards), _joined(dones), [info for (info,) in infos]

    def close(self) -> None:
        self._close()

    def get_images(self) -> Sequence[Array | None]:
        return self.env_method("render")

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(_has_attr, attr_name, None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call(_get_attr, attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(_set_attr, (attr_name, value), indices, changes=attr_name)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._call(_env_method, (method_name, args, kwargs), indices, method_name if args or kwargs else None)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._call(_is_wrapped, wrapper_class, indices)


def _joined(rows: Sequence[Observations]) -> Observations:
    return map_leaves(lambda *parts: np.concatenate(parts), *rows)


# The jobs below run in a worker, each on a ``DummyVecEnv`` of one env.


def _reset(env: DummyVecEnv, _: None, start: tuple[int | None, dict[str, Any]]) -> tuple[Observations, dict[str, Any]]:
    seed, options = start
    if seed is not None:
        env.seed(seed)
    env.set_options(options)
    return env.reset(), env.reset_infos[0]


def _step(env: DummyVecEnv, _: None, actions: Array) -> tuple:
    return *env.step(actions), env.reset_infos[0]


def _has_attr(env: DummyVecEnv, name: str, _: None) -> bool:
    return env.has_attr(name)


def _get_attr(env: DummyVecEnv, name: str, _: None) -> Any:
    return env.get_attr(name)[0]


def _set_attr(env: Any, setting: tuple[str, Any], _: None) -> None:
    """As in SB3, it is set on the outermost of the user's wrappers, which lies under two of ours."""
    setattr(env.envs[0].env.env, *setting)


def _env_method(env: DummyVecEnv, call: tuple[str, tuple, dict[str, Any]], _: None) -> Any:
    name, args, kwargs = call
    return env.env_method(name, *args, **kwargs)[0]


def _is_wrapped(env: DummyVecEnv, wrapper_class: type[gym.Wrapper], _: None) -> bool:
    return env.env_is_wrapped(wrapper_class)[0]
