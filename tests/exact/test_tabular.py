import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

from sb3_pg_extras.exact import TabularMDP, three_state_mdp, two_state_mdp
from tests.exact import fixtures as fx
from tests.exact.support import assert_close, generators, horizons, numerical_gradient, numerical_hessian, random_mdp

MDP = three_state_mdp()
UNDISCOUNTED = {"discount_scores": False}


def fisher_from(blocks):
    return np.kron(np.diag(blocks), [[1, -1], [-1, 1]])


def changed(**changes):
    arguments = {"transitions": MDP.transitions, "rewards": MDP.rewards, "start": MDP.start, "gamma": MDP.gamma}
    return TabularMDP(**arguments | changes)


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("objective", {}, fx.OBJECTIVE),
        ("objective", {"horizon": 5}, fx.OBJECTIVE_5),
        ("value", {}, fx.VALUE),
        ("q_values", {}, fx.Q_VALUES),
        ("advantage", {}, fx.Q_VALUES - fx.VALUE[:, None]),
        ("occupancy", {}, fx.OCCUPANCY),
        ("fisher", {}, fisher_from(fx.FISHER_BLOCKS)),
        ("fisher", {"horizon": 5}, fisher_from(fx.FISHER_BLOCKS_5)),
        ("gradient", {}, fx.GRADIENT),
        ("gradient", {"horizon": 5}, fx.GRADIENT_5),
        ("gradient", {"horizon": 5, **UNDISCOUNTED}, fx.GRADIENT_5_UNDISCOUNTED_SCORES),
        ("gradient", {"horizon": 5, "bootstrap": True}, fx.GRADIENT_5_BOOTSTRAPPED),
        ("gradient", {"horizon": 5, "bootstrap": fx.VALUE}, fx.GRADIENT_5_BOOTSTRAPPED),
        ("gradient", {"horizon": 5, "bootstrap": True, **UNDISCOUNTED}, fx.GRADIENT_5_BOOTSTRAPPED_UNDISCOUNTED_SCORES),
        ("natural_gradient", {}, fx.NATURAL_GRADIENT),
        ("natural_gradient", {"horizon": 5}, fx.NATURAL_GRADIENT_5),
        ("natural_gradient", {"horizon": 5, "bootstrap": True, **UNDISCOUNTED}, fx.NATURAL_GRADIENT),
    ],
)
def test_reference_values(method, options, expected):
    assert_close(getattr(MDP, method)(fx.THETA, **options), expected)


def test_reference_values_with_features():
    policy = fx.FEATURE_THETA, fx.FEATURES
    assert_close(MDP.objective(*policy), fx.FEATURE_OBJECTIVE)
    assert_close(MDP.gradient(*policy), fx.FEATURE_GRADIENT)
    assert_close(MDP.natural_gradient(*policy), fx.FEATURE_NATURAL_GRADIENT)
    assert_close(MDP.natural_gradient(*policy, horizon=5), fx.FEATURE_NATURAL_GRADIENT_5)


def test_reference_optimum():
    optimum = MDP.optimum()
    assert_close(optimum.objective, fx.OPTIMUM)
    assert tuple(optimum.actions) == fx.OPTIMAL_ACTIONS


def test_equal_rewards_favour_survival():
    assert_close(changed(rewards=np.ones((3, 2))).gradient(fx.THETA, horizon=5), fx.GRADIENT_5_UNIT_REWARDS)


def test_only_the_natural_gradient_leaves_the_two_state_plateau():
    mdp, features = two_state_mdp(), np.eye(2)[:, None, :] * [[1], [0]]
    vanilla = natural = np.log([9, 1 / 9])
    assert_close(mdp.gradient(vanilla, features), [2.712285, 0.228285])
    assert_close(mdp.natural_gradient(natural, features), [1.665, 1.335])
    for _ in range(100):
        vanilla = vanilla + 0.05 * mdp.gradient(vanilla, features)
        natural = natural + 0.05 * mdp.natural_gradient(natural, features)
    assert_close(mdp.objective(vanilla, features), 19.80169191)
    assert_close(mdp.objective(natural, features), 37.90011767)
    assert_close(mdp.optimum().objective, 38)


@given(generators, horizons)
def test_gradient_is_the_slope_of_the_objective(rng, horizon):
    mdp, logits = random_mdp(rng)
    for policy in (logits, None), (rng.normal(size=3), rng.normal(size=(*logits.shape, 3))):
        slope = numerical_gradient(lambda theta, p=policy: mdp.objective(theta, p[1], horizon=horizon), policy[0])
        assert_close(mdp.gradient(*policy, horizon=horizon), slope)


