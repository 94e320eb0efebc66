"""Measures a gradient estimator's variance, and its bias where the truth is known."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pg_extras.exact.checks import as_array, check_count
from sb3_pg_extras.exact.live import Oracle


@dataclass(frozen=True)
class EstimatorReport:
    """
    How an estimator's batches lie around the truth. A field that ends in ``_error`` is a standard error.

    Where no truth is known, ``truth``, ``bias``, ``angle`` and ``angle_error`` are None.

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
    :param why_no_truth: The reason, if no truth is known
    """

    n_batches: int
    truth: np.ndarray | None
    mean: np.ndarray
    mean_error: np.ndarray
    bias: float | None
    bias_error: float
    variance: float
    variance_error: float
    angle: float | None
    angle_error: float | None
    why_no_truth: str = ""

    @property
    def truth_norm(self) -> float | None:
        """The length of the truth, which gives the bias and the variance their scale."""
        return None if self.truth is None else float(np.linalg.norm(self.truth))

    def __str__(self) -> str:
        variance = f"variance  {self.variance:.3g} ± {self.variance_error:.2g}\n"
        if self.truth is None:
            return (
                f"{self.n_batches} batches, whose mean has length {np.linalg.norm(self.mean):.4g} "
                f"(noise alone gives about {self.bias_error:.2g})\n"
                f"{variance}The bias and the angle need a truth. {self.why_no_truth}"
            )
        return (
            f"{self.n_batches} batches, against a true direction of length {self.truth_norm:.4g}\n"
            f"bias      {self.bias:.3g} (noise alone gives about {self.bias_error:.2g})\n"
            f"{variance}angle     {self.angle:.1f}° ± {self.angle_error:.1f}°"
        )


def measure_estimator(
    model: Any, n_batches: int = 200, truth: Mapping[str, ArrayLike] | None = None
) -> EstimatorReport:
    """
    Call ``model.estimate_gradient()`` many times, for its variance and, where the truth is known, its bias.

    The default truth is what the method aims at, as told by three attributes of the model:

    - ``natural`` (False if absent): the natural gradient. Where the Fisher matrix is known exactly, the estimates and
      the truth first lose their parts in its null space, which do not change the policy.
    - ``bootstraps`` (False if absent): the true value follows the time limit, and the mean is per step.
    - ``discount_scores`` (True if absent): step t has the weight γ^t.

    :param model: A model with ``estimate_gradient()``, on any environment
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
    oracle, why_no_truth = _find_oracle(model, natural) if truth is None or natural else (None, "")
    if truth is None and oracle is not None:
        options = {"bootstrap": bootstraps, "discount_scores": discount_scores, "per_step": bootstraps}
        try:
            truth = oracle.head.unflatten(oracle.gradient(natural=natural, **options))
        except ValueError as error:  # The method aims at a sum that has no limit, as for an unstable gain.
            why_no_truth = str(error)
    estimates = _flat_estimates(model, n_batches, truth)
    if truth is None:
        return replace(summarize(estimates, None), why_no_truth=why_no_truth)
    target = np.concatenate([as_array("truth", np.ravel(part), ("weights",)) for part in truth.values()])
    basis = _effective_directions(oracle, discount_scores, list(truth)) if natural and oracle is not None else None
    if basis is not None:
        estimates, target = (basis @ estimate @ basis for estimate in estimates), basis @ target @ basis
    return summarize(estimates, target)


def summarize(estimates: Iterator[np.ndarray], truth: np.ndarray | None) -> EstimatorReport:
    """The report for two or more independent estimates of shape (p,). It holds only one of them at a time."""
    mean, squares, spreads, angles = np.zeros(1), np.zeros(1), [], []
    for n, estimate in enumerate(estimates, start=1):
        # Welford's recurrence. After the first, each term that it adds has the variance as its expected value.
        terms = np.square(estimate - mean) * (n - 1) / n
        mean, squares = mean + (estimate - mean) / n, squares + terms
        spreads.append(terms.sum())
        if truth is not None:
            angles.append(_angle(estimate, truth))
    variance, variance_error = _mean_and_error(spreads[1:])
    angle, angle_error = (None, None) if truth is None else _mean_and_error(angles)
    return EstimatorReport(
        n_batches=n,
        truth=truth,
        mean=mean,
        mean_error=np.sqrt(squares / (n - 1) / n),
        bias=None if truth is None else float(np.linalg.norm(mean - truth)),
        bias_error=float(np.sqrt(variance / n)),
        variance=variance,
        variance_error=variance_error,
        angle=angle,
        angle_error=angle_error,
    )


def _mean_and_error(values: list[float]) -> tuple[float, float]:
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(np.mean(values)), float(error)


def _angle(first: np.ndarray, second: np.ndarray) -> float:
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.degrees(np.arccos(np.clip(first @ second / (lengths or 1.0), -1, 1))))


def _find_oracle(model: Any, natural: bool) -> tuple[Oracle | None, str]:
    """The model's exact solution, or the reason why there is none."""
    if not isinstance(model, BaseAlgorithm):
        return None, f"A {type(model).__name__} is not an SB3 model."
    try:
        oracle = Oracle.of(model)
        if natural:
            oracle.refuse_large_fisher()
    except ValueError as error:
        return None, str(error)
    return oracle, ""


def _flat_estimates(model: Any, n_batches: int, like: Mapping[str, ArrayLike] | None) -> Iterator[np.ndarray]:
    """Each estimate as a vector, with its weights in the order of ``like``, or else of the first estimate."""
    for _ in range(n_batches):
        estimate = model.estimate_gradient()
        like = estimate if like is None else like
        found, wanted = ({name: np.shape(part) for name, part in parts.items()} for parts in (estimate, like))
        if found != wanted:
            raise ValueError(f"The estimate has the weights {found}, but the truth has {wanted}. Make them match.")
        yield np.concatenate([np.ravel(estimate[name]) for name in like], dtype=np.float64)


def _effective_directions(oracle: Oracle, discount_scores: bool, names: list[str]) -> np.ndarray | None:
    """The range of the Fisher matrix with its columns in the order of ``names``, or None where it is not known."""
    try:
        basis = oracle.effective_directions(discount_scores)
    except ValueError:  # A caller's own truth also serves where the Fisher matrix has no limit.
        return None
    columns = oracle.head.unflatten(np.arange(basis.shape[1]))
    return basis[:, np.concatenate([columns[name].ravel() for name in names])] if set(names) == set(columns) else None
