import numpy as np
import pytest

from sb3_pg_extras.experiments.comparison import interquartile_mean, interval


def test_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([-1000, 0, 1, 2, 3, 10, 11, 1000]) == 4


# The exponential's is twice the integral of x exp(-x) between its quartiles, log(4/3) and log(4).
@pytest.mark.parametrize(
    ("distribution", "truth"),
    [("normal", 0.0), ("exponential", 1.5 * (1 + np.log(4 / 3)) - 0.5 * (1 + np.log(4)))],
)
@pytest.mark.parametrize("n_seeds", [5, 10])
def test_interval_covers_the_true_value(distribution, truth, n_seeds):
    samples = getattr(np.random.default_rng(0), distribution)(size=(n_seeds, 1500))
    low, high = interval(samples, n_resamples=1000)
    assert 0.925 < np.mean((low <= truth) & (truth <= high)) < 0.98


def test_interval_depends_on_the_values_alone():
    values = np.random.default_rng(0).normal(size=12)
    assert interval(values) == interval(values[::-1])
