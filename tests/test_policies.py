"""The observation normaliser, and the linear policy with its bases."""

import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import ENAC, FDPG, PGPE, TRPO, load
from sb3_pg_extras.policies.spaces import example_observations, map_leaves
from sb3_pg_extras.policies.statistics import update_statistics
from tests.envs import ACTION_SPACES, IMAGE, VECTOR, Drift, Probe
from tests.support import ALL, Hook, Subclassed, actor_weights, assign, each, small, update, vec


def outputs(policy, observations):
    tensors = policy.obs_to_tensor(observations)[0]
    with th.no_grad():
        return th.cat([policy.get_distribution(tensors).mode(), policy.predict_values(tensors)], dim=1).cpu()


@pytest.mark.parametrize(
    ("cls", "arguments", "size"),
    [(TRPO, {}, 0.2), (TRPO, {"normalize_observations": False}, 1), (ENAC, {}, 1)],
)
def test_the_first_layers_start_small_only_in_npg_and_trpo_on_normalised_observations(cls, arguments, size):
    bodies = cls("MlpPolicy", Drift(), **arguments).policy.mlp_extractor
    for body in (bodies.policy_net, bodies.value_net):
        gains = [th.linalg.matrix_norm(body[index].weight, 2).item() / np.sqrt(2) for index in (0, 2)]
        assert gains == pytest.approx([size, 1], rel=1e-4)


class SkipConnection(Subclassed):
    def get_distribution(self, obs):
        distribution = super().get_distribution(obs)
        return distribution.proba_distribution(distribution.mode() + self.extract_features(obs)[:, :2], self.log_std)


@pytest.mark.parametrize(
    ("policy", "space", "policy_kwargs", "moves"),
    [
        ("MlpPolicy", VECTOR, {}, True),
        ("MlpPolicy", VECTOR, {"net_arch": []}, True),
        (Subclassed, VECTOR, {"share_features_extractor": False}, True),
        (
            "MultiInputPolicy",
            spaces.Dict(a=spaces.Discrete(3), b=IMAGE, c=VECTOR, d=spaces.Box(5, 6, (2, 2))),
            {},
            True,
        ),
        ("LinearPolicy", VECTOR, {}, True),
        ("LinearPolicy", VECTOR, {"with_bias": True}, True),
        ("LinearPolicy", VECTOR, {"basis": "polynomial"}, False),
        (SkipConnection, VECTOR, {}, False),
    ],
)
def test_new_statistics_never_move_the_policy_or_the_critic(policy, space, policy_kwargs, moves):
    model = update(small(TRPO, Probe(space, ACTION_SPACES["box"]), policy, policy_kwargs=policy_kwargs))
    observations = example_observations(model.observation_space, 200)
    before, count = outputs(model.policy, observations), int(model.policy.normalizer.count)
    update_statistics(model.policy, map_leaves(lambda x: 3 * x + 7 if x.dtype == np.float32 else x, observations))
    np.testing.assert_allclose(outputs(model.policy, observations), before, atol=1e-4)
    assert model.policy.normalizer.count == count + 200 * moves


@each(ALL)
def test_the_warm_up_is_counted_and_not_learned_from(cls):
    model, seen = small(cls, Drift()), []
    start = actor_weights(model)
    update(model, callback=Hook(end=lambda _: seen.append((actor_weights(model), model.rollout_buffer.observations))))
    assert len(seen) == 2 and np.array_equal(seen[1][0], start) and model._n_updates == 1
    everything = np.vstack([observations[:, 0] for _, observations in seen])
    assert model.num_timesteps == len(everything)
    np.testing.assert_allclose(
        model.policy.normalizer.affine(), [everything.mean(axis=0), everything.std(axis=0)], rtol=1e-5
    )


def test_the_units_of_the_observations_do_not_matter():
    class InOtherUnits(Drift):
        observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

        def observe(self):
            return np.array([1e-3 * self.x, 1e6 + 10 * self.t])

    plain, other = (update(small(TRPO, env), 5).rollout_buffer.rewards for env in (Drift(), InOtherUnits()))
    np.testing.assert_allclose(other, plain, atol=0.02)


