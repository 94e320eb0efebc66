"""Callbacks, logs and schedules, and the step loop against SB3's own."""

import re

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as stock
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pg_extras import ENAC, NAC, TRPO, load
from tests.envs import Drift, Probe, ShortOrLong
from tests.support import (
    ALL,
    EPISODIC,
    FIXED_LENGTH,
    KL_SCALED,
    PERTURBED,
    WITH_CRITIC,
    Hook,
    actor_weights,
    each,
    logged,
    small,
    state,
    update,
    vec,
)


def test_the_buffer_is_what_sb3s_loop_writes_for_the_same_actions():
    def envs():
        return make_vec_env("CartPole-v1", 3, env_kwargs={"max_episode_steps": 15})

    ours = TRPO("MlpPolicy", envs(), n_steps=40, seed=0, normalize_observations=False)
    theirs = PPO("MlpPolicy", envs(), n_steps=40, batch_size=40, seed=0, device="cpu")
    ours.policy.load_state_dict(theirs.policy.state_dict())
    actions = iter(ours.learn(1).rollout_buffer.actions)

    def replay(observations):
        chosen = th.as_tensor(next(actions)[:, 0])
        return chosen, *theirs.policy.evaluate_actions(observations, chosen)[:2]

    theirs.policy.forward, theirs.train = replay, lambda: None
    theirs.learn(1)
    for name in ("observations", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"):
        np.testing.assert_allclose(*(getattr(m.rollout_buffer, name) for m in (ours, theirs)), atol=1e-5, err_msg=name)
    assert [[(e["r"], e["l"]) for e in m.ep_info_buffer] for m in (ours, theirs)] == [
        [(e["r"], e["l"]) for e in theirs.ep_info_buffer]
    ] * 2


@each(ALL)
def test_stock_callbacks_tensorboard_and_the_progress_bar(cls, tmp_path):
    evaluation = stock.EvalCallback(vec(Drift()), eval_freq=50, n_eval_episodes=1, best_model_save_path=str(tmp_path))
    checkpoints = stock.CheckpointCallback(50, str(tmp_path))
    model = small(cls, vec(Drift(), 2), tensorboard_log=str(tmp_path))
    model.learn(400, callback=[evaluation, checkpoints, stock.LogEveryNTimesteps(70)], progress_bar=True)
    assert evaluation.n_calls * 2 == model.num_timesteps >= 400
    assert type(load(tmp_path / "best_model")) is type(load(tmp_path / "rl_model_300_steps")) is cls
    tags = EventAccumulator(str(tmp_path / f"{cls.__name__}_1")).Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "time/fps", "eval/mean_reward", "train/skipped_update"} <= set(tags)
    assert ("train/std" in tags) != model.deterministic


@each(ALL)
def test_a_callback_stops_training_at_once_and_training_can_go_on(cls):
    model = small(cls, vec(Drift(), 2)).learn(10_000, callback=stock.StopTrainingOnMaxEpisodes(11))
    assert model.num_timesteps == 11 * 8 * 2
    model.learn(10_000, callback=lambda locals_, _: locals_["self"].num_timesteps < 6)
    assert model.num_timesteps == 6
    assert update(model).num_timesteps > 6 and logged(model, "train/skipped_update") == 0


@each(ALL)
def test_the_order_of_calls_and_the_locals(cls):
    events, seen = [], []

    def step(callback):
        events.append("s")
        names = (
            "actions",
            "clipped_actions",
            "rewards",
            "dones",
            "infos",
            "new_obs",
            "values",
            "log_probs",
            "obs_tensor",
        )
        assert all(name in callback.locals and len(callback.locals[name]) == 1 for name in names)
        assert callback.locals["env"] is callback.training_env and callback.locals["n_steps"] == len(seen)
        seen.append([callback.locals.get("values").item(), dict(callback.locals)["log_probs"].item()])

    def end(callback):
        events.append(")")
        buffer = callback.locals["rollout_buffer"]
        np.testing.assert_allclose(seen, np.hstack([buffer.values, buffer.log_probs]), rtol=1e-4, atol=1e-5)
        seen.clear()

    small(cls, Drift()).learn(200, callback=[Hook(lambda _: events.append("("), step, end)])
    assert re.fullmatch(r"(\(s+\)){3,}", "".join(events))


