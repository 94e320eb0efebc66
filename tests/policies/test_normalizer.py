"""Which observations are normalised, and what the user's own code sees of them."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import ENAC, TRPO, load
from tests.envs import IMAGE, VECTOR, Drift, Probe
from tests.support import (
    ALL,
    Hook,
    Subclassed,
    each,
    logged,
    outputs,
    small,
    update,
    vec,
)


@pytest.mark.parametrize(
    ("cls", "arguments", "size"),
    [(TRPO, {}, 0.25 / np.sqrt(2)), (TRPO, {"normalize_observations": False}, 1), (ENAC, {}, 1)],
)
def test_the_first_layers_start_small_only_in_npg_and_trpo_on_normalised_observations(cls, arguments, size):
    bodies = cls("MlpPolicy", Drift(), policy_kwargs={"net_arch": [2, 2]}, **arguments).policy.mlp_extractor
    for body in (bodies.policy_net, bodies.value_net):
        gains = [th.linalg.matrix_norm(body[index].weight, 2).item() / np.sqrt(2) for index in (0, 2)]
        assert gains == pytest.approx([size, 1], rel=1e-4)


class Recorder(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)

    def forward(self, observations):
        self.latest = observations.clone()
        # In place, as a user might write it.
        return observations.mul_(0.1)


class RecordingPolicy(Subclassed):
    def _build_mlp_extractor(self):
        super()._build_mlp_extractor()
        self.mlp_extractor.policy_net.register_forward_pre_hook(
            lambda _, inputs: setattr(self.features_extractor, "latest", inputs[0])
        )


USER_CODE = [{"policy_kwargs": {"features_extractor_class": Recorder}}, {"policy": RecordingPolicy}]


@pytest.mark.parametrize("arguments", USER_CODE, ids=["extractor", "subclass"])
@each(ALL)
def test_the_users_code_gets_the_envs_own_values_unless_it_asks(cls, arguments):
    def seen_by(model):
        update(model, 2).predict(np.float32([0.5, 9]))
        return model.policy.features_extractor.latest.tolist()[0]

    model = small(cls, Drift(), **arguments)
    assert seen_by(model) == [0.5, 9]
    assert set(model.rollout_buffer.observations[:, 0, 1]) == set(range(3, 11))
    assert seen_by(small(cls, Drift(), normalize_observations=True, **arguments))[1] == pytest.approx(1.09, abs=0.01)


def test_when_the_normaliser_is_on():
    def normalizer(env, **kwargs):
        return small(TRPO, env, **kwargs).policy.normalizer

    assert normalizer(VecNormalize(vec(Drift()), norm_obs=False)) is not None
    assert normalizer(VecNormalize(vec(Drift()))) is None
    assert normalizer(Drift(), normalize_observations=False) is None
    assert normalizer(Probe(IMAGE)) is None and normalizer(Probe(spaces.Discrete(3))) is None


@each(ALL)
def test_what_a_vec_normalize_leaves_out_is_normalised_here_and_nothing_twice(cls, tmp_path):
    def env():
        space = spaces.Dict(theirs=spaces.Box(50, 60, (1,)), ours=spaces.Box(1000, 1001, (1,)))
        return VecNormalize(vec(Probe(space)), norm_obs_keys=["theirs"])

    update(small(cls, env(), "MultiInputPolicy")).save(tmp_path / "model")
    policy = update(load(tmp_path / "model", env())).policy
    prepared = policy.prepare(policy.obs_to_tensor({"theirs": [1.5], "ours": [1000.5]})[0])
    assert prepared["theirs"].item() == 1.5 and abs(prepared["ours"].item()) < 0.5


@each(ALL)
def test_the_batch_holds_what_the_policy_saw_when_integers_are_normalised(cls):
    model, seen = small(cls, VecNormalize(vec(Probe(spaces.Box(0, 200, (3,), np.uint8))))), []
    update(model, callback=Hook(step=lambda callback: seen.append(callback.locals["obs_tensor"].cpu().numpy())))
    np.testing.assert_array_equal(model.rollout_buffer.observations, seen)


@each(ALL)
def test_every_entry_of_the_state_dict_can_be_perturbed(cls):
    model = update(small(cls, Probe(action_space=spaces.Box(0, 400, (2,)))))
    noisy = {name: entry + 0.1 * th.randn_like(entry) for name, entry in model.policy.state_dict().items()}
    model.policy.load_state_dict(noisy)
    assert model.action_space.contains(model.predict(VECTOR.sample())[0])
    assert logged(update(model), "train/skipped_update") == 0


@pytest.mark.parametrize("strict", [True, False])
def test_weights_that_come_without_statistics_see_raw_observations(strict):
    model, raw = update(small(TRPO, Drift(2))), small(TRPO, Drift(2), normalize_observations=False, seed=1)
    model.policy.load_state_dict(raw.policy.state_dict(), strict)
    assert th.equal(outputs(model.policy, np.ones(2)), outputs(raw.policy, np.ones(2)))


def test_images_that_are_already_scaled_are_not_normalised():
    env = Probe(spaces.Box(0, 1, (1, 36, 36), np.float32))
    assert TRPO("CnnPolicy", env, n_steps=8, policy_kwargs={"normalize_images": False}).policy.normalizer is None


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_an_input_that_is_mostly_missing_is_normalised_by_its_readings(missing):
    class Filling(Recorder):
        def forward(self, observations):
            return super().forward(observations).nan_to_num(0, 0, 0)

    # Of the eight times in an episode, only 3, 4 and 5 are read.
    env = gym.wrappers.TransformObservation(Drift(), lambda obs: np.where(obs > 5, missing, obs), None)
    model = small(ENAC, env, normalize_observations=True, policy_kwargs={"features_extractor_class": Filling})
    update(model).predict(np.float32([[1, 3], [1, 5]]))
    low, high = model.policy.features_extractor.latest[:, 1].tolist()
    assert low < high
    if np.isnan(missing):
        # The others count as the median, so the mean is 4 and the variance 2/8.
        assert (low, high) == pytest.approx((-2, 2))