def test_weights_that_the_user_set_keep_their_meaning():
    model, seen = small(ENAC, Drift(), "LinearPolicy"), []
    assign(model.policy.action_net.weight, [-0.5, 0.1])
    update(model, callback=Hook(end=lambda _: seen.append(model.predict(np.array([1.0, 2.0]), deterministic=True)[0])))
    np.testing.assert_allclose(seen, [[-0.3]])
    assert not model.policy.normalizer.shift.any() and model.policy.normalizer.count == 64


def test_when_the_normaliser_is_on():
    def normalizer(env, **kwargs):
        return small(TRPO, env, **kwargs).policy.normalizer

    assert normalizer(VecNormalize(vec(Drift()), norm_obs=False)) is not None
    assert normalizer(VecNormalize(vec(Drift()))) is None
    assert normalizer(Drift(), normalize_observations=False) is None
    assert normalizer(Probe(IMAGE)) is None and normalizer(Probe(spaces.Discrete(3))) is None


PLANE = spaces.Box(np.float32([0, -2]), np.float32([4, 2]))
BASES = {
    "identity": (PLANE, {}, [3, -1], [3, -1]),
    "polynomial": (PLANE, {"degree": 2}, [3, -1], [1, 3, -1, 9, -3, 1]),
    "radial": (PLANE, {"n_centers": 2}, [3, -1], np.exp([-0.5, -1, 0, -0.5])),
    "fourier": (PLANE, {"order": 1}, [3, -1], np.cos(np.pi * np.array([0, 0.25, 0.75, 1]))),
    "fourier unbounded": (spaces.Box(-np.inf, np.inf, (1,)), {"order": 2}, [0], [1, 0, -1]),
    "fourier given bounds": (spaces.Box(-np.inf, np.inf, (1,)), {"order": 1, "low": 0, "high": 3}, [1], [1, 0.5]),
    "one_hot": (PLANE, {"n_bins": 2}, [4, -1], [0, 0, 1, 0]),
    "one_hot discrete": (spaces.Discrete(3, start=5), {}, 6, [0, 1, 0]),
    "one_hot multi-discrete": (spaces.MultiDiscrete([2, 3]), {}, [1, 1], [0, 0, 0, 0, 1, 0]),
}


@pytest.mark.parametrize("name", BASES)
def test_each_basis_has_its_features_and_trains(name, tmp_path):
    space, basis_kwargs, observation, expected = BASES[name]
    policy_kwargs = {"basis": name.split()[0], "basis_kwargs": basis_kwargs}
    model = small(TRPO, Probe(space), "LinearPolicy", policy_kwargs=policy_kwargs)
    found = model.policy.extract_features(model.policy.obs_to_tensor(np.array(observation))[0])
    np.testing.assert_allclose(found.cpu(), [expected], atol=1e-6)
    update(model).save(tmp_path / "model")
    assert actor_weights(model).any() and np.array_equal(actor_weights(load(tmp_path / "model")), actor_weights(model))


def test_a_users_bases_get_the_envs_own_observations_and_actions():
    env, observation = Probe(spaces.Discrete(3, start=5), spaces.Discrete(2, start=1)), th.tensor([7])
    state = small(ENAC, env, "LinearPolicy", policy_kwargs={"basis": lambda s: np.column_stack([s, s**2])})
    assert state.policy.extract_features(observation).tolist() == [[7, 49]]
    both = small(ENAC, env, "LinearPolicy", policy_kwargs={"state_action_basis": lambda s, a: (s * a)[:, None]})
    assign(both.policy.action_net.weight, [0.1])
    logits = both.policy.get_distribution(observation).distribution.logits[0]
    assert (logits[1] - logits[0]).item() == pytest.approx(0.7)
    assert update(state)._n_updates == update(both)._n_updates == 1


@pytest.mark.parametrize(
    ("policy_kwargs", "words"),
    [
        ({"basis": "furier"}, "fourier"),
        ({"basis": "fourier", "basis_kwargs": {"order": 1000}}, "over the limit of 10,000"),
        ({"basis": "polynomial", "basis_kwargs": {"degree": 0}}, "degree"),
        ({"basis": "radial", "basis_kwargs": {"low": [0, 0]}}, "1 or 3 numbers"),
        ({"basis": lambda s: np.array([s[0], s[1]])}, "batch"),
        ({"net_arch": {"pi": [4]}}, "no hidden layers"),
    ],
)
def test_a_bad_basis_is_refused(policy_kwargs, words):
    with pytest.raises(ValueError, match=words):
        small(ENAC, Probe(), "LinearPolicy", policy_kwargs=policy_kwargs)


