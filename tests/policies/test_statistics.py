"""The observation normaliser: it helps, and it never harms."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_pg_extras import ENAC, TRPO, load
from tests.envs import ACTION_SPACES, IMAGE, VECTOR, Drift, Probe
from tests.support import ALL, KL_SCALED, PERTURBED, Hook, Subclassed, assign, each, logged, small, update, vec


class Sensors(gym.Env):
    """One step, which pays for an action near 0.4 times the sum of two signals. ``distort`` makes their readings."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, distort=lambda signals, _: signals, action_space=None):
        self.distort, self.n_steps = distort, 0
        self.action_space = action_space or spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signals = self.np_random.uniform(-1, 1, 2)
        return self.distort(self.signals, self.n_steps), {}

    def step(self, action):
        self.n_steps += 1
        return self.signals, -(float(np.mean(action) - 0.4 * self.signals.sum()) ** 2), True, False, {}


def resting(until, jitter=1e-5):
    """The second signal itself rests at first, so its reading says nothing of use until it moves."""
    return lambda signals, n_steps: np.multiply(signals, [1, jitter if n_steps < until else 1], out=signals)


def outlier(at, size=9999.0):
    return lambda signals, n_steps: np.full(2, size) if n_steps == at else signals


def distribution(policy, observations):
    with th.no_grad():
        return copy.copy(policy.get_distribution(policy.obs_to_tensor(observations)[0]))


@st.composite
def distortions(draw):
    offset, unit = draw(st.sampled_from([0, -300, 1e6, 1e9])), 10.0 ** draw(st.integers(-3, 4))
    wakes = resting(draw(st.integers(0, 300)), draw(st.sampled_from([0, 1e-6, 1e-2])))
    glitch = outlier(draw(st.integers(0, 300)), draw(st.sampled_from([-50, 9999, 1e12])))
    return lambda signals, n_steps: offset + unit * glitch(wakes(signals, n_steps), n_steps)


POLICIES = [
    {},
    {"policy_kwargs": {"net_arch": [8, 8], "activation_fn": nn.ReLU}},
    {"policy": Subclassed},
    {"policy": "LinearPolicy"},
    {"policy": "LinearPolicy", "policy_kwargs": {"with_bias": True}},
    {"policy": "LinearPolicy", "policy_kwargs": {"basis": "polynomial"}},
]


@each(KL_SCALED)
@settings(max_examples=25, phases=[Phase.generate])
@given(distortions(), st.sampled_from(POLICIES), st.sampled_from(["box", "discrete"]))
def test_the_kl_of_a_whole_update_is_within_the_target_and_is_what_the_log_shows(cls, distort, policy, head):
    sizes = {"n_episodes": 64} if cls is ENAC else {}
    model, before = small(cls, Sensors(distort, ACTION_SPACES[head]), target_kl=0.01, **sizes, **policy), []
    for _ in range(8):
        update(model, callback=Hook(end=lambda _: before.append(copy.deepcopy(model.policy.state_dict()))))
        observations = model.rollout_buffer.observations[:, 0]
        old = small(cls, Sensors(distort, ACTION_SPACES[head]), **policy).policy
        old.load_state_dict(before[-1])
        pair = (distribution(each.double(), observations) for each in (old, copy.deepcopy(model.policy)))
        kl = kl_divergence(*pair).sum().item() / len(observations)
        # The update measures its KL with float32 weights and inputs.
        assert kl <= 0.01 * 1.001
        assert logged(model, "train/kl_divergence_loss") == pytest.approx(kl, abs=2e-5)


def error_after_training(cls, distort, policy="MlpPolicy"):
    sizes = {"n_delta": 32, "delta_std": 0.1} if cls in PERTURBED else {} if cls.bootstraps else {"n_episodes": 64}
    model = update(small(cls, Sensors(distort), policy, **sizes), 90)
    signals = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    actions = model.predict(distort(signals, np.inf), deterministic=True)[0]
    return np.abs(actions[:, 0] - 0.4 * signals.sum(axis=1)).mean()


DISTORTIONS = {
    "rests-then-moves": resting(until=640),
    "constant-then-moves": resting(until=640, jitter=0),
    "outlier-in-the-first-batch": outlier(at=5),
    "outlier-later": outlier(at=5000),
    "large-offset": lambda signals, _: 1.7e9 + 10 * signals,
    "tiny-units": lambda signals, _: 1e-9 * signals,
}


@pytest.mark.parametrize("name", DISTORTIONS)
@each(ALL)
def test_it_learns_from_awkward_readings(cls, name):
    """A policy that ignores either signal is wrong by 0.2 on average."""
    assert error_after_training(cls, DISTORTIONS[name]) < 0.12


@pytest.mark.parametrize("name", ["rests-then-moves", "outlier-later"])
@each(ALL)
def test_a_linear_policy_learns_from_awkward_readings(cls, name):
    assert error_after_training(cls, DISTORTIONS[name], "LinearPolicy") < 0.12


