"""A batch stands alone: it answers for the policy that collected it, wherever that policy has gone since."""

from unittest import mock

import numpy as np
import pytest

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.core.steps import optimizer_step
from tests.envs import ACTION_SPACES, Probe
from tests.support import Subclassed, last_batch, small, update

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
@pytest.mark.parametrize("back_end", BACK_ENDS)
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


def test_the_next_rollout_leaves_a_batchs_arrays_as_they_were():
    model = small(TRPO, Probe())
    batch = last_batch(model)
    arrays = {name: value.copy() for name, value in vars(batch).items() if isinstance(value, np.ndarray)}
    assert not np.array_equal(last_batch(model).observations, arrays["observations"])
    np.testing.assert_equal({name: getattr(batch, name) for name in arrays}, arrays)