def test_a_goal_that_outlasts_the_warm_up_is_not_taken_for_a_constant():
    class Goal(Probe):
        def observe(self):
            if self.t == 0:
                self.goal = self.np_random.uniform(-1, 1, 3)
            return (self.goal + 1e-3 * self.np_random.normal(size=3)).astype(np.float32)

    model = update(small(TRPO, Goal(length=300)), 30)
    assert model.policy.mlp_extractor.policy_net[0].weight.abs().max() < 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("policy", [Subclassed, "LinearPolicy"])
def test_the_largest_float_as_a_bound(policy, dtype):
    env = Drift()
    env.observation_space = spaces.Box(-np.finfo(dtype).max, np.finfo(dtype).max, (2,), dtype)
    assert update(small(TRPO, env, policy))._n_updates == 1


def test_a_users_extractor_gets_integers_as_they_are():
    class Embedding(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 4)
            self.table = th.nn.Embedding(10, 4)

        def forward(self, observations):
            return self.table(observations.long()).sum(dim=1)

    env = Probe(spaces.Box(0, 9, (3,), np.int64))
    assert update(small(ENAC, env, policy_kwargs={"features_extractor_class": Embedding})).policy.normalizer is None


@pytest.mark.parametrize(("low", "high", "std"), [(-1, 1, 0.5), (-0.4, 0.4, 0.2), (-5, 5, 1), (1, 2, 1)])
def test_exploration_starts_at_the_size_of_the_actions(low, high, std):
    env = Probe(action_space=spaces.Box(low, high, (1,)))
    assert small(TRPO, env).policy.log_std.exp().item() == pytest.approx(std)
    assert small(TRPO, env, policy_kwargs={"log_std_init": 0.0}).policy.log_std.item() == 0


@pytest.mark.parametrize("strict", [True, False])
def test_weights_that_come_without_statistics_see_raw_observations(strict):
    model, raw = update(small(TRPO, Drift(2))), small(TRPO, Drift(2), normalize_observations=False, seed=1)
    model.policy.load_state_dict(raw.policy.state_dict(), strict)
    assert th.equal(outputs(model.policy, np.ones(2)), outputs(raw.policy, np.ones(2)))


def test_a_users_policy_can_be_pickled():
    policy = update(small(ENAC, Drift(2), Subclassed)).policy
    assert th.equal(outputs(policy, np.ones(2)), outputs(pickle.loads(pickle.dumps(policy)), np.ones(2)))


@pytest.mark.parametrize("has_statistics", [True, False])
def test_an_input_that_wakes_up_does_not_get_saturating_weights(has_statistics):
    """Without statistics, the weights were trained on the raw input, and must keep their meaning."""
    policy, rng = ENAC("MlpPolicy", Drift(), seed=0).policy, np.random.default_rng(0)
    layer = policy.mlp_extractor.policy_net[0]
    if has_statistics:
        policy.normalizer.update(rng.normal(0, [1, 1e-5], (100, 2)))
    before = layer.weight.detach().cpu().numpy().copy()
    update_statistics(policy, rng.normal(0, [3, 1000], (100, 2)).astype(np.float32))
    growth = np.median(layer.weight.detach().cpu().numpy() / before, axis=0)
    assert growth == pytest.approx([np.sqrt(5), 1] if has_statistics else [3, 1000], rel=0.2)


def test_images_that_are_already_scaled_are_not_normalised():
    env = Probe(spaces.Box(0, 1, (1, 36, 36), np.float32))
    assert TRPO("CnnPolicy", env, n_steps=8, policy_kwargs={"normalize_images": False}).policy.normalizer is None


@pytest.mark.parametrize(
    ("cls", "arguments", "samples"), [(FDPG, {}, False), (PGPE, {}, False), (FDPG, {"deterministic": False}, True)]
)
def test_a_policy_that_was_trained_without_noise_acts_without_it(cls, arguments, samples):
    actions = small(cls, Drift(), **arguments).predict(np.ones((20, 2), np.float32))[0]
    assert (np.ptp(actions) > 1e-4) == samples
