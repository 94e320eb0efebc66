"""Step rules: how far to go along a direction. Each moves the actor, or leaves it exactly as it was."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.actors.base import Actor, Trial
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.maths import Array


class Step(NamedTuple):
    """What a step rule did.

    :param moved: whether the actor moved
    :param logs: what to log under ``train/``
    :param kl_limit: the bound on the mean KL that the rule kept to, if it has one. The observation statistics move
        after the step, and are held to the same bound.
    :param went_back: whether the rule took back an earlier step, so that the batch does not describe the new policy
    """

    moved: bool
    logs: dict[str, float]
    kl_limit: float | None = None
    went_back: bool = False


def adam_rate(actor: Actor, step_length: float = 0.3) -> float:
    """Adam moves every weight by about its rate, so the more weights, the smaller the rate must be."""
    return min(0.03, step_length / math.sqrt(actor.n_weights))


def optimizer_step(actor: Actor, direction: Array, normalize: bool) -> Step:
    """Hand the direction to ``policy.optimizer``, at unit length if ``normalize``, so that no reward scale matters."""
    size = float(np.linalg.norm(direction))
    if size > 0:
        actor.descend(-direction / (size if normalize else 1))
    return Step(size > 0, {})


def fixed_step(actor: Actor, change: Array) -> Step:
    """``θ += change``."""
    if change.any():
        actor.write(actor.read() + change)
    return Step(bool(change.any()), {})


def _kl_scaled(batch: Batch, direction: Array, target_kl: float, damping: float, sample: Array | None) -> Array:
    """The multiple of the direction whose mean KL is the target to second order, or zero if there is none."""
    size = np.linalg.norm(direction)
    if size == 0:
        return direction
    unit = direction / size
    scores, n_states = (batch.scores, len(batch)) if sample is None else (batch.scores_at(sample), len(sample))
    curvature = unit @ scores.fisher_product(unit, np.full(n_states, 1 / n_states)) + damping
    # A sample misjudges the curvature a little, and a trial that just fails costs a pass over the whole batch.
    aim = target_kl if sample is None else 0.9 * target_kl
    return unit * np.sqrt(2 * aim / curvature) if 0 < curvature < np.inf else np.zeros_like(unit)


def kl_step(
    batch: Batch,
    direction: Array,
    target_kl: float,
    damping: float = 0.0,
    shrinking_factor: float = 0.8,
    max_iter: int = 10,
    improves: Callable[[Trial], bool] | None = None,
    sample: Array | None = None,
) -> tuple[Step, Trial | None]:
    """Take ``sqrt(2δ / x'(F + ρI)x) x``, shrunk until the joint KL, averaged over the batch, is within δ.

    :param direction: x
    :param target_kl: δ
    :param damping: ρ, which caps the step's length at ``sqrt(2δ/ρ)``, where a saturated policy would allow any
    :param improves: a further test that the step must pass
    :param sample: the steps of the batch that F is taken from, if not all. The KL is always measured on all.
    :return: the step, and the trial that was accepted, if one was. A ``step`` method returns only the first.
    """
    theta, change = batch.actor.read(), _kl_scaled(batch, direction, target_kl, damping, sample)
    for shrinks in range(max_iter if change.any() else 0):
        candidate = theta + shrinking_factor**shrinks * change
        # A trial that overflows gives NaN or inf, and fails the test like any other that goes too far.
        with np.errstate(all="ignore"):
            trial = batch.scores.trial(candidate)
            accepted = trial.kl.mean() <= target_kl and (improves is None or improves(trial))
        if accepted:
            batch.actor.write(candidate)
            return _within(target_kl, float(trial.kl.mean()), moved=True), trial
    return _within(target_kl, 0.0, moved=False), None


def natural_step(batch: Batch, direction: Array, rate: float | None, target_kl: float, damping: float) -> Step:
    """The step of NAC: ``rate`` times the direction, or :func:`kl_step` if there is no rate."""
    return (
        kl_step(batch, direction, target_kl, damping)[0] if rate is None else fixed_step(batch.actor, rate * direction)
    )


def _within(target_kl: float, kl: float, moved: bool) -> Step:
    logs = {"kl_divergence_loss": kl, "target_kl": target_kl, "is_line_search_success": float(moved)}
    return Step(moved, logs, kl_limit=target_kl)
