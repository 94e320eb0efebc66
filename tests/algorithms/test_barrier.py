"""The pull toward equal probabilities in the steps of NPG and TRPO."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pg_extras import NPG, TRPO
from sb3_pg_extras.actors.choices import draw_evenly
from sb3_pg_extras.policies.masks import masked_distribution, to_mask_logits
from tests.envs import ACTION_SPACES, Drift, Masked, Probe
from tests.support import Subclassed, actor_weights, assign, distribution, each, flat, last_batch, small, update

STATES = spaces.Discrete(4)


@pytest.mark.parametrize(
    ("name", "mask", "means"),
    [
        ("discrete", None, [1]),
        ("discrete", [1, 1, 0], [0.5]),
        ("multi_discrete", None, [0.5, 1]),
        ("multi_discrete", [0, 1, 0, 1, 1], [1, 1.5]),
        ("multi_binary", None, [0.5, 0.5, 0.5]),
        ("multi_binary", [1, 0, 0, 1, 1, 1], [0, 1, 0.5]),
    ],
)
def test_the_allowed_actions_are_drawn_evenly(name, mask, means):
    space, n_states = ACTION_SPACES[name], 20_000
    mask_logits = None if mask is None else to_mask_logits([mask] * n_states, space, n_states)
    actions = draw_evenly(space, np.random.default_rng(0), n_states, mask_logits)
    assert actions.mean(axis=0) == pytest.approx(means, abs=0.02)


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@pytest.mark.parametrize("env", [Probe, Masked])
def test_its_gradient_is_that_of_the_mean_log_probability(policy, env):
    model = small(TRPO, env(STATES), policy, n_steps=4000, batch_size=4000, target_kl=1e-9)
    assign(model.policy.action_net.bias, [2, 0, -2])
    batch = last_batch(model)
    observations = th.as_tensor(batch.observations).to(model.device)
    log_probs = masked_distribution(model.policy, observations, batch.offsets).distribution.logits
    mean = log_probs[log_probs > -1e9].mean()
    exact = th.cat([part.ravel() for part in th.autograd.grad(mean, list(batch.actor.parameters.values()))])
    found = model._barrier_gradient(batch) / batch.advantages.std()
    np.testing.assert_allclose(found, exact.numpy(force=True), atol=0.03)
    assert exact.abs().max() > 0.2


@each([NPG, TRPO])
def test_it_revives_an_action_that_was_given_up(cls):
    def log_probability_after(**kwargs):
        model = small(cls, Probe(STATES), n_steps=256, **kwargs)
        assign(model.policy.action_net.bias, [0, 0, -20])  # The last action pays the most.
        return distribution(update(model, 15).policy, np.arange(4)).distribution.logits[:, 2].min()

    assert log_probability_after(barrier_coef=0) < -19 and log_probability_after() > -10


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("name", ["discrete", "multi_discrete", "multi_binary"])
def test_it_changes_the_step_and_not_the_estimate(policy, name):
    models = [small(NPG, Probe(STATES, ACTION_SPACES[name]), policy, barrier_coef=coef) for coef in (0, 1)]
    assert np.array_equal(*(flat(model.estimate_gradient()) for model in models))
    assert not np.allclose(*(actor_weights(update(model)) for model in models))


def test_it_is_on_only_for_numbered_states_with_discrete_actions():
    envs = Probe(STATES), Probe(STATES, ACTION_SPACES["box"]), Probe()
    assert [small(TRPO, env).barrier_coef for env in envs] == [0.03, 0, 0]
    assert TRPO("LinearPolicy", Probe(STATES)).barrier_coef == 0
    with pytest.raises(ValueError, match="barrier_coef is for discrete actions"):
        small(TRPO, Drift(), barrier_coef=0.1)
