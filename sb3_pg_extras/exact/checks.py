"""Argument checks that the exact solvers share."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

#: How far a sum of probabilities may stray from 1 by rounding; wide enough for single precision.
ROUNDING = 1e-6


def as_array(name: str, value: ArrayLike, shape: tuple[int | str, ...], *, minus_infinity: bool = False) -> np.ndarray:
    """
    Copy an argument into a read-only float64 array.

    :param name: The argument's name, for error messages
    :param value: The argument
    :param shape: The shape that it must have; a string names an axis of any positive length
    :param minus_infinity: Whether ``-inf`` is a valid entry, as it is for the logarithm of zero
    """
    wanted = f"({', '.join(map(str, shape))})"
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` is not an array of numbers. Pass one of shape {wanted}.") from error
    fits = all(isinstance(size, str) or size == actual for size, actual in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or array.size == 0 or not fits:
        raise ValueError(f"`{name}` has shape {array.shape}. Pass an array of shape {wanted}.")
    if not (np.isfinite(array) | (minus_infinity & np.isneginf(array))).all():
        raise ValueError(f"`{name}` holds NaN or infinity. Pass finite numbers{' or -inf' if minus_infinity else ''}.")
    array.flags.writeable = False
    return array


def as_semidefinite(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """Copy a cost or covariance matrix, which must be symmetric with no negative eigenvalue."""
    matrix = as_array(name, value, (size, size))
    tolerance = 1e-10 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance:
        raise ValueError(f"`{name}` is not symmetric. Pass the average of the matrix and its transpose.")
    if np.linalg.eigvalsh(matrix)[0] < -tolerance:
        raise ValueError(f"`{name}` has a negative eigenvalue. Pass a positive semidefinite matrix.")
    return matrix


def check_gamma(gamma: float) -> float:
    """Return the discount factor as a float."""
    if not isinstance(gamma, Real) or not 0 <= gamma <= 1:
        raise ValueError(f"`gamma` is {gamma!r}. Pass a discount factor between 0 and 1.")
    return float(gamma)


def check_count(name: str, count: int, minimum: int = 1) -> int:
    """Return a whole number of steps, iterations or batches as an int."""
    if isinstance(count, bool) or not isinstance(count, Integral) or count < minimum:
        raise ValueError(f"`{name}` is {count!r}. Pass an integer of at least {minimum}.")
    return int(count)