def test_a_linear_policy_stays_linear_far_outside_what_it_has_seen():
    model = update(small(ENAC, Sensors(), "LinearPolicy"), 5)
    near, far = (distribution(model.policy, size * np.ones(2)).mode().item() for size in (1, 40))
    assert far == pytest.approx(40 * near, rel=1e-4) and near != 0


def outputs(policy, observations):
    with th.no_grad():
        values = policy.predict_values(policy.obs_to_tensor(observations)[0])
    return th.cat([distribution(policy, observations).mode(), values], dim=1).cpu()


MIXED = spaces.Dict(a=spaces.Discrete(3), b=IMAGE, c=VECTOR, d=spaces.Box(5, 6, (2, 2)))


@pytest.mark.parametrize(
    ("policy", "space", "policy_kwargs", "moves"),
    [
        ("MlpPolicy", VECTOR, {}, True),
        ("MlpPolicy", VECTOR, {"net_arch": []}, True),
        (Subclassed, VECTOR, {"share_features_extractor": False}, True),
        ("MultiInputPolicy", MIXED, {}, True),
        ("LinearPolicy", VECTOR, {}, True),
        ("LinearPolicy", VECTOR, {"with_bias": True}, True),
        ("LinearPolicy", VECTOR, {"basis": "polynomial"}, False),
    ],
)
def test_new_statistics_move_neither_the_policy_nor_the_critic(policy, space, policy_kwargs, moves):
    model = update(small(TRPO, Probe(space, ACTION_SPACES["box"]), policy, policy_kwargs=policy_kwargs))
    seen = model.rollout_buffer.observations
    observations = {key: part[:, 0] for key, part in seen.items()} if isinstance(seen, dict) else seen[:, 0]
    observations = observations | {"a": observations["a"][:, 0]} if isinstance(seen, dict) else observations
    before, scale = outputs(model.policy, observations), model.policy.normalizer.scale.clone()
    # The step and the critic's fit now change nothing, so whatever changes is due to the statistics.
    model.target_kl, model.n_critic_updates = 1e-12, 0
    update(model, 3)
    np.testing.assert_allclose(outputs(model.policy, observations), before, atol=1e-4)
    assert th.equal(model.policy.normalizer.scale, scale) != moves


@each(ALL)
def test_the_first_batch_sets_the_statistics_and_is_learned_from(cls):
    model = update(small(cls, Drift()))
    observations = model.rollout_buffer.observations[:, 0]
    assert (model.num_timesteps, logged(model, "train/skipped_update")) == (len(observations), 0)
    np.testing.assert_allclose(model.policy.normalizer.shift.cpu(), observations.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(model.policy.normalizer.scale.cpu(), observations.std(axis=0), rtol=1e-5)


def test_under_gsde_the_first_batch_sets_the_statistics_and_the_second_is_learned_from():
    model = update(small(TRPO, Drift(), use_sde=True))
    assert (model.num_timesteps, model._n_updates, model.policy.normalizer.count) == (128, 1, 128)


def test_the_units_of_the_observations_do_not_matter():
    class InOtherUnits(Drift):
        observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

        def observe(self):
            return np.array([1e-3 * self.x, 1e12 + 10 * self.t])

    plain, other = (update(small(TRPO, env), 5).rollout_buffer.rewards for env in (Drift(), InOtherUnits()))
    np.testing.assert_allclose(other, plain, atol=0.02)


def test_weights_that_the_user_set_keep_their_meaning():
    model = small(ENAC, Drift(), "LinearPolicy", target_kl=1e-12)
    assign(model.policy.action_net.weight, [-0.5, 0.1])
    np.testing.assert_allclose(update(model).predict(np.array([100.0, 497]), deterministic=True)[0], -0.3, atol=1e-2)
    assert model.policy.normalizer.count == 64 and model.policy.normalizer.scale[1] > 5


def test_a_goal_that_outlasts_the_first_batch_does_not_saturate_the_policy():
    class Goal(Probe):
        def observe(self):
            if self.t == 0:
                self.goal = self.np_random.uniform(-1, 1, 3)
            return (self.goal + 1e-3 * self.np_random.normal(size=3)).astype(np.float32)

    policy = update(small(TRPO, Goal(length=300)), 30).policy
    assert policy.mlp_extractor.policy_net[0].weight.abs().max() < 10 and policy.normalizer.scale.min() > 0.1


@pytest.mark.parametrize(
    ("cls", "arguments", "size"),
    [(TRPO, {}, 0.2), (TRPO, {"normalize_observations": False}, 1), (ENAC, {}, 1)],
)
def test_the_first_layers_start_small_only_in_npg_and_trpo_on_normalised_observations(cls, arguments, size):
    bodies = cls("MlpPolicy", Drift(), **arguments).policy.mlp_extractor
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
