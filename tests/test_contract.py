"""What every algorithm does, as any SB3 algorithm would."""

import inspect
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

import sb3_pg_extras
from sb3_pg_extras import TRPO, load
from sb3_pg_extras.registry import ALGORITHMS
from tests.envs import ACTION_SPACES, IMAGE, VECTOR, Drift, Masked, Probe
from tests.support import ALL, FIXED_LENGTH, Hook, Subclassed, actor_weights, each, flat, small, state, update, vec

SPACES = {
    **{name: ("MlpPolicy", VECTOR, space) for name, space in ACTION_SPACES.items()},
    "discrete-from-5": ("MlpPolicy", spaces.Discrete(3, start=5), spaces.Discrete(3, start=5)),
    "multi-from-5": (
        Subclassed,
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
    ),
    "grids": ("MlpPolicy", spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-0.1, 0.3, (2, 2), np.float64)),
    "integers": ("MlpPolicy", spaces.Box(0, 9, (2,), np.int32), spaces.Box(-3, 3, (2,), np.int64)),
    "scalars": ("LinearPolicy", spaces.MultiBinary(4), spaces.Box(-1, 1, ())),
    "image": ("CnnPolicy", IMAGE, ACTION_SPACES["box"]),
    "dict": ("MultiInputPolicy", spaces.Dict(a=VECTOR, b=spaces.Discrete(3, start=1)), ACTION_SPACES["discrete"]),
    "dict-with-image": ("MultiInputPolicy", spaces.Dict(a=IMAGE, b=VECTOR), ACTION_SPACES["box"]),
    "sb3-policy": (ActorCriticPolicy, VECTOR, ACTION_SPACES["box"]),
}


def test_the_registry_lists_every_class():
    assert {getattr(sb3_pg_extras, name) for name in ALGORITHMS.values()} == set(ALL)
    assert all(issubclass(cls, OnPolicyAlgorithm) for cls in ALL)


def test_trpo_takes_every_keyword_of_sb3_contribs():
    theirs = list(inspect.signature(sb3_contrib.TRPO).parameters.values())[2:]
    model = TRPO("MlpPolicy", Drift(), **{parameter.name: parameter.default for parameter in theirs})
    assert (model.cg_max_steps, model.target_kl) == (15, 0.01)


@pytest.mark.parametrize("name", SPACES)
@each(ALL)
def test_it_trains_saves_and_acts_in_every_space(cls, name, tmp_path):
    policy, observation_space, action_space = SPACES[name]
    env = Probe(observation_space, action_space, length=3)
    sizes = {"n_steps": 16} if cls in FIXED_LENGTH else {}
    model = small(cls, vec(env, 2), policy, **sizes)
    before = actor_weights(model)
    model.learn(1).save(tmp_path / "model")
    assert np.isfinite(state(model)).all() and not np.array_equal(actor_weights(model), before)
    loaded = load(tmp_path / "model")
    for seed in range(3):
        observation = env.reset(seed=seed)[0]
        assert action_space.contains(loaded.predict(observation)[0])
        np.testing.assert_array_equal(*(each.predict(observation, deterministic=True)[0] for each in (model, loaded)))


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_the_seed_alone_decides_the_run(cls, policy):
    def disturb(callback):
        np.random.random(), th.rand(1), callback.model.predict(VECTOR.sample())

    def run(seed, **kwargs):
        return state(update(small(cls, vec(Probe(), 3), policy, seed=seed), 2, **kwargs))

    assert np.array_equal(run(1), run(1, callback=Hook(disturb, disturb, disturb)))
    assert not np.array_equal(run(1), run(2))


@pytest.fixture(scope="module")
def workers():
    env = vec(Masked(), 2, vec_env_cls=SubprocVecEnv)
    yield env
    env.close()


@each(ALL)
def test_subprocesses_give_the_same_run(cls, workers):
    assert np.array_equal(state(update(small(cls, workers), 2)), state(update(small(cls, vec(Masked(), 2)), 2)))


@each(ALL)
def test_it_goes_on_after_an_interrupt_between_a_step_and_its_reply(cls, workers, monkeypatch):
    model = update(small(cls, workers))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "step_wait", lambda: (_ for _ in ()).throw(KeyboardInterrupt))
        update(model)
    assert update(model)._n_updates == 2


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@each(ALL)
def test_estimating_changes_nothing(cls, wrap):
    probed, plain = (update(small(cls, wrap(vec(Drift())))) for _ in range(2))
    first, second = probed.estimate_gradient(), probed.estimate_gradient()
    shapes = {name: p.shape for name, p in probed.policy.named_parameters() if "value" not in name}
    assert {name: part.shape for name, part in first.items()} == shapes
    assert not np.array_equal(flat(first), flat(second))
    assert (probed.num_timesteps, len(probed.ep_info_buffer)) == (plain.num_timesteps, len(plain.ep_info_buffer))
    assert np.array_equal(state(probed), state(plain))
    if wrap is VecNormalize:
        assert probed.env.obs_rms.count == plain.env.obs_rms.count and probed.env.training
    else:
        assert np.array_equal(state(update(probed)), state(update(plain)))


