"""A Gymnasium vector env is an env, in each autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as masked_evaluation
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from sb3_pg_extras import ENAC, PGPE, TRPO, ActorCriticAlgorithm, VectorEnvAdapter, load
from sb3_pg_extras.collection.vector_infos import VectorInfos
from tests.envs import IMAGE, MIXED, Drift, Masked, Probe, Scripted, ShortOrLong
from tests.support import ALL, MODES, Hook, assign, each, logged, small, state, update, vector_env

each_mode = pytest.mark.parametrize("mode", MODES)


class KeepsBatch(ActorCriticAlgorithm):
    def estimate(self, batch):
        self.batch = batch
        return np.zeros(batch.actor.n_weights)


def with_known_values(env, n_steps):
    """V(s) = 10 s, and the advantages are one-step errors. With an entropy bonus, no update is skipped."""
    options = {"gamma": 0.5, "gae_lambda": 0, "n_critic_updates": 0, "normalize_advantage": False, "ent_coef": 1e-9}
    model = KeepsBatch("LinearPolicy", env, n_steps=n_steps, policy_kwargs={"net_arch": []}, **options)
    assign(model.policy.value_net.weight, [0, 10, 20, 30])
    return model


@pytest.mark.parametrize("n_steps", [1, 2, 5])
@pytest.mark.parametrize(("terminated", "last_target"), [(True, 3), (False, 3 + 0.5 * 30)])
@each_mode
def test_each_step_is_learned_from_once_and_a_time_limit_bootstraps(mode, terminated, last_target, n_steps):
    model, targets = with_known_values(vector_env(Scripted([1, 2, 3], terminated, True), 2, mode), n_steps), []
    for _ in range(12):
        batch = update(model).batch
        assert np.array_equal(batch.observations.ravel(), batch.times)
        np.testing.assert_allclose(batch.returns, np.array([1 + 5, 2 + 10, last_target])[batch.times])
        targets += batch.times.tolist()
    assert len(targets) == model.num_timesteps and np.ptp(np.bincount(targets)) <= 2
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(6, 3)}


@each_mode
@each(ALL)
def test_the_steps_counted_are_those_that_the_envs_took(cls, mode):
    env = vector_env(ShortOrLong(), 3, mode)
    model = update(small(cls, env), 2)
    assert model.num_timesteps == sum(len(member.actions) for member in env.envs)
    assert {episode["l"] for episode in model.ep_info_buffer} == {1, 20}
    assert logged(model, "train/skipped_update") == 0


@each_mode
@each(ALL)
def test_masks_are_obeyed_though_an_episode_ends_with_no_legal_action(cls, mode):
    class Stuck(Masked):
        def action_masks(self):
            return super().action_masks() & (self.t < self.length)

    assert update(small(cls, vector_env(Stuck(), 2, mode))).policy.needs_masks


@pytest.mark.parametrize(("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", MIXED)])
@each_mode
def test_a_final_observation_goes_through_sb3s_wrappers(mode, policy, space):
    class Remembers(Probe):
        def observe(self):
            self.seen = [*getattr(self, "seen", []), super().observe()]
            return self.seen[-1]

    env = vector_env(Remembers(space), 1, mode)
    model = update(KeepsBatch(policy, env, n_steps=5, n_critic_updates=0))
    expected, _ = model.policy.obs_to_tensor(env.envs[0].seen[5])
    th.testing.assert_close(model.policy.obs_to_tensor(model.batch.final_observations)[0], expected)


@each_mode
def test_callbacks_see_sb3s_infos(mode):
    class Talkative(Scripted):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"t": self.t, "nested": {"a": 1.5}} | ({"is_success": True} if self.t == 2 else {})

    seen = []
    callback = Hook(step=lambda hook: seen.extend(np.array(hook.locals["infos"])[hook.locals["active"]]))
    model = update(small(TRPO, vector_env(Talkative([1, 2], False, True), 1, mode)), callback=callback)
    assert seen[0] == seen[2] == {"t": 1, "nested": {"a": 1.5}, "TimeLimit.truncated": False}
    last = seen[1]
    assert (last["t"], last["terminal_observation"], last["TimeLimit.truncated"], last["episode"]["r"]) == (2, 2, 1, 3)
    assert list(model.ep_success_buffer)[:2] == [True, True]


def test_no_info_is_made_for_a_step_that_ends_no_episode_unless_a_callback_reads_it(monkeypatch):
    made, make = [], VectorInfos._make
    monkeypatch.setattr(VectorInfos, "_make", lambda self, env: made.append(env) or make(self, env))
    model = TRPO("MlpPolicy", gym.make_vec("CartPole-v1", 64), stats_window_size=10_000, n_steps=32, seed=0)
    assert len(update(model, callback=Hook()).ep_info_buffer) == len(made) > 30


def test_gymnasiums_own_episode_record_wins_since_it_may_have_the_raw_rewards():
    env = gym.wrappers.vector.RecordEpisodeStatistics(vector_env(Scripted([1, 2, 3]), 2))
    model = update(small(ENAC, gym.wrappers.vector.ClipReward(env, 0, 1)))
    assert {episode["r"] for episode in model.ep_info_buffer} == {6} and model.rollout_buffer.rewards.max() == 1


@each_mode
def test_stock_callbacks_and_evaluation(mode, tmp_path):
    evaluation = EvalCallback(VectorEnvAdapter(vector_env(Scripted([1, 2, 3]), 2, mode)), eval_freq=10, verbose=0)
    model = small(TRPO, vector_env(Scripted([1, 2, 3]), 4, mode))
    model.learn(10_000, [evaluation, CheckpointCallback(10, tmp_path), StopTrainingOnMaxEpisodes(5)])
    assert model.num_timesteps == 4 * 5 * 3 and evaluation.last_mean_reward == 6 and any(tmp_path.iterdir())
    assert evaluate_policy(model, model.get_env(), 6, return_episode_rewards=True) == ([6] * 6, [3] * 6)


def test_training_goes_on_rightly_after_somebody_else_has_stepped_the_env():
    model = update(with_known_values(vector_env(Scripted([1, 2, 3]), 1), n_steps=2))
    model.env.step(np.array([0]))  # This ends the episode, so the next step is a reset.
    assert update(model).batch.rewards.tolist() == [1]


@each_mode
@each(ALL)
def test_a_resumed_run_is_bit_identical(cls, mode, tmp_path):
    # A batch ends with its episodes. In the next-step mode a loaded model then has no reset step to spend.
    sizes = {"n_steps": 9 if mode == "NextStep" else 8} if cls.bootstraps else {}
    model = update(small(cls, vector_env(Drift(), 2, mode), **sizes), 2)
    model.save(tmp_path / "model")
    resumed = update(load(tmp_path / "model", vector_env(Drift(), 2, mode)), 2)
    if mode == "NextStep" and not cls.bootstraps:
        model.set_env(model.env)
    assert np.array_equal(state(resumed), state(update(model, 2)))


def test_vec_normalize_goes_around_the_adapter():
    model = update(small(TRPO, VecNormalize(VectorEnvAdapter(vector_env(Drift(), 2)))), 2)
    assert model.policy.normalizer is None and np.abs(model.rollout_buffer.observations.mean(axis=0)).max() < 1


def test_a_wrapper_that_would_give_wrong_results_is_refused():
    for wrap, words in [(lambda env: VecFrameStack(env, 2), "SAME_STEP"), (VecMonitor, "VecMonitor")]:
        with pytest.raises(ValueError, match=words):
            update(small(TRPO, wrap(VectorEnvAdapter(vector_env(Drift(), 2)))))
    with pytest.raises(ValueError, match="DictInfoToList"):
        small(TRPO, gym.wrappers.vector.DictInfoToList(vector_env(Drift(), 2)))


def test_sb3_contribs_evaluation_gets_the_masks_of_the_vector_env_itself():
    class SecondOnly(gym.vector.VectorWrapper):
        def action_masks(self):
            return np.array([[False, member.t < member.length, False] for member in self.env.envs])

    model = update(small(TRPO, env := SecondOnly(vector_env(Probe(), 2))))
    assert masked_evaluation(model, model.get_env(), 4, return_episode_rewards=True)[1] == [5] * 4
    assert set(np.ravel(env.env.envs[0].actions)) == {1}


def test_a_new_adapter_resets_its_env_though_it_was_not_told_to():
    model = update(with_known_values(env := vector_env(Scripted([1, 2, 3]), 1), n_steps=2))
    model.set_env(env, force_reset=False)
    assert update(model).batch.rewards.tolist() == [1, 2]


class Simulator(gym.vector.VectorEnv):
    """Works on tensors in place and resets at once, as GPU simulators do. The observation counts the steps."""

    single_observation_space, single_action_space = spaces.Discrete(4), spaces.Discrete(2)
    num_envs, device = 2, "cpu"

    def __init__(self, gives_final):
        self.gives_final, self.metadata, self.t = gives_final, {}, th.zeros(2, dtype=th.long)

    def reset(self, *, seed=None, options=None):
        return self.t.zero_(), {}

    def step(self, actions):
        assert isinstance(actions, th.Tensor)
        rewards, truncated = self.t.add_(1).float(), self.t == 3
        infos = {"final_observation": self.t.clone(), "_final_observation": truncated} if self.gives_final else {}
        return self.t.remainder_(3), rewards, th.zeros(2, dtype=th.bool), truncated, infos | {"twice": 2 * self.t}


@pytest.mark.parametrize(("gives_final", "last_target"), [(True, 3 + 0.5 * 30), (False, 3 + 0.5 * 20)])
def test_a_simulator_of_tensors(gives_final, last_target):
    seen = []
    callback = Hook(step=lambda hook: seen.append(hook.locals["infos"][1]["twice"]))
    model = update(with_known_values(Simulator(gives_final), n_steps=3), callback=callback)
    assert model.batch.returns.tolist() == [6, 12, last_target] * 2 and seen == [2, 4, 0]


@pytest.mark.skipif(len(MODES) < 3, reason="Gymnasium 1.0 has one mode")
def test_an_env_keeps_its_mode_when_another_of_its_class_is_made_with_a_different_one():
    envs = [vector_env(Probe(), 1, mode) for mode in MODES]
    assert [VectorEnvAdapter(env).mode for env in envs] == MODES


def test_attributes_and_methods_reach_the_envs():
    separate, native = VectorEnvAdapter(vector_env(Probe(), 2)), VectorEnvAdapter(gym.make_vec("CartPole-v1", 2))
    for env, name in ((separate, "length"), (native, "gravity")):
        env.set_attr(name, 7)
        assert env.get_attr(name) == [7, 7] and not env.has_attr("missing")
        with pytest.raises(ValueError, match="leave out indices"):
            env.set_attr(name, 8, indices=0)
    assert [member.length for member in separate.env.envs] == [7, 7] and native.env.gravity == 7
    assert separate.env_method("has_wrapper_attr", "length") == [True, True]


def test_a_pair_shares_its_start_on_a_native_env():
    assert logged(update(PGPE("MlpPolicy", gym.make_vec("CartPole-v1", 16), seed=0)), "rollout/shared_starts") == 1


def test_an_env_that_returns_only_some_of_its_envs_is_refused():
    env = gym.make_vec("CartPole-v1", 4)
    env.batch_size = 2
    with pytest.raises(ValueError, match="batch_size"):
        TRPO("MlpPolicy", env)
