"""The baselines against their definitions, and against values worked out by hand."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths import likelihood_ratio as ratio
from sb3_pg_extras.maths.returns import pad_episodes
from tests.maths.support import shares, streams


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
