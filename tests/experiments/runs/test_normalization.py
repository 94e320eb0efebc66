"""Under ``normalize``, our policies carry the observation statistics and ``VecNormalize`` scales only rewards."""

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pg_extras import load
from sb3_pg_extras.experiments import TrainOptions, evaluation_seed, train
from tests.experiments.runs.test_episodes import small


@pytest.mark.parametrize("n_frames", [1, 2])
def test_a_saved_model_earns_its_runs_score_on_raw_observations(n_frames):
    config = small("trpo", "Pendulum-v1", normalize=True, frame_stack=n_frames if n_frames > 1 else None)
    run = train(config, options=TrainOptions(eval_episodes=1))
    wrapper = run.model.get_vec_normalize_env()
    assert (wrapper.norm_obs, wrapper.norm_reward) == (False, True)
    raw = VecFrameStack(make_vec_env("Pendulum-v1", seed=evaluation_seed(config)), n_frames)
    assert evaluate_policy(load(run.folder.final_model), raw, 1)[0] == pytest.approx(run.evaluation.mean_return)
