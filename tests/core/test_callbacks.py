"""What callbacks see, and what they may do."""

import re

import numpy as np
from stable_baselines3.common import callbacks as stock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pg_extras import TRPO, load
from tests.envs import Drift, Probe
from tests.support import (
    ALL,
    PERTURBED,
    Hook,
    each,
    logged,
    small,
    state,
    update,
    vec,
)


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


@each(PERTURBED)
def test_callbacks_see_the_unperturbed_policy(cls):
    model = update(small(cls, Drift()))
    before, seen = state(model), []
    update(model, callback=Hook(step=lambda _: seen.append(np.array_equal(state(model), before))))
    assert len(seen) == 64 and all(seen)


@each(ALL)
def test_the_locals_at_the_end_give_the_same_advantages_again(cls):
    def recompute(callback):
        buffer = callback.model.rollout_buffer
        before = buffer.advantages.copy()
        assert callback.locals["log_probs"].shape == (2,)
        buffer.compute_returns_and_advantage(callback.locals["values"], callback.locals["dones"])
        np.testing.assert_allclose(buffer.advantages, before, atol=1e-4)

    update(small(cls, vec(Probe(), 2)), 3, callback=Hook(end=recompute))


def test_weights_set_at_the_start_of_a_rollout_are_the_ones_that_act():
    def push_right(callback):
        callback.model.policy.load_from_vector(np.zeros_like(callback.model.policy.parameters_to_vector()))
        callback.model.policy.action_net.bias.data[2] = 50

    env = Probe()
    update(small(TRPO, env), 2, callback=Hook(start=push_right))
    assert set(np.ravel(env.actions)) == {2}