@given(generators, horizons)
def test_fisher_is_the_curvature_of_the_kl(rng, horizon):
    mdp, logits = random_mdp(rng)
    theta, features = rng.normal(size=3), rng.normal(size=(*logits.shape, 3))
    old, visits = mdp.policy(theta, features), mdp.occupancy(theta, features, horizon=horizon)
    curvature = numerical_hessian(lambda new: visits @ rel_entr(old, mdp.policy(new, features)).sum(axis=1), theta)
    assert_close(mdp.fisher(theta, features, horizon=horizon), curvature, 1e-5)


@given(generators, st.integers(1, 6), st.booleans(), st.booleans())
def test_natural_gradient_is_the_shortest_solution(rng, horizon, bootstrap, discount_scores):
    mdp, logits = random_mdp(rng)
    options = {"horizon": horizon, "discount_scores": discount_scores}
    for policy in (logits, None), (rng.normal(size=3), rng.normal(size=(*logits.shape, 3))):
        inverse = np.linalg.pinv(mdp.fisher(*policy, **options), rcond=1e-12)
        expected = inverse @ mdp.gradient(*policy, bootstrap=bootstrap, **options).ravel()
        assert_close(mdp.natural_gradient(*policy, bootstrap=bootstrap, **options).ravel(), expected, 1e-6)


@given(generators)
def test_optimum_is_the_best_deterministic_policy(rng):
    mdp, _ = random_mdp(rng)
    logits = np.where(np.eye(mdp.n_actions), 0, -np.inf)
    choices = itertools.product(*map(np.flatnonzero, mdp.legal))
    best = max(mdp.objective(logits[list(actions)]) for actions in choices)
    assert_close(mdp.optimum().objective, best)
    assert_close(mdp.objective(logits[mdp.optimum().actions]), best)
    assert_close(mdp.optimum(horizon=500).objective, best)


def test_the_best_action_depends_on_the_steps_left():
    optimum = two_state_mdp().optimum(horizon=4)
    assert optimum.actions[:, 0].tolist() == [1, 1, 0, 0]
    assert_close(optimum.objective, 2 * (0.95 + 0.95**2 + 0.95**3))


def test_a_masked_action_is_never_taken_and_has_no_gradient():
    mdp = changed(masks=[[True, True], [True, False], [True, True]])
    assert mdp.policy(fx.THETA)[1].tolist() == [1, 0]
    assert not mdp.gradient(fx.THETA)[1].any()
    assert not mdp.natural_gradient(fx.THETA)[1].any()
    assert mdp.optimum().actions[1] == 0


def test_an_unreachable_state_has_no_natural_gradient():
    mdp = TabularMDP([[[0.9, 0], [0.5, 0]], [[0.3, 0.7], [1, 0]]], [[1, 0], [5, 0]], [1, 0], 0.9)
    direction = mdp.natural_gradient(np.zeros((2, 2)))
    assert direction[0].all() and not direction[1].any()


def test_undiscounted_sums_need_termination_or_a_horizon():
    undiscounted, endless = MDP.with_gamma(1), two_state_mdp().with_gamma(1)
    assert_close(undiscounted.gradient(fx.THETA), undiscounted.gradient(fx.THETA, horizon=500))
    assert_close(undiscounted.optimum().objective, undiscounted.optimum(horizon=2000).objective)
    assert_close(endless.occupancy(np.zeros((2, 2)), horizon=7).sum(), 7)
    with pytest.raises(ValueError, match=r"never terminates.*horizon"):
        endless.objective(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: changed(transitions=2 * MDP.transitions), r"transitions\[0, 0\].*at most 1"),
        (lambda: changed(transitions=-MDP.transitions), "non-negative"),
        (lambda: changed(transitions=MDP.transitions[:2]), r"`transitions` has shape.*\(3, 2, 3\)"),
        (lambda: changed(rewards=[[1, 2], [3]]), "`rewards` is not an array"),
        (lambda: changed(rewards=np.full((3, 2), np.nan)), "`rewards` holds NaN"),
        (lambda: changed(start=[0.5, 0.3, 0.1]), "`start`.*sum to 1"),
        (lambda: changed(gamma=1.5), "`gamma`"),
        (lambda: changed(masks=[[1, 1], [0, 0], [1, 0]]), "no action in state 1"),
        (lambda: changed(masks=np.full((3, 2), 0.5)), "True and False"),
        (lambda: MDP.objective(fx.THETA.T), r"`theta` has shape.*\(3, 2\)"),
        (lambda: MDP.objective(np.full((3, 2), -np.inf)), "no action in state 0"),
        (lambda: MDP.objective(np.zeros(3), fx.FEATURES), r"`theta` has shape.*\(2\)"),
        (lambda: MDP.gradient(fx.THETA, horizon=0), "`horizon`"),
        (lambda: MDP.gradient(fx.THETA, horizon=2, bootstrap=[1.0]), "`bootstrap`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
