"""A policy's state is cleared between episodes and carried across rollouts, whatever steps the envs."""

import functools

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.vec_env import VecCheckNan

from sb3_pg_extras import GPOMDP, PGPE, TRPO, WorkerVecEnv
from sb3_pg_extras.actors import make_actor
from tests.envs import ACTION_SPACES, VECTOR, Probe
from tests.memory import Uneven, distribution_along, log_probs_of, recurrent, through, twin_of
from tests.support import MODES, Hook, each, last_batch, update, vec, vector_env

BOX = ACTION_SPACES["box"]
KINDS = ["waiting", "lockstep", "workers", *MODES]

pytestmark = pytest.mark.on_cpu


@pytest.fixture(scope="module")
def workers():
    yield (env := WorkerVecEnv([functools.partial(Uneven, VECTOR, BOX)] * 3, n_workers=1))
    env.close()


@pytest.fixture(params=KINDS)
def envs(request):
    if request.param == "workers":
        return request.getfixturevalue("workers")
    if request.param in MODES:
        return vector_env(Uneven(VECTOR, BOX), 3, request.param)
    return (VecCheckNan if request.param == "lockstep" else lambda env: env)(vec(Uneven(VECTOR, BOX), 3))


def still(cls, env, **kwargs):
    """A model that never moves, and whose actions are its means."""
    model = recurrent(cls, env, **kwargs)
    model.estimate = lambda batch: (model.batches.append(batch), np.zeros(batch.actor.n_weights))[1]
    model.batches, model.n_critic_updates = [], 0
    th.nn.init.constant_(model.policy.log_std, -12)
    return model


def assert_drawn_from(policy, observations, actions):
    means = distribution_along(policy, observations, [0, len(actions)]).mean.detach()
    np.testing.assert_allclose(actions, means, atol=1e-4)


def test_each_whole_episode_starts_from_a_blank_state(envs):
    for batch in update(model := still(GPOMDP, envs, n_episodes=7), 2).batches:
        assert not batch.sequences.states.any()
        for rows in map(slice, batch.bounds[:-1], batch.bounds[1:]):
            assert_drawn_from(model.policy, batch.observations[rows], batch.actions[rows])


def test_an_episode_goes_on_from_its_state_in_the_next_rollout(envs):
    model, pasts, n_carried = still(TRPO, envs, n_steps=4), {}, 0
    for batch in update(model, 6).batches:
        for index, rows in enumerate(map(slice, batch.bounds[:-1], batch.bounds[1:])):
            seen, actions, state = batch.observations[rows], batch.actions[rows], batch.sequences.states[index]
            if batch.times[rows][0] == 0:
                assert not state.any()
            else:
                # Observations are random, so one of them tells which episode this is.
                past, n_carried = pasts[seen[0].tobytes()], n_carried + 1
                lstms = model.policy.lstm_actor, model.policy.lstm_critic
                np.testing.assert_allclose(
                    state, th.cat([through(model.policy, x, past[0])[1] for x in lstms]).detach()
                )
                seen, actions = np.vstack([past[0], seen]), np.vstack([past[1], actions])
            assert_drawn_from(model.policy, seen, actions)
            pasts[batch.final_observations[index].tobytes()] = seen, actions
    assert n_carried >= 6


def test_a_perturbed_episode_has_its_own_weights_and_state(envs):
    model = still(PGPE, envs)
    batch, twin = update(model).batches[0], twin_of(model.policy)
    for episode, rows in zip(batch.episode_ids, map(slice, batch.bounds[:-1], batch.bounds[1:]), strict=True):
        make_actor(twin).write(batch.perturbations.weights(batch.actor.read(), episode))
        assert_drawn_from(twin, batch.observations[rows], batch.actions[rows])


@pytest.mark.parametrize("envs", ["waiting", "workers"], indirect=True)
def test_callbacks_get_the_values_and_log_probs_that_the_buffer_does(envs):
    model, heard = update(recurrent(TRPO, envs, n_steps=7)), []
    update(
        model, callback=Hook(step=lambda hook: heard.append([hook.locals[x].ravel() for x in ("values", "log_probs")]))
    )
    buffer = model.rollout_buffer
    np.testing.assert_allclose(heard, np.stack([buffer.values, buffer.log_probs], axis=1), atol=1e-5)


@each([TRPO, GPOMDP])
def test_a_new_learn_forgets_the_state(cls):
    model = update(recurrent(cls, vec(Probe(length=70), 2)))
    model.set_env(model.env)
    old, batch = twin_of(model.policy), last_batch(model)
    expected = log_probs_of(distribution_along(old, batch.observations, batch.bounds), batch.actions)
    np.testing.assert_allclose(batch.log_probs, expected.detach(), atol=1e-6)
