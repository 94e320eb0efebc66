import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.exact import conservative_policy_iteration, improvement_bound, minorize_maximize, three_state_mdp
from tests.exact import fixtures as fx
from tests.exact.support import assert_close, generators, random_mdp

MDP = three_state_mdp()
ITERATIONS = pytest.mark.parametrize("iterate", [minorize_maximize, conservative_policy_iteration])


def test_reference_bound():
    bound = improvement_bound(MDP, fx.THETA, fx.THETA + 0.1 * MDP.natural_gradient(fx.THETA))
    assert_close(bound.objective, fx.BOUND_OBJECTIVE)
    assert_close(bound.surrogate, fx.BOUND_SURROGATE)
    assert_close(bound.max_advantage, fx.BOUND_MAX_ADVANTAGE)
    assert_close(bound.lower_bound, fx.BOUND_LOWER_BOUND)


@given(generators, st.sampled_from([1e-3, 0.1, 3]))
def test_the_bound_holds_and_touches_at_the_old_policy(rng, distance):
    mdp, logits = random_mdp(rng)
    bound = improvement_bound(mdp, logits, logits + distance * rng.normal(size=logits.shape))
    assert abs(bound.objective - bound.surrogate) <= bound.surrogate - bound.lower_bound + 1e-12
    assert_close(improvement_bound(mdp, logits, logits).lower_bound, mdp.objective(logits))


def test_ruling_out_an_action_voids_the_guarantee():
    assert improvement_bound(MDP, fx.THETA, [[0, -np.inf]] * 3).lower_bound == -np.inf


@ITERATIONS
@given(generators)
def test_every_update_earns_what_it_guarantees(iterate, rng):
    run = iterate(*random_mdp(rng), n_iterations=5)
    assert (run.lower_bounds >= run.objectives[:-1]).all()
    assert (run.objectives[1:] >= run.lower_bounds - 1e-12).all()


def test_minorize_maximize_finds_the_peak_of_the_bound():
    run, advantage = minorize_maximize(MDP, fx.THETA, 1), MDP.advantage(fx.THETA)
    bounds = [improvement_bound(MDP, fx.THETA, fx.THETA + step * advantage) for step in np.linspace(0, 0.03, 300)]
    assert_close(run.lower_bounds[0], max(bound.lower_bound for bound in bounds), 1e-6)
    assert_close(run.lower_bounds[0], improvement_bound(MDP, *run.logits).lower_bound)


def test_conservative_step_mixes_in_the_safe_share():
    advantage = fx.Q_VALUES - fx.VALUE[:, None]
    slope = fx.OCCUPANCY @ advantage.max(axis=1)
    share = 0.1**2 * slope / (4 * 0.9 * advantage.max())
    run = conservative_policy_iteration(MDP, fx.THETA, 1)
    assert_close(MDP.policy(run.logits[1]), (1 - share) * MDP.policy(fx.THETA) + share * (advantage > 0))
    assert_close(run.lower_bounds[0], fx.OBJECTIVE + share * slope / 2)


@ITERATIONS
def test_iterations_approach_the_optimum(iterate):
    assert iterate(MDP, fx.THETA, 500).objectives[-1] > 0.99 * fx.OPTIMUM


@ITERATIONS
def test_without_a_future_the_first_update_is_greedy_and_the_last(iterate):
    bandit = MDP.with_gamma(0)
    assert_close(iterate(bandit, fx.THETA, 10).objectives[1:], [bandit.optimum().objective])


@ITERATIONS
def test_bad_input_is_named(iterate):
    with pytest.raises(ValueError, match="`gamma` is below 1"):
        iterate(MDP.with_gamma(1), fx.THETA, 1)
    with pytest.raises(ValueError, match="`n_iterations`"):
        iterate(MDP, fx.THETA, 0)
