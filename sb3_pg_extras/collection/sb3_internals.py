"""All that reaches into the private parts of SB3's ``VecEnv`` classes. Its tests fail if SB3 changes those parts."""

import contextlib
import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})


class _Observations(OrderedDict):
    def __deepcopy__(self, memo: dict) -> OrderedDict:
        return OrderedDict([(key, values.copy()) for key, values in self.items()])


class _Infos(list):
    def __deepcopy__(self, memo: dict) -> list[Any]:
        return [
            info.copy()
            if type(info) is dict and _IMMUTABLE.issuperset(map(type, info.values()))
            else copy.deepcopy(info, memo)
            for info in self
        ]


def steps_in_this_process(env: VecEnv) -> bool:
    """Whether the envs inside are stepped by ``DummyVecEnv``'s own code."""
    return getattr(type(env.unwrapped), "step_wait", None) is DummyVecEnv.step_wait


@contextlib.contextmanager
def quick_copies(env: VecEnv) -> Iterator[None]:
    """Speed up the ``DummyVecEnv`` inside ``env``, if there is one.

    It deep-copies its observations and infos at every step, which takes longer than a light env's step. So it is lent
    two containers that copy themselves, with the same result and without the general machinery.
    """
    inner: Any = env.unwrapped
    if not steps_in_this_process(env):
        yield
        return
    inner.buf_obs, inner.buf_infos = _Observations(inner.buf_obs), _Infos(inner.buf_infos)
    try:
        yield
    finally:
        inner.buf_obs, inner.buf_infos = OrderedDict(inner.buf_obs), list(inner.buf_infos)


@contextlib.contextmanager
def guarded_resets(env: VecEnv) -> Iterator[Callable[[int, int], None]]:
    """Step in before the ``DummyVecEnv`` inside ``env`` resets an env whose episode has ended.

    SB3 gives that reset no seed, and copies the final observation only after it, when an env that reuses its array
    has overwritten it. This yields the function that sets the seed of one env's resets.
    """
    inner: Any = env.unwrapped
    seeds: dict[int, int] = {}
    members = [(member, vars(member).get("reset")) for member in inner.envs]
    try:
        for index, member in enumerate(inner.envs):
            member.reset = functools.partial(_reset, member.reset, inner, index, seeds)
        yield seeds.__setitem__
    finally:
        for member, own_reset in members:
            vars(member).pop("reset", None)
            if own_reset is not None:
                member.reset = own_reset


def _reset(reset: Callable[..., Any], inner: DummyVecEnv, index: int, seeds: dict[int, int], **kwargs: Any) -> Any:
    info = inner.buf_infos[index]
    before = {key: copy.deepcopy(value) if key == "terminal_observation" else value for key, value in info.items()}
    start = reset(**({"seed": seeds[index]} if index in seeds else {}) | kwargs)
    # The env may reuse its info too, and a wrapper may add the episode's record to it during the reset.
    inner.buf_infos[index] = {**info, **before}
    return start


def drop_unread_replies(env: VecEnv) -> None:
    """Empty the pipes of a ``SubprocVecEnv``, in which an interrupted step leaves replies.

    It asks each worker a question whose answer is a bool, and reads up to that answer.
    """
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
