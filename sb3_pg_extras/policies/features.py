"""The named bases of ``LinearPolicy``. Each builds a function from flat observations (n, d) to features (n, k).

The functions take arrays or tensors. They are small classes, so that an export can read their constants.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from gymnasium import spaces

from sb3_pg_extras.maths import Array, features
from sb3_pg_extras.maths.arrays import Values, cast, constant, library_of

Basis = Callable[[Values], Values]
Bounds = Sequence[float] | float | None

#: A grid's size is exponential in the dimension, so a larger basis is refused before it is built.
MAX_FEATURES = 10_000


@dataclass
class UnitCube:
    """Maps each dimension's range onto [0, 1]. A dimension that is not bounded is squashed by tanh."""

    start: Array
    span: Array
    bounded: Array

    def __call__(self, points: Values) -> Values:
        library = library_of(points)
        shares = ((points - constant(self.start, points)) / constant(self.span, points)).clip(0, 1)
        return library.where(constant(self.bounded, points), shares, cast((1 + library.tanh(points)) / 2, "float64"))


@dataclass
class Polynomial:
    degree: int

    def __call__(self, points: Values) -> Values:
        return features.polynomial(points, self.degree)


@dataclass
class Radial:
    cube: UnitCube
    centers: Array
    widths: Array

    def __call__(self, points: Values) -> Values:
        return features.radial(self.cube(points) / constant(self.widths, points), self.centers / self.widths)


@dataclass
class Fourier:
    cube: UnitCube
    frequencies: Array

    def __call__(self, points: Values) -> Values:
        return features.fourier(self.cube(points), self.frequencies, points.dtype)


@dataclass
class Table:
    """One feature for each state, whose number is linear in its digits."""

    places: Array
    size: int

    def __call__(self, digits: Values) -> Values:
        return features.one_hot_number(digits, self.places, self.size)


@dataclass
class Cells:
    """A table of the cells of a grid."""

    cube: UnitCube
    n_bins: int
    table: Table

    def __call__(self, points: Values) -> Values:
        return self.table(cast(self.cube(points) * self.n_bins, "int64").clip(0, self.n_bins - 1))


def identity(space: spaces.Space) -> Basis:
    """The observation itself; one-hot if it is discrete."""
    return lambda points: points


def polynomial(space: spaces.Space, degree: int = 2) -> Basis:
    """Every monomial up to a total degree."""
    _check_size("degree", degree, lambda: math.comb(spaces.flatdim(space) + degree, degree))
    return Polynomial(degree)


def radial(
    space: spaces.Space, n_centers: int = 5, width: Bounds = None, low: Bounds = None, high: Bounds = None
) -> Basis:
    """Gaussian bumps on a grid of ``n_centers`` a dimension; ``width`` is a share of the range (default: one cell)."""
    _check_size("n_centers", n_centers, lambda: int(n_centers) ** spaces.flatdim(space))
    widths = np.array(1 / n_centers if width is None else width, float)
    if widths.shape not in ((), (spaces.flatdim(space),)) or not np.all(widths > 0):
        raise ValueError(f"The basis's width must be 1 or {spaces.flatdim(space)} numbers above 0, not {width!r}")
    centers = (features.grid(spaces.flatdim(space), n_centers) + 0.5) / n_centers
    return Radial(_unit_cube(space, low, high), centers, widths)


def fourier(space: spaces.Space, order: int = 3, low: Bounds = None, high: Bounds = None) -> Basis:
    """Cosines with every combination of frequencies from 0 to ``order``."""
    _check_size("order", order, lambda: int(order + 1) ** spaces.flatdim(space))
    frequencies = features.grid(spaces.flatdim(space), order + 1).astype(float)
    return Fourier(_unit_cube(space, low, high), frequencies)


def one_hot(space: spaces.Space, n_bins: int = 5, low: Bounds = None, high: Bounds = None) -> Basis:
    """A table: one feature for each discrete state, or for each cell of a grid of ``n_bins`` a dimension."""
    if isinstance(space, spaces.Discrete):
        return identity(space)
    if isinstance(space, spaces.MultiDiscrete):
        sizes = space.nvec.tolist()
        _check_size("the observation space", 1, lambda: math.prod(sizes))
        # A state's number is linear in its one-hot factors.
        places = np.concatenate([np.arange(size) * math.prod(sizes[index + 1 :]) for index, size in enumerate(sizes)])
        return Table(places, math.prod(sizes))
    _check_size("n_bins", n_bins, lambda: int(n_bins) ** spaces.flatdim(space))
    n_bins, n_dims = int(n_bins), spaces.flatdim(space)
    return Cells(_unit_cube(space, low, high), n_bins, Table(n_bins ** np.arange(n_dims)[::-1], n_bins**n_dims))


BASES: dict[str, Callable[..., Basis]] = {
    basis.__name__: basis for basis in (identity, polynomial, radial, fourier, one_hot)
}


def _check_size(name: str, value: int, size: Callable[[], int]) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"The basis's {name} must be a whole number of at least 1, not {value!r}")
    if size() > MAX_FEATURES:
        raise ValueError(
            f"This basis would have about 10^{math.log10(size()):.1f} features, over the limit of {MAX_FEATURES:,}: "
            f"reduce {name}, or use MlpPolicy"
        )


def _unit_cube(space: spaces.Space, low: Bounds, high: Bounds) -> UnitCube:
    box = spaces.flatten_space(space)
    assert isinstance(box, spaces.Box)
    lows, highs = (
        np.array(own if given is None else given, float) for given, own in ((low, box.low), (high, box.high))
    )
    if {lows.shape, highs.shape} - {(), box.shape} or np.any(highs < lows):
        raise ValueError(f"The basis's low and high each need 1 or {box.shape[0]} numbers, with low below high")
    # Envs write "no bound" as inf or as the largest float32.
    bounded = np.maximum(np.abs(lows), np.abs(highs)) < np.full(box.shape, 1e30)
    start = np.where(bounded, lows, 0.0)
    span = np.where(bounded & (highs > lows), np.where(bounded, highs, 1.0) - start, 1.0)
    return UnitCube(start, span, bounded)
