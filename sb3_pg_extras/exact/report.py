"""Measures a gradient estimator against the truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sb3_pg_extras.exact.checks import as_array, check_count
from sb3_pg_extras.exact.live import Oracle, exact_gradient


@dataclass(frozen=True)
class EstimatorReport:
    """
    How an estimator's batches lie around the truth. A field that ends in ``_error`` is a standard error.

    :param n_batches: Number of estimates
    :param truth: The true direction, flat
    :param mean: The mean estimate, flat
    :param mean_error: The standard error of each entry of ``mean``
    :param bias: The distance from ``mean`` to ``truth``
    :param bias_error: The distance to expect from noise alone; an unbiased estimator stays within a few of these
    :param variance: The variance of one batch's estimate, summed over the weights
    :param variance_error: Its standard error
    :param angle: The mean angle between one batch's estimate and the truth, in degrees; 90 if either is zero
    :param angle_error: Its standard error
    """

    n_batches: int
    truth: np.ndarray
    mean: np.ndarray
    mean_error: np.ndarray
    bias: float
    bias_error: float
    variance: float
    variance_error: float
    angle: float
    angle_error: float

    @property
    def truth_norm(self) -> float:
        """The length of the truth, which gives the bias and the variance their scale."""
        return float(np.linalg.norm(self.truth))

    def __str__(self) -> str:
        return (
            f"{self.n_batches} batches, against a true direction of length {self.truth_norm:.4g}\n"
            f"bias      {self.bias:.3g} (noise alone gives about {self.bias_error:.2g})\n"
            f"variance  {self.variance:.3g} ± {self.variance_error:.2g}\n"
            f"angle     {self.angle:.1f}° ± {self.angle_error:.1f}°"
        )


def measure_estimator(
    model: Any, n_batches: int = 200, truth: Mapping[str, ArrayLike] | None = None
) -> EstimatorReport:
    """
    Call ``model.estimate_gradient()`` many times and compare the results with the truth.

    The default truth is what the method aims at, as told by three attributes of the model:

    - ``natural`` (False if absent): the natural gradient. Where the Fisher matrix is known exactly, the estimates and
      the truth first lose their parts in its null space, which do not change the policy.
    - ``bootstraps`` (False if absent): the true value follows the time limit, and the mean is per step.
    - ``discount_scores`` (True if absent): step t has the weight γ^t.

    :param model: A model with ``estimate_gradient()``, on a TabularEnv or an LQREnv unless ``truth`` is given
    :param n_batches: Number of estimates
    :param truth: Another direction to compare with, in the form that ``estimate_gradient()`` returns
    """
    n_batches = check_count("n_batches", n_batches, minimum=2)
    if not hasattr(model, "estimate_gradient"):
        raise ValueError(
            f"{type(model).__name__} has no `estimate_gradient()`. Pass a model that has, such as REINFORCE."
        )
    natural, bootstraps = getattr(model, "natural", False), getattr(model, "bootstraps", False)
    discount_scores = getattr(model, "discount_scores", True)
    if truth is None:
        truth = exact_gradient(
            model, natural=natural, bootstrap=bootstraps, discount_scores=discount_scores, per_step=bootstraps
        )
    target = np.concatenate([as_array("truth", np.ravel(part), ("weights",)) for part in truth.values()])
    estimates = np.array([_flatten(model.estimate_gradient(), truth) for _ in range(n_batches)])
    if natural and (basis := _effective_directions(model, discount_scores, list(truth))) is not None:
        estimates, target = estimates @ basis.T @ basis, target @ basis.T @ basis
    return summarize(estimates, target)


def summarize(estimates: np.ndarray, truth: np.ndarray) -> EstimatorReport:
    """The report for independent estimates of shape (n, p) and a truth of shape (p,)."""
    n = len(estimates)
    mean = estimates.mean(axis=0)
    spreads = np.square(estimates - mean).sum(axis=1) * n / (n - 1)
    lengths = np.linalg.norm(estimates, axis=1) * np.linalg.norm(truth)
    angles = np.degrees(np.arccos(np.clip(estimates @ truth / np.where(lengths > 0, lengths, 1.0), -1, 1)))
    return EstimatorReport(
        n_batches=n,
        truth=truth,
        mean=mean,
        mean_error=estimates.std(axis=0, ddof=1) / np.sqrt(n),
        bias=float(np.linalg.norm(mean - truth)),
        bias_error=float(np.sqrt(spreads.mean() / n)),
        variance=float(spreads.mean()),
        variance_error=float(spreads.std(ddof=1) / np.sqrt(n)),
        angle=float(angles.mean()),
        angle_error=float(angles.std(ddof=1) / np.sqrt(n)),
    )


def _flatten(estimate: Mapping[str, ArrayLike], truth: Mapping[str, ArrayLike]) -> np.ndarray:
    """One estimate as a vector, in the order of the truth's weights."""
    found, wanted = ({name: np.shape(part) for name, part in parts.items()} for parts in (estimate, truth))
    if found != wanted:
        raise ValueError(f"The estimate has the weights {found}, but the truth has {wanted}. Make them match.")
    return np.concatenate([np.ravel(estimate[name]) for name in truth], dtype=np.float64)


def _effective_directions(model: Any, discount_scores: bool, names: list[str]) -> np.ndarray | None:
    """The range of the Fisher matrix with its columns in the order of ``names``, or None where it is not known."""
    try:
        oracle = Oracle.of(model)
        basis = oracle.effective_directions(discount_scores)
    except ValueError:  # A caller's own truth also serves where there is no exact solution.
        return None
    columns = oracle.head.unflatten(np.arange(basis.shape[1]))
    return basis[:, np.concatenate([columns[name].ravel() for name in names])] if set(names) == set(columns) else None
