"""Write the run folders and the odd models of a format: ``python -m tests.saved_models.make_runs FOLDER``.

Run it with the release that the format belongs to. Pendulum's actions lie in ±2, so scaling them would show.
"""

import json
import sys
from pathlib import Path

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_pg_extras import ENAC, GPOMDP, PGPE, TRPO
from sb3_pg_extras.experiments import TrainOptions, evaluate, resolve_config, train
from tests.support import Subclassed, small, update

# The last one lies far outside what the models have seen, so clipping it would show.
OBSERVATIONS = np.array([[1, 0, 0.5], [-0.6, 0.8, -3], [40, -30, 900]], np.float32)
TINY = {"n_steps": 64, "n_critic_updates": 1, "policy_kwargs": {"net_arch": [4]}}
RUNS = {
    "plain": TINY,
    "normalized": TINY | {"normalize": True},
    "stacked": TINY | {"normalize": True, "frame_stack": 2},
}


def models():
    yield "subclass", small(GPOMDP, "Pendulum-v1", Subclassed, n_episodes=2)
    yield "gsde", small(TRPO, "Pendulum-v1", use_sde=True)
    yield "linear", small(TRPO, "Pendulum-v1", "LinearPolicy")
    yield "numpy_settings", small(TRPO, VecNormalize(make_vec_env("Pendulum-v1"), clip_obs=np.array([1.0, 1, 5])))
    yield "lstm", small(TRPO, "Pendulum-v1", "MlpLstmPolicy", policy_kwargs={"net_arch": [4], "lstm_hidden_size": 3})
    yield "gain", small(PGPE, "Pendulum-v1", "LinearPolicy", policy_kwargs={"gain": [0, -1, -0.1], "net_arch": []})
    controller = {"controller": nn.Linear(3, 1), "bounds": {"bias": (-1, 1)}, "net_arch": []}
    yield "controller", small(ENAC, "Pendulum-v1", "ControllerPolicy", n_episodes=2, policy_kwargs=controller)


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    for name, model in models():
        update(model, 2).save(folder / name)
        expected[name] = model.predict(OBSERVATIONS, deterministic=True)[0].ravel().tolist()
    for name, hyperparams in RUNS.items():
        config = resolve_config("trpo", "Pendulum-v1", seed=0, n_timesteps=192, hyperparams=hyperparams)
        run = train(config, folder / name, TrainOptions(eval_freq=100, eval_episodes=1))
        expected[name] = evaluate(run.folder.path, n_episodes=1)["mean_reward"]
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