@pytest.mark.parametrize("when", ["step", "end", "after-get"])
@each(ALL)
def test_an_edit_of_the_rewards_counts(cls, when):
    def negate_step(callback):
        callback.locals["rewards"] *= -1

    def negate_buffer(callback):
        if when == "after-get":
            assert sum(len(samples.returns) for samples in callback.model.rollout_buffer.get(16)) > 16
        callback.model.rollout_buffer.rewards *= -1

    callback = Hook(step=negate_step) if when == "step" else Hook(end=negate_buffer)
    edited = update(small(cls, vec(Probe(), 2)), callback=callback)
    np.testing.assert_allclose(
        actor_weights(edited), actor_weights(update(small(cls, vec(Probe(scale=-1), 2)))), atol=1e-3
    )


@each(WITH_CRITIC)
def test_an_edit_of_the_advantages_counts(cls):
    model = update(small(cls, Drift()))
    before = actor_weights(model)
    update(model, callback=Hook(end=lambda callback: callback.model.rollout_buffer.advantages.fill(0)))
    assert np.array_equal(actor_weights(model), before)


@each(PERTURBED)
def test_callbacks_see_the_unperturbed_policy(cls):
    model = update(small(cls, Drift()))
    before, seen = state(model), []
    update(model, callback=Hook(step=lambda _: seen.append(np.array_equal(state(model), before))))
    assert len(seen) == 64 and all(seen)


@each(EPISODIC + PERTURBED)
def test_only_kept_episodes_are_reported_and_dropped_steps_are_counted(cls):
    model = small(cls, vec(ShortOrLong(), 8), normalize_observations=False).learn(1, log_interval=None)
    kept = model.rollout_buffer.buffer_size
    assert len(model.ep_info_buffer) == model.rollout_buffer.episode_starts.sum() == 8
    assert sum(episode["l"] for episode in model.ep_info_buffer) == kept < model.num_timesteps
    assert logged(model, "rollout/dropped_steps") == pytest.approx(1 - kept / model.num_timesteps)


@pytest.mark.parametrize("schedule", ["lin_0.01", LinearSchedule(0.01, 0, 1), lambda progress: 0.01 * progress])
@each(ALL)
def test_a_schedule_starts_at_its_start_and_never_reaches_zero(cls, schedule):
    model, rates = small(cls, Drift(), learning_rate=schedule, normalize_observations=False), []
    model.learn(
        100, log_interval=None, callback=Hook(start=lambda _: rates.append(logged(model, "train/learning_rate")))
    )
    assert [*rates[1:], logged(model, "train/learning_rate")] == pytest.approx([0.01, 0.01 * 0.36])
    assert logged(small(cls, Drift(), learning_rate=schedule).learn(10), "train/learning_rate") == 0.01


@each(KL_SCALED)
def test_target_kl_takes_a_schedule(cls):
    model = small(cls, Drift(), target_kl="lin_0.01", normalize_observations=False).learn(65)
    assert 0.1 * 0.01 / 65 < logged(model, "train/kl_divergence_loss") <= 0.01 / 65


@each([ENAC, NAC])
def test_a_learning_rate_gives_the_plain_natural_step(cls):
    def change(rate):
        model = small(cls, Drift(), learning_rate=rate, normalize_observations=False)
        before = actor_weights(model)
        return actor_weights(update(model)) - before

    assert change(0.1).any()
    np.testing.assert_allclose(change(0.3), 3 * change(0.1), atol=1e-6)


def test_trpo_logs_sb3_contribs_keys():
    model = update(small(TRPO, Drift()))
    theirs = "policy_objective value_loss kl_divergence_loss explained_variance is_line_search_success std n_updates"
    assert all(logged(model, f"train/{key}") is not None for key in theirs.split())
    assert logged(model, "train/policy_objective") > 0


@each(FIXED_LENGTH)
def test_estimating_in_the_middle_of_a_rollout_is_refused(cls):
    model = small(cls, Drift())
    with pytest.raises(RuntimeError, match="on_rollout_start"):
        model.learn(1, callback=Hook(step=lambda _: model.estimate_gradient()))
    assert update(model, callback=Hook(start=lambda _: model.estimate_gradient()))._n_updates == 1


@each(ALL)
def test_the_locals_at_the_end_give_the_same_advantages_again(cls):
    def recompute(callback):
        buffer = callback.model.rollout_buffer
        before = buffer.advantages.copy()
        assert callback.locals["log_probs"].shape == (2,)
        buffer.compute_returns_and_advantage(callback.locals["values"], callback.locals["dones"])
        np.testing.assert_allclose(buffer.advantages, before, atol=1e-4)

    update(small(cls, vec(Probe(), 2)), 3, callback=Hook(end=recompute))


@each(ALL)
def test_a_learning_rate_set_on_the_model_is_used(cls):
    model = small(cls, Drift())
    model.learning_rate = 0.0123
    assert (logged(update(model), "train/learning_rate"), logged(model, "train/skipped_update")) == (0.0123, 0)
