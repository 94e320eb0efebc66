"""A batch stands alone: it answers for the policy that collected it, wherever that policy has gone since."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch as th

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.core.steps import optimizer_step
from tests.envs import ACTION_SPACES, Probe
from tests.support import ALL, Subclassed, each, last_batch, small, update, vec

BACK_ENDS = {"closed_form": "MlpPolicy", "autograd": Subclassed}
MOVES = {
    "write": lambda actor: actor.write(actor.read() + 0.3 * noise(actor, seed=1)),
    "optimiser": lambda actor: optimizer_step(actor, noise(actor, seed=1), normalize=False),
    "statistics": lambda actor: actor.policy.normalizer.shift.add_(5),
}


def noise(actor, seed):
    return np.random.default_rng(seed).normal(size=actor.n_weights)


def answers(batch, theta):
    rng, results = np.random.default_rng(0), []
    for scores, n in [(batch.scores, len(batch)), (batch.scores_at(slice(3, 10)), 7)]:
        weights, vector = rng.normal(size=n), rng.normal(size=len(theta))
        results += [scores.log_probs(), scores.sum(weights), scores.dot(vector)]
        results += [scores.fisher_product(vector, weights), *scores.trial(theta + 0.1 * vector)]
    return np.concatenate(results)


def unused_batch(back_end, head):
    """A batch of a trained policy, whose scores have not been asked anything yet."""
    model = update(small(TRPO, Probe(action_space=ACTION_SPACES[head]), BACK_ENDS[back_end], learning_rate=0.1))
    with mock.patch.object(model, "estimate", side_effect=lambda batch: batch.actor.read()) as estimate:
        model.estimate_gradient()
    return estimate.call_args.args[0]


@pytest.mark.parametrize("used_before", [False, True], ids=["unused", "used"])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("head", ["box", "discrete"])
@pytest.mark.parametrize("back_end", [pytest.param("closed_form", marks=pytest.mark.on_cpu), "autograd"])
def test_the_scores_give_the_same_answers_after_the_actor_has_moved(back_end, head, move, used_before):
    batch, undisturbed = unused_batch(back_end, head), unused_batch(back_end, head)
    theta = batch.actor.read()
    assert batch.actor.back_end == back_end
    if used_before:
        answers(batch, theta)
    MOVES[move](batch.actor)
    moved_to = batch.actor.read()
    now = make_actor(batch.actor.policy).at(batch.observations, batch.actions, None)
    assert not np.allclose(now.log_probs(), batch.log_probs, atol=1e-3)
    np.testing.assert_allclose(answers(batch, theta), answers(undisturbed, theta), rtol=1e-6)
    assert np.array_equal(batch.actor.read(), moved_to)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@each(ALL)
def test_after_its_update_a_batch_has_the_log_probs_of_the_policy_that_collected_it(cls, back_end):
    model = update(small(cls, vec(Probe(action_space=ACTION_SPACES["box"]), 2), BACK_ENDS[back_end]))
    collecting = copy.deepcopy(model.policy.state_dict())
    batch = last_batch(model)

    def policys_own():
        steps = (th.as_tensor(part, device=model.device) for part in (batch.observations, batch.actions))
        return model.policy.evaluate_actions(*steps)[1].numpy(force=True)

    from_scores = batch.scores_at(slice(None)).log_probs()
    assert not np.allclose(policys_own(), batch.log_probs, atol=1e-3)
    model.policy.load_state_dict(collecting)
    np.testing.assert_allclose([batch.log_probs, from_scores], [policys_own()] * 2, atol=1e-4)


def test_the_next_rollout_leaves_a_batchs_arrays_as_they_were():
    model = small(TRPO, Probe())
    batch = last_batch(model)
    arrays = {name: value.copy() for name, value in vars(batch).items() if isinstance(value, np.ndarray)}
    assert not np.array_equal(last_batch(model).observations, arrays["observations"])
    np.testing.assert_equal({name: getattr(batch, name) for name in arrays}, arrays)
