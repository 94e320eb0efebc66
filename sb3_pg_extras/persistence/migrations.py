"""Bringing the ``data`` of a saved model up to the present format.

The policy's ``load_state_dict`` does the same for the weights, since a policy can also be saved alone.
"""

import json
from typing import Any

from stable_baselines3.common.save_util import data_to_json, json_to_data

from sb3_pg_extras.collection.vec_normalize import plain_settings

#: Raise this, with a step in :func:`migrate`, when a release changes what a saved entry means.
FORMAT_VERSION = 2

# Format 1 held the training state in private attributes. These are their names in it now.
_FORMAT_1_STATE = {"_entropy": "root_seed", "_n_rollouts": "n_rollouts", "_n_failures": "n_failures"}
_FORMAT_1_MEMORY = {
    "_target_moments": "critic_target_moments",
    "_system": "lstd_system",
    "_system_steps": "lstd_steps",
    "_log_std_growth": "log_std_growth",
}


def migrate(data: dict[str, Any]) -> dict[str, Any]:
    """The entries of any earlier format as those of the present one."""
    return _from_format_1(data) | {"format_version": FORMAT_VERSION}


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    moved = {*_FORMAT_1_STATE, *_FORMAT_1_MEMORY, "_episode_ages", "vec_normalize"}
    old = json_to_data(json.dumps({name: entry for name, entry in data.items() if name in moved}))
    state = {new: old[name] for name, new in _FORMAT_1_STATE.items()}
    state["memory"] = {new: old[name] for name, new in _FORMAT_1_MEMORY.items() if name in old}
    # A setting of one of NumPy's types made SB3 pickle the whole of this entry.
    if (statistics := old.get("vec_normalize")) is not None:
        statistics["settings"] = plain_settings(statistics["settings"])
    rewritten = {"training_state": state, "episode_ages": old.get("_episode_ages", 0), "vec_normalize": statistics}

    data = {name: entry for name, entry in data.items() if name not in {*moved, "_fresh_weights"}}
    if data["algorithm"] == "GPOMDP" and data.get("baseline") == "optimal":
        data["baseline"] = "auto"  # Off the fast path, "optimal" meant the mean baseline.
    if data["algorithm"] in ("NPG", "TRPO"):
        data |= {"std_step_scale": 1.0, "barrier_coef": 0.0}
    return data | json.loads(data_to_json(rewritten))
