"""A vector env's infos, which are one dict of arrays, as SB3's list of dicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, map_leaves, take

# Gymnasium's name for the final observations in the same-step mode, and the older one that ManiSkill uses.
_FINAL_KEYS = ("final_obs", "final_observation")


class VectorInfos(Sequence[dict[str, Any]]):
    """Makes an env's dict when it is first asked for. Making all of them costs more than a native env's step does."""

    def __init__(self, infos: dict[str, Any], dones: Array, truncated: Array) -> None:
        self._infos, self._dones, self._truncated = infos, dones, truncated
        self._made: dict[int, dict[str, Any]] = {}

    def add_ends(self, finals: Observations, records: list[dict[str, Any]] | None) -> None:
        """Add the final observations of the episodes that have just ended, and their ``Monitor`` records."""
        self._finals, self._records, self._rows = finals, records, self._dones.cumsum() - 1

    def __len__(self) -> int:
        return len(self._dones)

    def __getitem__(self, env: Any) -> Any:
        if isinstance(env, slice):
            return [self[index] for index in range(len(self))[env]]
        env = range(len(self))[env]
        if env not in self._made:
            self._made[env] = self._make(env)
        return self._made[env]

    def __setitem__(self, env: int, info: dict[str, Any]) -> None:
        self._made[range(len(self))[env]] = info

    def _make(self, env: int) -> dict[str, Any]:
        info = _entries_of(self._infos, env, len(self))
        if self._dones[env]:
            row = self._rows[env]
            # In the same-step mode the infos are the new episode's, and those of the last step are inside them.
            info |= info.pop("final_info", None) or {}
            info["terminal_observation"] = take(self._finals, row)
            if self._records is not None:
                # Gymnasium's own record wins, since it may have been taken inside a wrapper that changes the rewards.
                info["episode"] = self._records[row] | info.get("episode", {})
        else:
            info.pop("episode", None)
        info["TimeLimit.truncated"] = bool(self._truncated[env])
        return info


def _entries_of(infos: dict[str, Any], env: int, n_envs: int) -> dict[str, Any]:
    """One env's part of a dict of arrays. Beside each key, ``_key`` may say which envs have it."""
    entries: dict[str, Any] = {}
    for key, values in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or key in _FINAL_KEYS or (f"_{key}" in infos and not infos[f"_{key}"][env]):
            continue
        if isinstance(values, dict):
            entries[key] = _entries_of(values, env, n_envs)
        elif getattr(values, "shape", ())[:1] == (n_envs,):
            entries[key] = to_numpy(values[env])[()] if isinstance(values, th.Tensor) else values[env]
        else:
            entries[key] = values
    return entries


def final_observations(infos: dict[str, Any], ended: Array) -> Observations | None:
    """The final observations that a same-step env gave for the envs that have ended, or None if it gave none."""
    given = next((infos[key] for key in _FINAL_KEYS if key in infos), None)
    if given is None:
        return None
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        return map_leaves(lambda *rows: np.array([to_numpy(row) for row in rows]), *(given[env] for env in ended))
    return map_leaves(lambda values: to_numpy(values)[ended], given)


def to_numpy(values: Any) -> Array:
    """An array, from a torch tensor on any device or from whatever NumPy can read."""
    return values.numpy(force=True) if isinstance(values, th.Tensor) else np.asarray(values)
