"""The statistics of a ``VecNormalize`` travel in the zip."""

import warnings

import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_pg_extras import NPG, TRPO, load, load_vec_normalize
from tests.envs import Drift
from tests.persistence.support import OBSERVATIONS, actions, entries
from tests.support import ALL, Hook, assert_same_weights, each, small, state, update, vec


@each(ALL)
@pytest.mark.filterwarnings("ignore:This model was trained under VecNormalize")
def test_each_zip_holds_the_vec_normalize_statistics_of_its_moment(cls, path):
    env, means = VecNormalize(vec(Drift()), clip_obs=3), []

    def save_once(callback):
        if callback.n_calls == 70:
            callback.model.save(path)
            means.append(env.obs_rms.mean.copy())

    model = small(cls, env).learn(200, callback=Hook(step=save_once))
    assert model.policy.normalizer is None and not np.array_equal(env.obs_rms.mean, means[0])
    load(path).save(path)
    late = load(path)
    late.set_env(Drift())
    frozen = load_vec_normalize(path, vec(Drift()))
    assert not frozen.training and not frozen.norm_reward
    for restored in (load(path, Drift()).env, load(path, VecNormalize(vec(Drift()))).env, late.env, frozen):
        assert np.array_equal(restored.obs_rms.mean, means[0]) and restored.clip_obs == 3
        assert not isinstance(restored.venv, VecNormalize)
    model.save(path)
    assert np.array_equal(actions(load(path, Drift())), actions(model))


@pytest.mark.parametrize(
    "settings", [{"clip_obs": np.int64(5), "gamma": np.float32(0.5)}, {"clip_obs": np.array([1, 2])}]
)
@each(ALL)
def test_vec_normalize_settings_of_numpys_types_are_saved(cls, settings, path):
    update(small(cls, env := VecNormalize(vec(Drift()), **settings))).save(path)
    for loaded in (load(path, Drift()).env, load_vec_normalize(path, vec(Drift())), NPG.warm_start(path, Drift()).env):
        assert np.array_equal(loaded.normalize_obs(100 * OBSERVATIONS), env.normalize_obs(100 * OBSERVATIONS))


def test_predict_warns_once_unless_the_model_was_handed_a_vec_normalize(path):
    update(small(TRPO, VecNormalize(vec(Drift())))).save(path)
    unaware, late = [load(path), load(path, Drift()), NPG.warm_start(path, Drift())], load(path)
    late.set_env(VecNormalize(vec(Drift())))
    for model in unaware:
        with pytest.warns(UserWarning, match="load_vec_normalize"):
            model.predict(OBSERVATIONS)
    aware = load(path, load_vec_normalize(path, vec(Drift())))
    update(small(TRPO, VecNormalize(vec(Drift()), norm_obs=False))).save(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for model in (*unaware, late, aware, load(path)):
            model.predict(OBSERVATIONS)


def test_vec_normalize_under_another_wrapper_is_put_in_its_place(path):
    model = update(small(TRPO, VecFrameStack(VecNormalize(vec(Drift())), 2)))
    model.save(path)
    with pytest.raises(ValueError, match="load_vec_normalize"):
        load(path, VecFrameStack(vec(Drift()), 2))
    resumed = load(path, VecFrameStack(load_vec_normalize(path, vec(Drift()), training=True), 2))
    assert_same_weights(update(resumed), update(model))


def test_loading_onto_a_training_env_leaves_the_first_model_its_statistics(tmp_path):
    def trained(interruption):
        env = VecNormalize(vec(Drift()))
        model = update(small(TRPO, env))
        model.save(tmp_path / "early")
        update(model, 2)
        interruption(env)
        model.save(tmp_path / "late")
        return entries(tmp_path / "late.zip")["vec_normalize"], state(update(model)).tolist(), env.obs_rms.count

    def load_the_early_one(env):
        load(tmp_path / "early", env)
        assert env.obs_rms.count == entries(tmp_path / "early.zip")["vec_normalize"]["moments"]["observations"]["count"]

    assert trained(load_the_early_one) == trained(lambda env: None)
