"""Basis functions of a batch of points, shape (n, d) to (n, k). Those of ``Values`` take tensors too."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from scipy.special import comb

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.arrays import Values, cast, constant, library_of
from sb3_pg_extras.maths.returns import centred


@functools.lru_cache(maxsize=16)
def monomials(n_dims: int, power: int) -> Array:
    """One row for each monomial of exactly this degree, with the dimensions that are its factors."""
    return np.array(list(itertools.combinations_with_replacement(range(n_dims), power)), int).reshape(-1, power)


def polynomial(points: Values, degree: int) -> Values:
    """Every monomial of total degree 0 to ``degree``, lowest first."""
    library = library_of(points)
    columns = [library.ones((points.shape[0], 1), dtype=library.float64, device=points.device)]
    for power in range(1, degree + 1):
        factors = constant(monomials(int(points.shape[1]), power), points)
        columns.append(cast(points[:, factors].prod(axis=2), "float64"))
    return library.concat(columns, axis=1)


def substitute_in_polynomial(weights: Array, degree: int, slope: Array, offset: Array) -> Array:
    """The weights V for which ``V polynomial(x) = W polynomial(slope · x + offset)``, by the binomial theorem."""
    # At a point that is 2 in one dimension and 1 in the others, each monomial is 2 to its power of that dimension.
    exponents = np.rint(np.log2(polynomial(1 + np.eye(len(slope)), degree))).astype(int)
    expansion = np.ones((exponents.shape[1],) * 2)
    for powers, factor, shift in zip(exponents, slope, offset, strict=True):
        whole, part = powers[:, None], powers[None]
        expansion *= comb(whole, part) * factor**part * shift ** np.maximum(whole - part, 0)
    return weights @ expansion


def standardised(points: Array) -> Array:
    """Each column with a mean of 0 and a standard deviation of 1; a constant one is 0."""
    offsets = centred(points)
    deviations = offsets.std(axis=0)
    return offsets / np.where(deviations > 0, deviations, 1)


def grid(n_dims: int, size: int) -> Array:
    """Every vector of ``n_dims`` integers from 0 to ``size`` − 1."""
    return np.indices((size,) * n_dims).reshape(n_dims, -1).T


def fourier(points: Values, frequencies: Array, dtype: Any) -> Values:
    """``cos(π c'x)`` for each row c of ``frequencies``, for x in the unit cube.

    :param dtype: the precision that NumPy takes the cosine in. In float32 it is many times quicker.
    """
    turns = points @ constant(frequencies.T / 2, points)
    if not isinstance(turns, np.ndarray):
        return (2 * np.pi * turns + np.pi / 2).sin()  # ONNX Runtime 1.23 has a sine for float64, but no cosine.
    turns -= np.rint(turns)
    return np.cos(np.multiply(turns, 2 * np.pi, dtype=dtype, casting="same_kind"))


def radial(points: Values, centers: Array) -> Values:
    """``exp(−‖x − c‖² / 2)`` for each row c of ``centers``."""
    exponents = points @ constant(centers.T, points)
    exponents -= (points * points).sum(axis=1)[:, None] / 2
    exponents -= constant(np.square(centers).sum(axis=1) / 2, points)
    return library_of(points).exp(exponents)


def one_hot_number(digits: Values, places: Array, size: int) -> Values:
    """Which of the numbers below ``size`` is the sum of the digits, each times its place."""
    numbers = (cast(digits, "int64") * constant(places, digits)).sum(axis=1)
    return cast(numbers[:, None] == constant(np.arange(size), digits), "float64")


def value_features(points: Array, budget: int) -> Array:
    """About ``budget`` features, or fewer, in which a smooth function of standardised points is nearly linear.

    They are the linear terms (of a random projection, if the points have too many dimensions), the quadratic ones if
    they are few, and cosines of random projections. The random numbers are the same at every call.
    """
    rng, budget = np.random.default_rng(0), min(max(budget, 4), 512)
    if points.shape[1] >= budget:
        points = points @ rng.standard_normal((points.shape[1], budget // 2)) / np.sqrt(points.shape[1])
    n_dims = points.shape[1]
    terms = polynomial(points, 2 if math.comb(n_dims + 2, 2) <= min(budget, 100) else 1)
    n_cosines = min(64, budget - terms.shape[1])
    frequencies = rng.standard_normal((n_dims, n_cosines)) / np.sqrt(n_dims)
    return np.hstack([terms, np.cos(points @ frequencies + rng.uniform(0, 2 * np.pi, n_cosines))])
