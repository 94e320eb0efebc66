import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.exact import LQR, scalar_lqr, second_order_lqr
from tests.exact import fixtures as fx
from tests.exact.support import assert_close, generators, horizons, numerical_gradient, numerical_hessian, random_lqr

PROBLEM = second_order_lqr()
UNSTABLE = [[1.0, 1.0]]


def changed(**changes):
    names = "A", "B", "Q", "R", "noise_covariance", "start_covariance", "gamma"
    return LQR(**{name: getattr(PROBLEM, name) for name in names} | changes)


def split(flat, gain):
    return flat[: gain.size].reshape(gain.shape), flat[gain.size :]


def cubature(covariance):
    """Points over which the mean of any cubic equals its mean under N(0, covariance)."""
    points = np.sqrt(len(covariance)) * np.linalg.cholesky(covariance).T
    return np.vstack([points, -points])


@pytest.mark.parametrize(
    ("method", "horizon", "expected"),
    [
        ("objective", None, fx.LQR_OBJECTIVE),
        ("objective", 20, fx.LQR_OBJECTIVE_20),
        ("fisher", None, fx.LQR_FISHER),
        ("gradient", None, fx.LQR_GRADIENT),
        ("gradient", 20, fx.LQR_GRADIENT_20),
        ("natural_gradient", None, fx.LQR_NATURAL_GRADIENT),
        ("natural_gradient", 20, fx.LQR_NATURAL_GRADIENT_20),
    ],
)
def test_reference_values(method, horizon, expected):
    assert_close(getattr(PROBLEM, method)(fx.GAIN, fx.LOG_STD, horizon=horizon), expected)


def test_reference_cost_and_optimum():
    assert_close(PROBLEM.cost_matrix(fx.GAIN), fx.LQR_COST_MATRIX)
    assert_close(PROBLEM.optimum().gain, fx.OPTIMAL_GAIN)
    assert_close(PROBLEM.optimum().objective, fx.LQR_OPTIMUM)
    assert_close(PROBLEM.optimum(fx.LOG_STD).objective, fx.LQR_OPTIMUM_AT_STD)


def test_scalar_reference_values():
    lqr, policy = scalar_lqr(), ([[-1.5]], np.log(0.5))
    to_std = np.array([1, 0.5])  # dσ = σ dlog σ
    assert_close(lqr.objective(*policy), -29.50819672)
    assert_close(lqr.gradient(*policy) / to_std, [53.15775329, -100.98360656])
    assert_close(lqr.natural_gradient(*policy) * to_std, [1.76229508, -0.63114754])
    assert_close(lqr.optimum().gain, [[-0.60373213]])


@given(generators, horizons)
def test_gradient_is_the_slope_of_the_objective(rng, horizon):
    lqr, gain, log_std = random_lqr(rng)
    slope = numerical_gradient(lambda x: lqr.objective(*split(x, gain), horizon=horizon), np.append(gain, log_std))
    np.testing.assert_allclose(lqr.gradient(gain, log_std, horizon=horizon), slope, rtol=1e-5, atol=1e-6)


@given(generators, st.integers(1, 4), st.booleans())
def test_bootstrapped_gradient_is_the_slope_of_the_summed_q_values(rng, horizon, discount_scores):
    lqr, gain, log_std = random_lqr(rng)
    options = {"horizon": horizon, "discount_scores": discount_scores}
    states = cubature(lqr.occupancy(gain, log_std, **options))
    weight = sum((lqr.gamma if discount_scores else 1) ** t for t in range(horizon))

    def summed_q(flat):
        new_gain, new_log_std = split(flat, gain)
        noises = cubature(weight * np.diag(np.exp(2 * new_log_std)))
        return np.mean([lqr.q_values(gain, log_std, states, states @ new_gain.T + noise) for noise in noises])

    slope = numerical_gradient(summed_q, np.append(gain, log_std))
    for bootstrap in True, lqr.cost_matrix(gain):
        assert_close(lqr.gradient(gain, log_std, bootstrap=bootstrap, **options), slope, 1e-5)


@given(generators, horizons)
def test_fisher_is_the_curvature_of_the_kl_and_gives_the_natural_gradient(rng, horizon):
    lqr, gain, log_std = random_lqr(rng)
    moment = lqr.occupancy(gain, log_std, horizon=horizon)
    weight = (lqr.gamma ** np.arange(horizon or 1000)).sum()

    def kl(flat):
        new_gain, new_log_std = split(flat, gain)
        spread = np.diag((new_gain - gain) @ moment @ (new_gain - gain).T) + weight * np.exp(2 * log_std)
        return np.sum(weight * (new_log_std - log_std - 0.5) + spread / (2 * np.exp(2 * new_log_std)))

    fisher = lqr.fisher(gain, log_std, horizon=horizon)
    assert_close(fisher, numerical_hessian(kl, np.append(gain, log_std)), 1e-4)
    natural = lqr.natural_gradient(gain, log_std, horizon=horizon)
    assert_close(fisher @ natural, lqr.gradient(gain, log_std, horizon=horizon))


@given(generators, horizons)
def test_values_average_to_the_objective_and_advantages_to_zero(rng, horizon):
    lqr, gain, log_std = random_lqr(rng)
    values = lqr.value(gain, log_std, cubature(lqr.start_covariance), horizon=horizon)
    assert_close(values.mean(), lqr.objective(gain, log_std, horizon=horizon))
    state = rng.normal(size=lqr.state_dim)
    actions = gain @ state + cubature(np.diag(np.exp(2 * log_std)))
    assert_close(lqr.advantage(gain, log_std, [state] * len(actions), actions, horizon=horizon).mean(), 0)


@given(generators)
def test_optimum_is_stationary_and_the_limit_of_long_horizons(rng):
    lqr, gain, log_std = random_lqr(rng)
    best, long = lqr.optimum(log_std), lqr.optimum(log_std, horizon=250)
    assert_close(lqr.gradient(best.gain, log_std)[: gain.size], np.zeros(gain.size), 1e-6)
    assert_close(long.gain[0], best.gain)
    assert_close(long.objective, best.objective)
    assert not long.gain[-1].any()


def test_an_unstable_gain_has_a_return_only_over_a_horizon():
    assert PROBLEM.objective(UNSTABLE, 0) == -np.inf
    assert -np.inf < PROBLEM.objective(UNSTABLE, 0, horizon=20) < -1e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: changed(A=np.eye(3)), r"`A` has shape.*\(2, 2\)"),
        (lambda: changed(Q=[[1, 1], [0, 1]]), "`Q` is not symmetric"),
        (lambda: changed(noise_covariance=-np.eye(2)), "`noise_covariance` has a negative eigenvalue"),
        (lambda: changed(A=2 * np.eye(2)).optimum(), "no stable solution"),
        (lambda: changed(gamma=1).objective(fx.GAIN, 0), "never terminates.*horizon"),
        (lambda: PROBLEM.gradient(fx.GAIN, 0, discount_scores=False), "never terminates.*horizon"),
        (lambda: PROBLEM.gradient(UNSTABLE, 0), "unstable"),
        (lambda: PROBLEM.gradient(fx.GAIN.T, 0), r"`gain` has shape.*\(1, 2\)"),
        (lambda: PROBLEM.objective(fx.GAIN, np.nan), "`log_std`"),
        (lambda: PROBLEM.fisher(fx.GAIN, -np.inf), "deterministic"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
