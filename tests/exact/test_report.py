import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import GPOMDP, TRPO
from sb3_pg_extras.exact import TabularEnv, exact_gradient, measure_estimator, three_state_mdp
from tests.exact import fixtures as fx
from tests.exact.models import a2c, lqr_model, tabular_model
from tests.exact.support import assert_close
from tests.support import flat, small, vec


def estimating(model, estimates, **attributes):
    """Make a model return the given estimates in turn."""
    vars(model).update(attributes, estimate_gradient=itertools.cycle(estimates).__next__)
    return model


def test_statistics_of_a_case_worked_by_hand():
    model = estimating(SimpleNamespace(), [{"w": np.array([2.0, 2.0])}, {"w": np.array([2.0, 0.0])}])
    report = measure_estimator(model, 2, truth={"w": [2.0, 0.0]})
    assert_close([report.bias, report.bias_error, report.variance], [1, 1, 2])
    assert_close([report.angle, report.angle_error], [22.5, 22.5])
    assert_close([report.mean, report.mean_error], [[2, 1], [0, 1]])
    assert str(report).splitlines()[-1] == "angle     22.5° ± 22.5°"


def test_standard_errors_match_the_scatter_of_repeated_reports():
    rng, truth = np.random.default_rng(0), {"w": np.ones(3)}
    model = SimpleNamespace(estimate_gradient=lambda: {"w": rng.exponential(size=3)})
    reports = [measure_estimator(model, 100, truth) for _ in range(200)]
    for field, centre in ("bias", 0), ("variance", 3), ("angle", np.mean([report.angle for report in reports])):
        values, errors = np.array([(getattr(r, field), getattr(r, f"{field}_error")) for r in reports]).T
        assert np.linalg.norm(values - centre) == pytest.approx(np.linalg.norm(errors), rel=0.15)


def test_a_zero_estimate_is_at_a_right_angle():
    assert measure_estimator(estimating(SimpleNamespace(), [{"w": np.zeros(2)}]), 2, {"w": np.ones(2)}).angle == 90


MEAN_LENGTH = three_state_mdp().occupancy(fx.THETA, horizon=5, discount_scores=False).sum()


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, fx.GRADIENT_5),
        ({"discount_scores": False}, fx.GRADIENT_5_UNDISCOUNTED_SCORES),
        ({"bootstraps": True}, fx.GRADIENT_5_BOOTSTRAPPED / MEAN_LENGTH),
        ({"natural": True}, fx.NATURAL_GRADIENT_5),
        ({"natural": True, "bootstraps": True, "discount_scores": False}, fx.NATURAL_GRADIENT),
    ],
)
def test_the_default_truth_is_what_the_method_aims_at(attributes, expected):
    model = estimating(tabular_model(), [{"action_net.weight": expected.T}], **attributes)
    assert measure_estimator(model, 2).bias < 2e-6


@pytest.mark.parametrize(("natural", "bias"), [(True, 0), (False, np.sqrt(6))])
def test_only_natural_directions_ignore_a_shift_of_every_logit(natural, bias):
    model = estimating(tabular_model(), [{"action_net.weight": fx.GRADIENT.T + 1}], natural=natural)
    assert_close(measure_estimator(model, 2, {"action_net.weight": fx.GRADIENT.T}).bias, bias, 2e-6)


def test_the_order_of_the_truths_weights_does_not_matter():
    model = a2c(TabularEnv(three_state_mdp(), 5))
    truth = exact_gradient(model, natural=True)
    estimating(model, [{name: 3 * part for name, part in truth.items()}], natural=True)
    report = measure_estimator(model, 2, dict(reversed(truth.items())))
    assert_close(report.bias, 2 * np.sqrt(sum(np.square(part).sum() for part in truth.values())), 1e-6)


def test_a_given_truth_needs_no_exact_solution():
    model = estimating(a2c("CartPole-v1"), [{"w": np.ones(4)}], natural=True)
    assert measure_estimator(model, 2, {"w": np.zeros(4)}).bias == 2


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: small(GPOMDP, "CartPole-v1"), "CartPoleEnv"),
        (lambda: small(TRPO, "ScalarLQR-v0"), "linear in the state"),
        (lambda: small(TRPO, "TwoStateMDP-v0", gamma=1.0), "never terminates"),
        (lambda: estimating(lqr_model(horizon=None), [{"w": np.ones(2)}], bootstraps=True), "no mean length"),
        (lambda: small(TRPO, VecNormalize(vec(TabularEnv(three_state_mdp(), 5)), norm_obs=False)), "VecNormalize"),
    ],
)
def test_with_no_truth_there_is_still_a_variance(build, reason):
    report, twin = measure_estimator(build(), 5), build()
    estimates = np.array([flat(twin.estimate_gradient()) for _ in range(5)], dtype=float)
    assert report.variance == pytest.approx(estimates.var(axis=0, ddof=1).sum())
    assert_close(report.mean, estimates.mean(axis=0))
    assert (report.truth, report.truth_norm, report.bias, report.angle) == (None,) * 4
    assert f"variance  {report.variance:.3g}" in str(report) and reason in str(report)


def test_memory_does_not_grow_with_the_batches():
    estimate = {"w": np.ones(20_000)}
    tracemalloc.start()
    measure_estimator(estimating(SimpleNamespace(), [estimate]), 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * estimate["w"].nbytes


@pytest.mark.parametrize(
    ("build", "n_batches", "message"),
    [
        (tabular_model, 2, "estimate_gradient"),
        (tabular_model, 1, "`n_batches`"),
        (lambda: estimating(tabular_model(), [{"action_net.weight": fx.THETA}]), 2, r"\(3, 2\).*\(2, 3\)"),
    ],
)
def test_bad_input_is_named(build, n_batches, message):
    model = build()
    with pytest.raises(ValueError, match=message):
        measure_estimator(model, n_batches)
