"""Scores and values of the LSTM policies, against torch's own LSTM and dense matrices."""

from itertools import pairwise

import numpy as np
import pytest
import torch as th

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.chunks import ChunkedScores
from sb3_pg_extras.maths.lstm import LstmPass
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies import lstm, recurrence, spaces
from tests.envs import ACTION_SPACES, VECTOR, Masked
from tests.memory import Recall, Uneven, distribution_along, gradient, log_probs_of, recurrent, through, twin_of
from tests.support import last_batch, small, update, vec

KINDS = {
    "box": (Uneven(VECTOR, ACTION_SPACES["box"]), {}),
    "two-layers": (Uneven(), {"n_lstm_layers": 2, "lstm_kwargs": {"bias": False}}),
    "masks": (Masked(), {}),
}


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


def by_cells(module, inputs, sequences):
    """The way that a GPU takes."""
    return recurrence.unroll(lambda rows, state: recurrence.lstm_step(module, rows, state), inputs, sequences, inputs)


def dense_fisher(distribution, actor, weights):
    """``Σ_t weights_t E[u u']``, with a sum over the actions, or with a Gaussian's known moments."""
    if isinstance(distribution, th.distributions.Categorical):
        terms, sizes = distribution.logits, distribution.probs
    else:
        mean, std = distribution.mean, distribution.stddev
        terms, sizes = th.hstack([mean, std]), th.hstack([std**-2, 2 * std**-2])
    slopes = np.array([gradient(term, actor) for term in terms.flatten()])
    return slopes.T * (sizes.numpy(force=True) * weights[:, None]).ravel() @ slopes


@pytest.mark.on_cpu
@pytest.mark.parametrize(
    ("kind", "way"), [*((kind, "whole") for kind in KINDS), ("masks", "chunks"), ("two-layers", "cells")]
)
def test_scores_follow_the_state_through_each_sequence(kind, way, monkeypatch):
    if way == "chunks":
        monkeypatch.setattr(spaces, "_MOST_ROWS", 4)
    if way == "cells":
        monkeypatch.setattr(lstm, "unroll_lstm", by_cells)
    model = recurrent(TRPO, vec(KINDS[kind][0], 2), lstm=KINDS[kind][1], n_steps=13)
    old = twin_of(update(model).policy)
    batch, actor, rng = last_batch(model), make_actor(old), np.random.default_rng(0)
    scores, weights, vector = batch.scores, rng.random(len(batch)), rng.standard_normal(actor.n_weights)
    assert batch.sequences.states.any() and isinstance(scores, ChunkedScores) == (way == "chunks")

    def along(policy):
        return distribution_along(policy, batch.observations, batch.bounds, batch.sequences.states, batch.offsets)

    before, after = along(old), along(model.policy)
    log_probs = log_probs_of(before, batch.actions)
    rows = np.array([gradient(each, actor) for each in log_probs])
    close(scores.log_probs(), log_probs.detach())
    close(scores.sum(weights), weights @ rows)
    close(scores.dot(vector), rows @ vector)
    close(scores.episode_sums(weights, batch.bounds), np.add.reduceat(weights[:, None] * rows, batch.bounds[:-1]))
    close(scores.entropy_gradient(weights), gradient(before.entropy() @ th.tensor(weights), actor))
    close(scores.fisher_product(vector, weights), dense_fisher(before, actor, weights) @ vector)

    trial = scores.trial(make_actor(model.policy).read())
    close(trial.log_ratio, (log_probs_of(after, batch.actions) - log_probs).detach())
    close(trial.kl, th.distributions.kl_divergence(before, after).detach())
    assert trial.kl.mean() > 1e-4
    moved = make_actor(model.policy).at(batch.observations, batch.actions, batch.offsets, batch.sequences)
    close(scores.kl_to(moved), trial.kl)

    steps = np.array([20, 3, 4, 25, 11])
    close(scores.rows(steps), rows[steps])
    close(scores.subset(steps).subset(slice(1, None)).dot(vector), rows[steps[1:]] @ vector)
    only = np.isin(np.arange(len(batch)), steps) * weights
    close(scores.subset(steps).fisher_product(vector, weights[steps]), scores.fisher_product(vector, only))


@pytest.mark.on_cpu
@pytest.mark.parametrize("critic", [{}, {"shared_lstm": True}, {"enable_critic_lstm": False}], ids=str)
def test_values_follow_the_state_through_a_sequence_and_past_its_end(critic):
    model = recurrent(TRPO, vec(Uneven(), 2), lstm=critic, n_steps=13)
    batch, policy, expected = last_batch(model, 2), model.policy, []
    ends = zip(pairwise(batch.bounds), batch.sequences.states, batch.final_observations, strict=True)
    for span, state, final in ends:
        seen = np.vstack([batch.observations[slice(*span)], final])
        if policy.critic is None:
            outputs, _ = through(policy, policy.lstm_critic or policy.lstm_actor, seen, state[-6:])
        else:
            outputs = policy.critic(th.tensor(seen).double())
        expected.append(policy.value_net(policy.mlp_extractor.forward_critic(outputs)).numpy(force=True).ravel())
    bound, theta = batch.actor.critic().along(batch.sequences), batch.actor.read()
    values, finals = bound.rollout_values(batch.observations, batch.final_observations)
    close(values, np.concatenate([each[:-1] for each in expected]))
    close(finals, [each[-1] for each in expected])
    # A minibatch may start anywhere, and must still see the values that whole sequences give.
    assert bound.fit(batch.observations, values, 1.0, [np.array([9, 10, 11, 0, 1, 2, 14, 20])]) < 1e-20
    bound.fit(batch.observations, values + 1, 1.0, [np.arange(len(batch))])
    assert np.array_equal(batch.actor.read(), theta)


def test_the_critic_learns_what_only_memory_can_tell():
    model = small(TRPO, Recall(3), "MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 8}, learning_rate=0.02)
    batch = last_batch(model)
    critic, rng = batch.actor.critic().along(batch.sequences), np.random.default_rng(0)
    cues = np.repeat(batch.observations[::4, 0], 4)
    critic.fit(batch.observations, cues, 1.0, [critic.shuffled(64, rng)[:32] for _ in range(60)])
    assert np.abs(critic.rollout_values(batch.observations, batch.final_observations)[0] - cues).max() < 0.2


@pytest.mark.on_cpu
def test_one_long_sequence_does_not_pad_the_short_ones(monkeypatch):
    made, policy = [], recurrent(TRPO, Recall()).policy
    monkeypatch.setattr(recurrence, "LstmPass", lambda *args: made.append(args[0].shape) or LstmPass(*args))
    policy.latents_over(th.zeros(600, 1), Sequences(np.array([1] * 100 + [500]), policy.blank_states(101)))
    assert made == [(600, 12)]


def test_scores_need_the_sequences():
    with pytest.raises(ValueError, match=r"has memory.*batch\.sequences"):
        make_actor(recurrent(TRPO, Recall()).policy).at(np.zeros((2, 1)), np.zeros(2), None)
