"""``DummyVecEnv`` deep-copies its observations and infos at every step, which takes longer than a light env's step.

``copy.deepcopy`` lets a container copy itself, so these two give the same result without its general machinery.
"""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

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


@contextlib.contextmanager
def quick_copies(env: VecEnv) -> Iterator[None]:
    """Lend the quick containers to the ``DummyVecEnv`` inside ``env``, if there is one."""
    inner = env.unwrapped
    if type(inner) is not DummyVecEnv:
        yield
        return
    inner.buf_obs, inner.buf_infos = _Observations(inner.buf_obs), _Infos(inner.buf_infos)
    try:
        yield
    finally:
        inner.buf_obs, inner.buf_infos = OrderedDict(inner.buf_obs), list(inner.buf_infos)
