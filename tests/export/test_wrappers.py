"""What an export takes over from the env's wrappers, and what it leaves to its caller."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_pg_extras import TRPO, load
from tests.envs import Probe
from tests.export.support import BOX, PLANT, assert_acts_as, on_arrays, trained
from tests.support import small, update, vec


class Unknown(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class OwnFormula(VecNormalize):
    def _normalize_obs(self, obs, obs_rms):
        return obs - obs_rms.mean


@pytest.mark.parametrize("kind", ["squashed", "dict", "cnn"])
def test_a_model_loaded_with_no_env_takes_raw_observations(model_of, kind, tmp_path):
    model_of(kind).save(tmp_path / "model")
    assert_acts_as(model_of(kind), on_arrays(load(tmp_path / "model").as_module()))


def test_the_warning_that_predict_needs_normalised_observations_is_not_used_up(model_of, tmp_path):
    model_of("squashed").save(tmp_path / "model")
    model = load(tmp_path / "model")
    model.export(tmp_path / "policy.npz")
    with pytest.warns(UserWarning, match="trained under VecNormalize"):
        model.predict(np.zeros(2))


def test_the_statistics_are_the_models_own_after_another_was_loaded_onto_its_env(model_of, tmp_path):
    model, observations = update(trained(PLANT, BOX, normalize={})), th.tensor([[95, 0.2]])
    before = model.as_module()(observations)
    model_of("squashed").save(tmp_path / "other")
    load(tmp_path / "other", model.env)
    assert th.equal(model.as_module()(observations), before)


def test_images_stay_channels_first_if_the_env_gives_them_so():
    model = trained(spaces.Box(0, 255, (1, 6, 5), np.uint8), BOX)
    assert_acts_as(model, on_arrays(model.as_module()))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: VecCheckNan(VecNormalize(VecFrameStack(env, 2))),
        lambda env: VecFrameStack(VecNormalize(env, norm_obs=False), 2),
    ],
)
def test_the_caller_stacks_raw_frames(wrap):
    model = update(small(TRPO, wrap(vec(Probe(PLANT, BOX)))))
    raw = VecFrameStack(vec(Probe(PLANT, BOX)), 2)
    raw.seed(1)
    stack = raw.reset()
    expected = model.predict(model.get_vec_normalize_env().normalize_obs(stack), deterministic=True)[0]
    assert stack[0, 0] == 0 and (expected != [0, 5]).all()
    np.testing.assert_allclose(model.as_module()(th.tensor(stack)), expected, atol=1e-6)


def test_wrappers_that_an_export_cannot_hold_are_refused(tmp_path):
    def under(wrap):
        return small(TRPO, wrap(vec(Probe(PLANT, BOX))))

    stacked = under(lambda env: VecFrameStack(VecNormalize(env), 2))
    stacked.save(tmp_path / "stacked")
    for model, words in [
        (stacked, "Stacking is left to the caller"),
        (load(tmp_path / "stacked"), "Stacking is left to the caller"),
        (under(lambda env: Unknown(VecNormalize(env))), "Unknown lies between VecNormalize and the policy"),
        (under(OwnFormula), "OwnFormula normalises observations in its own way"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.as_module()
