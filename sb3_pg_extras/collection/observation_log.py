"""Keeping a rollout's observations. Images are most of a run's memory, so they are never held twice."""

import numpy as np

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, map_leaves

# The C library gives a block of this size back to the system when it is freed. It keeps smaller ones.
_BLOCK_BYTES = 2**25
_LONGEST_BLOCK = 1024


class ArrayLog:
    """Copies of one array for each env step, in blocks, since the number of steps may not be known."""

    def __init__(self) -> None:
        self._blocks: list[Array] = []
        self._n_free = 0

    def add(self, values: Array) -> Array:
        """Keep a copy of all the envs' values, and return it."""
        values = np.asarray(values)
        if not self._n_free:
            self._n_free = min(_BLOCK_BYTES // max(values.nbytes, 1) + 1, _LONGEST_BLOCK)
            self._blocks.append(np.empty((self._n_free, *values.shape), values.dtype))
        row = self._blocks[-1][-self._n_free]
        self._n_free -= 1
        if values.dtype is not row.dtype and not np.can_cast(values.dtype, row.dtype):
            # A hand-written VecEnv may give integers at a reset and floats after it.
            self._blocks = [block.astype(np.result_type(block, values)) for block in self._blocks]
            row = self._blocks[-1][-self._n_free - 1]
        row[...] = values
        return row

    def gather(self, steps: Array, envs: Array) -> Array:
        """Row i is the values of ``envs[i]`` at ``steps[i]``. Each block is freed as soon as it has been read."""
        if len(self._blocks) == 1:
            return self._blocks.pop()[steps, envs]
        rows, first = np.empty((len(steps), *self._blocks[0].shape[2:]), np.result_type(*self._blocks)), 0
        while self._blocks:
            block = self._blocks.pop(0)
            (here,) = np.nonzero((steps >= first) & (steps < first + len(block)))
            rows[here] = block[steps[here] - first, envs[here]]
            first += len(block)
        return rows


class DictLog:
    """The same for Dict observations."""

    def __init__(self, example: dict[str, Array]) -> None:
        self._logs = {key: ArrayLog() for key in example}

    def add(self, observations: Observations) -> Observations:
        """Keep a copy of all the envs' observations, and return it."""
        return map_leaves(ArrayLog.add, self._logs, observations)

    def gather(self, steps: Array, envs: Array) -> Observations:
        """As in :meth:`ArrayLog.gather`."""
        return {key: log.gather(steps, envs) for key, log in self._logs.items()}


def new_log(example: Observations) -> ArrayLog | DictLog:
    """An empty log for observations like these."""
    return DictLog(example) if isinstance(example, dict) else ArrayLog()
