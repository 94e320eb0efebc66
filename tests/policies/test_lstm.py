"""The LSTM policies: their arguments, ``predict``, and their observation statistics."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import EvalCallback

from sb3_pg_extras import GPOMDP, TRPO, MlpLstmPolicy
from sb3_pg_extras.policies.statistics import update_statistics
from tests.envs import ACTION_SPACES, IMAGE, MIXED, VECTOR, Masked, Probe
from tests.memory import SMALL, distribution_along, log_probs_of, recurrent, twin_of
from tests.support import last_batch, small, update, vec


@pytest.mark.on_cpu
@pytest.mark.parametrize(
    "settings",
    [{"n_lstm_layers": 2}, {"shared_lstm": True, "enable_critic_lstm": False}, {"enable_critic_lstm": False}],
    ids=str,
)
def test_with_the_weights_of_sb3_contrib_it_predicts_the_same(settings):
    env, rng = Probe(VECTOR, ACTION_SPACES["box"]), np.random.default_rng(0)
    theirs = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=SMALL | settings, seed=0)
    th.nn.init.normal_(theirs.policy.action_net.weight)
    ours = TRPO("MlpLstmPolicy", env, policy_kwargs=SMALL | settings)
    ours.policy.load_state_dict(theirs.policy.state_dict())
    for shape in [(), (3,)]:
        results = [(None, None)] * 2
        for _ in range(6):
            seen, starts = rng.standard_normal(shape + VECTOR.shape), rng.random(shape or 1) < 0.3
            results = [x.predict(seen, last[1], starts, True) for x, last in zip((ours, theirs), results, strict=True)]
            for found, expected in zip(*results, strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)


@pytest.mark.on_cpu
@pytest.mark.parametrize(
    ("policy", "space", "settings"),
    [
        ("CnnLstmPolicy", IMAGE, {"features_extractor_kwargs": {"features_dim": 4}}),
        ("CnnLstmPolicy", IMAGE, {"features_extractor_kwargs": {"features_dim": 4}, "share_features_extractor": False}),
        ("MultiInputLstmPolicy", MIXED, {}),
    ],
)
def test_images_and_dicts(policy, space, settings):
    model = update(recurrent(TRPO, Probe(space), policy, settings, n_steps=8, normalize_observations="auto"))
    old, batch = twin_of(model.policy), last_batch(model)
    expected = distribution_along(old, batch.observations, batch.bounds, batch.sequences.states)
    np.testing.assert_allclose(batch.log_probs, log_probs_of(expected, batch.actions).detach(), atol=1e-6)
    for name, weights in model.policy.named_parameters():
        assert not th.equal(weights, old.get_parameter(name)), name
    assert model.predict(space.sample())[1][0].shape == (1, 1, 3)


@pytest.mark.parametrize("kind", ["discrete", "multi_discrete", "multi_binary"])
def test_masks_hold_in_training_and_in_evaluations(kind):
    env = Masked(VECTOR, ACTION_SPACES[kind])  # It raises an error at a forbidden action.
    evaluation = EvalCallback(vec(env, 2), n_eval_episodes=4, eval_freq=20, deterministic=False, verbose=0)
    model = update(small(GPOMDP, env, "MlpLstmPolicy", policy_kwargs=SMALL), 2, callback=evaluation)
    assert evaluation.last_mean_reward > 0
    with pytest.raises(ValueError, match="trained with action masks"):
        model.predict(VECTOR.sample())


@pytest.mark.parametrize("critic", [{}, {"shared_lstm": True}, {"enable_critic_lstm": False}], ids=str)
def test_new_statistics_change_neither_actions_nor_values(critic):
    env = Probe(spaces.Box(10, 12, (2,)))
    model = recurrent(TRPO, env, lstm=critic, normalize_observations=True)
    model.policy.normalizer.write(count=1, mean=10.8, std=0.7, shift=10.8, scale=0.7, low=0, high=20)
    batch = last_batch(model)

    def outputs():
        critic = batch.actor.critic().along(batch.sequences)
        scores = batch.actor.at(batch.observations, batch.actions, None, batch.sequences)
        return np.hstack([scores.log_probs(), *critic.rollout_values(batch.observations, batch.final_observations)])

    before, shift = outputs(), model.policy.normalizer.read("shift")
    update_statistics(model.policy, batch.observations - 0.5)
    assert np.abs(model.policy.normalizer.read("shift") - shift).min() > 0.1
    np.testing.assert_allclose(outputs(), before, atol=1e-9)


def test_the_policy_alone_saves_and_loads(tmp_path):
    policy = update(small(TRPO, Probe(), "MlpLstmPolicy", policy_kwargs=SMALL | {"n_lstm_layers": 2})).policy
    policy.save(tmp_path / "policy")
    seen = VECTOR.sample()
    assert np.array_equal(MlpLstmPolicy.load(tmp_path / "policy").predict(seen)[1], policy.predict(seen)[1])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lstm_hidden_size": 0}, "lstm_hidden_size must be a whole number"),
        ({"n_lstm_layers": 1.5}, "n_lstm_layers must be a whole number"),
        ({"shared_lstm": True, "enable_critic_lstm": True}, "drop shared_lstm or enable_critic_lstm"),
        ({"shared_lstm": True, "share_features_extractor": False}, "drop shared_lstm or share_features_extractor"),
        ({"lstm_kwargs": {"bidirectional": True}}, "bidirectional is not supported"),
    ],
)
def test_senseless_settings_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        TRPO("MlpLstmPolicy", Probe(), policy_kwargs=settings)


def test_nothing_acts_without_the_right_state():
    model, seen = recurrent(TRPO, Probe()), np.zeros((2, *VECTOR.shape))
    with pytest.raises(ValueError, match="pass the state that predict returned last"):
        model.predict(seen, model.predict(seen[0])[1])
    with pytest.raises(ValueError, match="episode_start has 3 entries"):
        model.predict(seen, None, np.ones(3, bool))
    for method in (model.policy, model.policy.get_distribution, model.policy.predict_values):
        with pytest.raises(ValueError, match="has memory"):
            method(th.tensor(seen))

    class Own(MlpLstmPolicy):
        def get_distribution(self, obs):
            raise NotImplementedError

    with pytest.raises(ValueError, match=r"Own\.get_distribution would never be called"):
        TRPO(Own, Probe())
