"""Scores of a batch that is too large to go through a network at once."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sb3_pg_extras.actors.base import Scores, Trial
from sb3_pg_extras.maths import Array

# So many chunks keep their graphs from one product to the next. The others build them again each time.
KEPT_CHUNKS = 2


class ChunkedScores(Scores):
    """Takes the steps a chunk at a time, so that the memory in use does not grow with the batch.

    :param whole: scores that compute nothing until they are asked, and have a method ``release``
    """

    def __init__(self, whole: Scores, chunks: list[slice], chunked: Callable[[Any], Scores]) -> None:
        self.n_weights, self._whole, self._chunks, self._chunked = whole.n_weights, whole, chunks, chunked
        self._parts: list[Any] = [whole.subset(rows) for rows in chunks]

    def _each(self, compute: Callable[[Any, slice], Any]) -> Iterator[Any]:
        for index, (part, rows) in enumerate(zip(self._parts, self._chunks, strict=True)):
            yield compute(part, rows)
            if index >= KEPT_CHUNKS or len(self._parts) > 2 * KEPT_CHUNKS:
                part.release()

    def _joined(self, compute: Callable[[Any, slice], Array]) -> Array:
        return np.concatenate(list(self._each(compute)))

    def _total(self, compute: Callable[[Any, slice], Any]) -> Any:
        terms = self._each(compute)
        total = next(terms)
        for term in terms:
            total += term
        return total

    def subset(self, steps: slice | Array) -> Scores:
        return self._chunked(self._whole.subset(steps))

    def log_probs(self) -> Array:
        return self._joined(lambda part, _: part.log_probs())

    def entropy(self) -> Array:
        return self._joined(lambda part, _: part.entropy())

    def sum(self, weights: Array) -> Array:
        return self._total(lambda part, rows: part.sum(weights[rows]))

    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        first = self.rows(bounds[:1])
        sums = np.empty((len(bounds) - 1, self.n_weights), first.dtype)
        for row, (start, stop) in zip(sums, pairwise(bounds), strict=True):
            row[:] = self.subset(slice(start, stop)).sum(weights[start:stop])
        return sums

    def rows(self, steps: Array) -> Array:
        return self._whole.rows(steps)

    def dot(self, vector: Array) -> Array:
        return self._joined(lambda part, _: part.dot(vector))

    def entropy_gradient(self, weights: Array) -> Array:
        return self._total(lambda part, rows: part.entropy_gradient(weights[rows]))

    def fisher_product(self, vector: Any, weights: Array) -> Any:
        return self._total(lambda part, rows: part.fisher_product(vector, weights[rows]))

    def for_solver(self, vector: Array) -> Any:
        return self._whole.for_solver(vector)

    def trial(self, theta: Array) -> Trial:
        weights = self.for_solver(theta)
        return Trial(*map(np.concatenate, zip(*self._each(lambda part, _: part.trial(weights)), strict=True)))

    def kl_to(self, other: "ChunkedScores") -> Array:
        parts = [scores._each(lambda part, _: part) for scores in (self, other)]
        return np.concatenate([own.kl_to(theirs) for own, theirs in zip(*parts, strict=True)])