@each(ALL)
def test_a_custom_buffer_takes_effect(cls):
    class Negating(RolloutBuffer):
        def add(self, obs, action, reward, *rest):
            super().add(obs, action, -reward, *rest)

        def compute_returns_and_advantage(self, last_values, dones):
            self.was_asked = True
            super().compute_returns_and_advantage(last_values, dones)

    custom = small(cls, vec(Probe(), 2), rollout_buffer_class=Negating)
    negated = flat(custom.estimate_gradient())
    np.testing.assert_allclose(negated, flat(small(cls, vec(Probe(scale=-1), 2)).estimate_gradient()), atol=1e-4)
    assert custom.rollout_buffer.was_asked


@pytest.mark.parametrize("head", ["discrete", "multi_discrete", "multi_binary"])
@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_no_masked_action_is_sent(cls, policy, head):
    env = Masked(action_space=ACTION_SPACES[head], length=3)
    model = update(small(cls, vec(env, 2), policy, **({"n_steps": 16} if cls in FIXED_LENGTH else {})), 2)
    assert np.isfinite(state(model)).all() and model.logger.name_to_value["train/skipped_update"] == 0
    for deterministic in (True, False, False, False):
        observation = env.reset()[0]
        for _ in range(3):
            observation = env.step(
                model.predict(observation, deterministic=deterministic, action_masks=env.action_masks())[0]
            )[0]


@each(ALL)
def test_a_state_with_no_legal_action_is_an_error(cls):
    env = vec(Masked(), 2)
    env.envs[1].unwrapped.action_masks = lambda: [False] * 3
    model = small(cls, env)
    with pytest.raises(ValueError, match="env 1 leaves no legal action"):
        model.learn(1)
    with pytest.raises(ValueError, match="no legal action"):
        model.predict(VECTOR.sample(), action_masks=[False] * 3)
    with pytest.raises(ValueError, match="has 3 entries"):
        model.predict(VECTOR.sample(), action_masks=[True] * 4)


@pytest.mark.parametrize("squash", [False, True])
@each(FIXED_LENGTH)
def test_state_dependent_exploration(cls, squash):
    def run():
        env = Probe(action_space=spaces.Box(2, 3, (2,)))
        model = small(
            cls, vec(env, 2), use_sde=True, sde_sample_freq=4, policy_kwargs={"squash_output": squash, "net_arch": [8]}
        )
        return update(model, 2)

    model = run()
    assert model.logger.name_to_value["train/skipped_update"] == 0
    assert np.array_equal(state(model), state(run()))


def test_a_worker_is_never_asked_for_what_it_cannot_pickle():
    env = SubprocVecEnv([lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward / 10)])
    assert update(small(TRPO, env))._n_updates == 1
    env.close()


@pytest.mark.parametrize("stub", [lambda *_: [None], lambda *_: None, Mock(side_effect=NotImplementedError)])
@each(ALL)
def test_a_hand_written_vec_env_that_reuses_its_arrays(cls, stub):
    class Reusing(VecEnv):
        get_attr = set_attr = env_method = env_is_wrapped = close = lambda *_: [None]

        def __init__(self):
            self.inner, self.arrays = vec(Probe(), 2), (np.zeros((2, 3), np.float32), np.zeros(2), np.zeros(2, bool))
            super().__init__(2, VECTOR, self.inner.action_space)
            self.get_attr, self.seed = stub, self.inner.seed

        def reset(self):
            self.arrays[0][:] = self.inner.reset()
            return self.arrays[0]

        def step_async(self, actions):
            *self.new, self.infos = self.inner.step(actions)

        def step_wait(self):
            for array, values in zip(self.arrays, self.new, strict=True):
                array[:] = values
            return *self.arrays, self.infos

    assert np.array_equal(state(update(small(cls, Reusing()), 2)), state(update(small(cls, vec(Probe(), 2)), 2)))


def test_a_users_estimator_may_use_our_argument_names_for_its_own_things():
    class Mine(sb3_pg_extras.EpisodicAlgorithm):
        def __init__(self, *args, **kwargs):
            self.baseline = -3.0
            super().__init__(*args, **kwargs)

        def estimate(self, batch):
            return batch.scores.sum(batch.returns - self.baseline)

    assert update(Mine("MlpPolicy", Drift()))._n_updates == 1
