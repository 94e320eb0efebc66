"""Write the fixtures of a new format version: ``python -m tests.saved_models.make``. Older ones are never rewritten."""

import json
from pathlib import Path

import numpy as np
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import FDPG, GPOMDP, NAC, NPG, TRPO
from sb3_pg_extras.persistence.migrations import FORMAT_VERSION
from tests.envs import Drift
from tests.support import ALL, outputs, small, update, vec

OBSERVATIONS = np.array([[1, 3], [0.2, 7], [-0.5, 10]], np.float32)

# Between them, the models use every kind of entry that a zip can hold.
ARGUMENTS = {
    GPOMDP: {"learning_rate": "lin_0.01", "baseline": "value"},
    NAC: {"forgetting": 0.5},
    TRPO: {"target_kl": LinearSchedule(0.02, 0.01, 1.0), "policy_kwargs": {"net_arch": [16]}},
    FDPG: {"policy": "LinearPolicy", "policy_kwargs": {"basis": "polynomial", "net_arch": []}},
}


def summary(model):
    """What a load must reproduce."""
    wrapper = model.get_vec_normalize_env()
    return {
        "actions": model.predict(OBSERVATIONS, deterministic=True)[0].ravel().tolist(),
        "values": outputs(model.policy, OBSERVATIONS)[:, -1].tolist(),
        "returns": model.learning_curve().returns.tolist(),
        "counters": [model.num_timesteps, model._n_updates],
        "vec_normalize": [] if wrapper is None else wrapper.obs_rms.mean.tolist(),
        "perturbation": np.ravel(model.noise_scale()).tolist() if hasattr(model, "noise_scale") else [],
    }


if __name__ == "__main__":
    folder, expected = Path(__file__).parent / f"format_{FORMAT_VERSION}", {}
    folder.mkdir()
    for cls in ALL:
        env = VecNormalize(vec(Drift())) if cls is NPG else Drift()
        model = update(small(cls, env, **ARGUMENTS.get(cls, {})), 2)
        model.save(folder / cls.__name__)
        expected[cls.__name__] = summary(model)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
