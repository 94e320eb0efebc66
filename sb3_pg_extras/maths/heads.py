"""The four action distributions in closed form, as functions of a network's outputs (one row a state).

A Gaussian's outputs are its means followed by its log standard deviations; the others' are logits.
Log-probability, entropy and KL are those of the joint action: one number a state.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sb3_pg_extras.maths import Array


class Head(ABC):
    """A batch of action distributions."""

    @abstractmethod
    def log_prob(self, actions: Array) -> Array:
        """log π(a), for actions of shape (n, action dimensions)."""

    @abstractmethod
    def score(self, actions: Array) -> Array:
        """The gradient of log π(a) at the outputs."""

    @abstractmethod
    def fisher(self, tangent: Array) -> Array:
        """Each state's Fisher matrix at the outputs, times that state's row of ``tangent``."""

    @abstractmethod
    def entropy(self) -> Array:
        """The entropy at each state."""

    @abstractmethod
    def entropy_slope(self) -> Array:
        """The gradient of the entropy at the outputs."""

    @abstractmethod
    def kl(self, other: "Head") -> Array:
        """KL(self ‖ other), for a head of the same kind."""


class Gaussian(Head):
    """Independent normal actions."""

    def __init__(self, outputs: Array) -> None:
        self.mean, self.log_std = np.hsplit(outputs, 2)
        self.precision = np.exp(-2 * self.log_std)
        self._metric = np.hstack([self.precision, np.full_like(self.mean, 2)])

    def log_prob(self, actions: Array) -> Array:
        squared = np.square(actions - self.mean) * self.precision
        return -(squared / 2 + self.log_std + np.log(2 * np.pi) / 2).sum(axis=1)

    def score(self, actions: Array) -> Array:
        error = actions - self.mean
        return np.hstack([error * self.precision, np.square(error) * self.precision - 1])

    def fisher(self, tangent: Array) -> Array:
        return self._metric * tangent

    def entropy(self) -> Array:
        return (self.log_std + np.log(2 * np.pi * np.e) / 2).sum(axis=1)

    def entropy_slope(self) -> Array:
        return np.hstack([np.zeros_like(self.mean), np.ones_like(self.mean)])

    def kl(self, other: Head) -> Array:
        assert isinstance(other, Gaussian)
        growth = other.log_std - self.log_std
        return (growth + (np.expm1(-2 * growth) + np.square(self.mean - other.mean) * other.precision) / 2).sum(axis=1)


class Categorical(Head):
    """Independent softmax choices, with ``sizes[j]`` logits for the j-th."""

    def __init__(self, outputs: Array, sizes: Sequence[int]) -> None:
        self._firsts = np.cumsum([0, *sizes[:-1]])
        factor = np.repeat(np.arange(len(sizes)), sizes)
        self._membership = (factor[:, None] == np.arange(len(sizes))).astype(outputs.dtype)
        # NumPy reduces short rows slowly, and short columns quickly.
        columns = np.ascontiguousarray(outputs.T)
        largest = np.array([part.max(axis=0) for part in np.split(columns, self._firsts[1:])])
        shifted = (columns - largest[factor]).T
        self.probs = np.exp(shifted)
        totals = self._factor_sums(self.probs)
        self.log_probs = shifted - np.log(totals)
        self.probs /= totals

    def _factor_sums(self, terms: Array) -> Array:
        """In each column, the sum over the columns of the same choice."""
        return (self._membership @ (self._membership.T @ terms.T)).T

    def log_prob(self, actions: Array) -> Array:
        return np.take_along_axis(self.log_probs.T, (self._firsts + actions.astype(int)).T, axis=0).sum(axis=0)

    def score(self, actions: Array) -> Array:
        chosen = np.zeros_like(self.probs)
        np.put_along_axis(chosen, self._firsts + actions.astype(int), 1, axis=1)
        return chosen - self.probs

    def fisher(self, tangent: Array) -> Array:
        return self.probs * (tangent - self._factor_sums(self.probs * tangent))

    def entropy(self) -> Array:
        return -(self.probs * self.log_probs).sum(axis=1)

    def entropy_slope(self) -> Array:
        return -self.fisher(self.log_probs)

    def kl(self, other: Head) -> Array:
        assert isinstance(other, Categorical)
        return (self.probs * (self.log_probs - other.log_probs)).sum(axis=1)


class Bernoulli(Head):
    """Independent binary actions."""

    def __init__(self, outputs: Array) -> None:
        self.log_on, self.log_off = -np.logaddexp(0, -outputs), -np.logaddexp(0, outputs)
        self.on, self.off = np.exp(self.log_on), np.exp(self.log_off)

    def log_prob(self, actions: Array) -> Array:
        return np.where(actions, self.log_on, self.log_off).sum(axis=1)

    def score(self, actions: Array) -> Array:
        return np.where(actions, self.off, -self.on)

    def fisher(self, tangent: Array) -> Array:
        return self.on * self.off * tangent

    def entropy(self) -> Array:
        return -(self.on * self.log_on + self.off * self.log_off).sum(axis=1)

    def entropy_slope(self) -> Array:
        return self.fisher(self.log_off - self.log_on)

    def kl(self, other: Head) -> Array:
        assert isinstance(other, Bernoulli)
        return (self.on * (self.log_on - other.log_on) + self.off * (self.log_off - other.log_off)).sum(axis=1)
