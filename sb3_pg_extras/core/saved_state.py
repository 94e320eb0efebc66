"""The zip's entries for what a model has reached in training: writing them, and taking them up after a ``load``."""

from collections import deque
from typing import Any

import numpy as np

from sb3_pg_extras.core.curves import EpisodeLog
from sb3_pg_extras.core.envs import vec_normalize_statistics
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.state import TrainingState


def state_entries(model: Method) -> dict[str, Any]:
    """As plain data. In the middle of a rollout, the counters are those of the last complete update."""
    complete, position = model._restore_point or model, model._live.position
    return {
        "training_state": vars(complete.training_state),
        "num_timesteps": complete.num_timesteps,
        "episode_ages": position.ages.tolist(),
        "episode_states": np.asarray(position.states).tolist(),
        "episode_log": model._live.episodes.rows(complete.num_timesteps),
        "needs_masks": model.policy.needs_masks,
        "vec_normalize": vec_normalize_statistics(model),
        "env_id": model.env_id,
        "env_config": model.env_config,
    }


def take_up_entries(model: Method) -> None:
    """SB3's ``load`` makes each entry an attribute. Put them back where they came from; a new model has none.

    ``needs_masks`` stays until there is a policy to take it.
    """
    entries, live = vars(model), model._live
    if isinstance(entries.get("training_state"), dict):
        model.training_state = TrainingState(**entries["training_state"])
    live.position.ages = np.array(entries.pop("episode_ages", 0))
    live.position.states = entries.pop("episode_states", None)
    live.episodes = EpisodeLog(entries.pop("episode_log", None))
    for name in ("ep_info_buffer", "ep_success_buffer"):
        if entries[name] is not None:
            entries[name] = deque(entries[name], maxlen=model._stats_window_size)
