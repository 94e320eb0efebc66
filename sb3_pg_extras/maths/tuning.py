"""Tuning a few parameters in few episodes: their scales, the directions to try, and the length of a step."""

import math
from collections.abc import Callable

import numpy as np

from sb3_pg_extras.maths import Array

# A probe is meant to have this effect: far above rounding, and small enough to be nearly linear.
_PROBE = 0.03
_MOST_PROBES = 6
# An effect counts as linear if its slope changes by less than this factor, out to ten times the probe.
_LINEAR = 1.5


def size_of_unit_effect(
    effect: Callable[[float], tuple[float, float]], guess: float, limit: float, nonlinear_limit: float
) -> float:
    """The distance at which an effect would be 1 if it grew linearly, or NaN if no probe has any.

    :param effect: from a signed distance to the length that bounds let it go, and the size of the effect there
    :param limit: the most that is returned
    :param nonlinear_limit: likewise, if the effect is not linear
    """
    distance, size = _PROBE * min(guess, limit), math.nan
    for _ in range(_MOST_PROBES):
        length, change = effect(distance)
        if 0 < change < math.inf:
            size = length / change
            if _PROBE / 10 < change < _PROBE * 10:
                break
        factor = 100.0 if change == 0 else min(_PROBE / change, 1e3) if math.isfinite(change) else 0.01
        tried, distance = distance, min(distance * factor, _PROBE * limit)
        if distance == tried:
            break
    if not size > nonlinear_limit:
        return size
    far = (effect(sign * 10 * _PROBE * min(size, limit)) for sign in (1, -1))
    is_linear = all(length / _LINEAR <= change * size <= length * _LINEAR for length, change in far)
    return min(size, limit if is_linear else nonlinear_limit)


def orthogonal_directions(rng: np.random.Generator, n_rows: int, size: int, earlier: Array) -> tuple[Array, Array]:
    """Random unit rows, each orthogonal to those before it, until ``size`` of them span the space and it starts again.

    :param earlier: the rows since the last such start, shape (k, size)
    :return: the new rows, and what to pass as ``earlier`` next time
    """
    rows = rng.standard_normal((n_rows, size))
    for row in rows:
        row -= earlier.T @ (earlier @ row)
        row /= np.linalg.norm(row)
        earlier = np.vstack([earlier, row])[: len(earlier) + 1 if len(earlier) + 1 < size else 0]
    return rows, earlier


def agreement(direction: Array, velocity: Array) -> float:
    """The cosine between a unit direction and the steps before it, times √p so that chance gives about ±1."""
    speed = np.linalg.norm(velocity)
    return float(direction @ velocity / speed * math.sqrt(len(direction))) if speed > 0 else 0.0


def has_collapsed(score: float, earlier: Array) -> bool:
    """Whether a score lies below the worst of the earlier ones by more than start states and noise would explain."""
    return len(earlier) > 0 and bool(score < earlier.min() - np.ptp(earlier) - abs(earlier.min()))
