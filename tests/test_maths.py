"""The maths against slow, obvious versions of itself and against values worked out by hand."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths import compatible, features, perturbation
from sb3_pg_extras.maths import likelihood_ratio as ratio
from sb3_pg_extras.maths.moments import Moments, merge_moments
from sb3_pg_extras.maths.returns import discounted_sums, pad_episodes
from sb3_pg_extras.maths.solvers import conjugate_gradients, ridge_regression, solve_matrix_free

streams = st.integers(0, 2**32).map(np.random.default_rng)
shares = st.floats(0, 1)


@given(streams, st.integers(1, 70), shares)
def test_discounted_sums_are_the_recursion(rng, n, decay):
    terms, stops = rng.normal(size=(n, 2)), rng.random(n) < 0.1
    expected, carried = np.zeros_like(terms), 0
    for t in reversed(range(n)):
        expected[t] = carried = terms[t] + (0 if stops[t] else decay * carried)
    np.testing.assert_allclose(discounted_sums(terms, decay, stops), expected, atol=1e-12)


@given(streams, st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_merged_moments_are_those_of_all_the_samples(rng, sizes):
    parts, moments = [1e6 + rng.normal(size=(size, 2)) for size in sizes], Moments(0, np.zeros(2), np.zeros(2))
    for part in parts:
        moments = merge_moments(moments, part)
    np.testing.assert_allclose(moments[1:], [np.vstack(parts).mean(axis=0), np.vstack(parts).std(axis=0)], atol=1e-7)


@pytest.mark.parametrize("n", [3, 200])
def test_the_sum_of_others_survives_a_dominant_row(n):
    terms = np.ones((n, 1))
    terms[1] = 1e30
    assert ratio.sum_of_others(terms)[:, 0].tolist() == [1e30, n - 1] + [1e30] * (n - 2)


def test_many_episodes_and_weights_give_the_same_baseline_in_blocks():
    rng = np.random.default_rng(0)
    scores, returns = rng.standard_normal((150, 1000)), rng.standard_normal(150)
    others = 1 - np.eye(150)
    baselines = (others @ (scores**2 * returns[:, None])) / (others @ scores**2)
    expected = (scores * (returns[:, None] - baselines)).mean(axis=0)
    np.testing.assert_allclose(ratio.optimal_baseline_gradient(scores, returns, 1.0), expected, atol=1e-12)


@pytest.mark.parametrize(("share", "expected"), [(0, 13 / 6), (1, 33 / 13)])
def test_the_baselines_by_hand(share, expected):
    assert ratio.optimal_baseline_gradient(np.array([[1.0], [-2], [3]]), np.array([1.0, 2, 4]), share) == pytest.approx(
        expected
    )


@given(streams, st.sampled_from([2, 3, 7, 140]), shares)
def test_the_optimal_baseline_is_its_definition(rng, n, share):
    scores, returns = rng.normal(size=(n, 3)), rng.normal(size=n)
    scores[1:, 0] = 0
    expected = np.zeros(3)
    for i, k in itertools.product(range(n), range(3)):
        others, weights = np.delete(returns, i), np.delete(scores[:, k], i) ** 2
        optimal = np.average(others, weights=weights if weights.any() else None)
        expected[k] += scores[i, k] * (returns[i] - share * optimal - (1 - share) * others.mean()) / n
    np.testing.assert_allclose(ratio.optimal_baseline_gradient(scores, returns, share), expected, atol=1e-10)


@given(streams, st.lists(st.integers(1, 6), min_size=2, max_size=5), st.floats(0.1, 1))
def test_gpomdps_two_orders_of_summing_agree(rng, lengths, gamma):
    bounds, discounts = np.cumsum([0, *lengths]), gamma ** np.concatenate([np.arange(n) for n in lengths])
    scores, rewards = rng.normal(size=(2, bounds[-1]))
    traces = pad_episodes(scores, bounds).cumsum(axis=1).T[:, :, None]
    by_reward = ratio.gpomdp_optimal_gradient(traces, pad_episodes(discounts * rewards, bounds), share=0)
    by_score = scores @ (discounts * ratio.returns_to_go(rewards, bounds, gamma, mean_baseline=True)) / len(lengths)
    assert by_reward == pytest.approx(by_score, abs=1e-10)


@given(streams, st.integers(1, 6), st.sampled_from([1e-12, 1, 1e12]))
def test_the_iterative_solvers_solve(rng, n, scale):
    root, target = rng.normal(size=(n, n)), scale * rng.normal(size=n)
    for solve, matrix in [(conjugate_gradients, root @ root.T), (solve_matrix_free, root - root.T)]:
        expected = np.linalg.solve(matrix + np.eye(n), target)
        # Conjugate gradients stop at a residual of a thousandth, and no singular value here is below 1.
        assert np.linalg.norm(solve(matrix.dot, target, 1.0, 20) - expected) <= 1e-3 * np.linalg.norm(target)


@given(streams, st.integers(2, 8), st.integers(1, 8), st.floats(0.01, 2))
def test_ridge_regression_is_the_same_in_either_form(rng, n, p, ridge):
    rows, targets = rng.normal(size=(n, p)), rng.normal(size=n)
    expected = np.linalg.solve(rows.T @ rows + ridge * np.sum(rows**2) / n * np.eye(p), rows.T @ targets)
    np.testing.assert_allclose(ridge_regression(rows, targets, ridge), expected, atol=1e-9)


@given(streams)
def test_enac_recovers_the_weights_whatever_the_start_state_adds(rng):
    scores, starts, weights = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), rng.normal(size=3)
    returns = scores @ weights + 100 * (starts[:, 0] * starts[:, 1] + starts[:, 0] - 3)
    basis = compatible.best_start_basis(starts, returns)
    np.testing.assert_allclose(compatible.episodic_natural_gradient(scores, returns, basis, 0.0), weights, atol=1e-8)


def test_enac_spends_no_episodes_on_start_states_that_do_not_matter():
    rng = np.random.default_rng(0)
    sizes = [compatible.best_start_basis(rng.normal(size=(10, 4)), rng.normal(size=10)).shape[1] for _ in range(100)]
    assert sizes.count(1) > 80


CURVATURE, PEAK, MEAN = np.array([[2, 0.5], [0.5, 1]]), np.array([1, -1]), np.array([0, 0.5])


def quadratic_pairs(changes):
    errors = np.stack([MEAN + changes, MEAN - changes], axis=1) - PEAK
    return -np.einsum("mki,ij,mkj->mk", errors, CURVATURE, errors) / 2


def test_finite_differences_are_exact_on_a_quadratic():
    signs, noise = np.array(list(itertools.product((-1, 1), repeat=2))), np.random.default_rng(0).normal(size=(3, 2))
    np.testing.assert_allclose(perturbation.mirrored_gradient(signs, quadratic_pairs(0.3 * signs), 0.3), [1.25, -1])
    np.testing.assert_allclose(
        perturbation.regression_gradient(noise, quadratic_pairs(0.3 * noise), 0.3, 0), [1.25, -1]
    )


def test_pgpes_gradients_on_a_quadratic():
    std, noises = np.array([0.5, 0.2]), np.random.default_rng(0).normal(size=(8000, 3, 2))
    pairs = [(noise, quadratic_pairs(std * noise)) for noise in noises]
    estimates = np.array([[perturbation.mirrored_gradient(*p, std), perturbation.log_std_gradient(*p)] for p in pairs])
    errors = estimates.mean(axis=0) - [[1.25, -1], [-0.5, -0.04]]
    assert np.all(np.abs(errors) < 4 * estimates.std(axis=0) / np.sqrt(len(noises)))


def test_the_best_pairs_are_those_with_the_best_member():
    assert perturbation.best_pairs(np.array([[1, 2], [9, 9], [3, 0], [0, 9]]), 3).tolist() == [3, 1, 2]


@given(streams, st.integers(1, 40), st.integers(0, 300))
def test_value_features_keep_to_their_budget_and_depend_on_the_point_alone(rng, n_dims, budget):
    points = rng.normal(size=(5, n_dims))
    values = features.value_features(points, budget)
    assert values.shape[1] <= max(budget, 4)
    np.testing.assert_allclose(features.value_features(points[3:], budget), values[3:], atol=1e-12)
