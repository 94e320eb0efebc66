"""Sequences of unequal lengths that lie end to end in a batch."""

from typing import NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array


class Sequences(NamedTuple):
    """How a batch's rows follow each other, for a policy with memory.

    :param lengths: the rows of each sequence
    :param states: the policy's state before each sequence's first row. No gradient flows into it.
    """

    lengths: Array
    states: Array

    @property
    def firsts(self) -> Array:
        """Each sequence's first row."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def times(self) -> Array:
        """Each row's place in its sequence."""
        return np.arange(self.lengths.sum()) - np.repeat(self.firsts, self.lengths)

    def owners(self, rows: Array) -> Array:
        """The sequence that each of these rows lies in."""
        return np.searchsorted(self.firsts, rows, side="right") - 1

    def leading_to(self, rows: Array) -> tuple["Sequences", Array, Array]:
        """The shortest sequences that hold these rows and their past.

        :return: those sequences, all their rows, and where the given rows lie among those
        """
        kept, owners = np.unique(self.owners(rows), return_inverse=True)
        firsts, lengths = self.firsts[kept], np.zeros(len(kept), int)
        times = rows - firsts[owners]
        np.maximum.at(lengths, owners, times + 1)
        part = Sequences(lengths, self.states[kept])
        return part, np.repeat(firsts, lengths) + part.times, part.firsts[owners] + times


class Packing(NamedTuple):
    """The rows in the order of time, with no padding: all first steps, then all second steps, and so on.

    At each time the longest sequence comes first, so those that go on are the first of those before.

    :param longest_first: the sequences in that order
    :param rows: the batch's rows in that order
    :param places: where each of the batch's rows lies in that order
    :param sizes: for each time, the number of sequences that reach it
    """

    longest_first: Array
    rows: Array
    places: Array
    sizes: list[int]


def pack_by_time(sequences: Sequences) -> Packing:
    """The order in which a recurrence takes the rows."""
    longest_first, times = np.argsort(-sequences.lengths, kind="stable"), sequences.times
    sizes, rank = np.bincount(times), np.argsort(longest_first)
    places = (np.cumsum(sizes) - sizes)[times] + np.repeat(rank, sequences.lengths)
    rows = np.empty_like(places)
    rows[places] = np.arange(len(places))
    return Packing(longest_first, rows, places, sizes.tolist())
