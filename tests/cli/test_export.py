"""``sb3-pg export``."""

from pathlib import Path

import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from sb3_pg_extras import load, load_vec_normalize
from sb3_pg_extras.export.numpy_actor import act
from tests.experiments.conftest import PPO, TRPO

RUN = "logs/pg_trpo/Pendulum-v1_1"
RAW = np.float32([[1, 0, 0.5], [0, -1, -3]])
NORMALIZE = "stable_baselines3.common.vec_env.VecNormalize"


def test_the_chosen_model_is_exported_and_its_stacked_input_is_shown(sb3_pg):
    sb3_pg(f"train {TRPO} normalize:true frame_stack:2 --env Pendulum-v1 -n 48 --save-freq 16 --eval-freq -1 --seed 0")
    assert "observation: float32 (batch, 6)" in sb3_pg(f"export {RUN} out/policy.npz --load-checkpoint 16").out
    stacks = np.hstack([RAW, RAW])
    early, final = (
        load(f"{RUN}/{name}").predict(stacks, deterministic=True)[0] for name in ("rl_model_16_steps", "Pendulum-v1")
    )
    np.testing.assert_allclose(act(dict(np.load("out/policy.npz")), stacks), early, atol=1e-6)
    assert np.abs(early - final).max() > 1e-3


def test_a_runs_vec_normalize_is_inside(sb3_pg):
    sb3_pg(f"train {TRPO} normalize:false vec_env_wrapper:{NORMALIZE} --env Pendulum-v1 -n 32 --eval-freq -1 --seed 0")
    sb3_pg(f"export {RUN} policy.npz")
    env = load_vec_normalize(f"{RUN}/Pendulum-v1", make_vec_env("Pendulum-v1"))
    expected = load(f"{RUN}/Pendulum-v1", env).predict(env.normalize_obs(RAW), deterministic=True)[0]
    assert np.abs(env.normalize_obs(RAW) - RAW).max() > 1
    np.testing.assert_allclose(act(dict(np.load("policy.npz")), RAW), expected, atol=1e-6)


def test_bad_input_gets_one_line_and_no_file(sb3_pg):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 16 --eval-freq -1")
    for words, remedy in {
        "logs/ppo/Steps-v0_1 policy.npz": "warm_start",
        "logs/ppo/Steps-v0_1 policy": ".onnx, .pt2, .npz",
        "missing policy.npz": "does not exist",
    }.items():
        (line,) = sb3_pg(f"export {words}", code=1).err.splitlines()
        assert remedy in line
    assert not list(Path().glob("policy*"))
