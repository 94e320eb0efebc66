"""The record of a model's training episodes, from which its learning curve is read."""

import struct
import time
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_pg_extras.maths import Array

# One episode, as ``struct`` writes it and as NumPy reads it: 24 bytes.
_PACKED = struct.Struct("<qdif")
_ROW = np.dtype([("steps", "<i8"), ("returns", "<f8"), ("lengths", "<i4"), ("seconds", "<f4")])


@dataclass(frozen=True)
class LearningCurve:
    """One entry for each training episode, in the order in which they ended.

    :param steps: ``num_timesteps`` when the episode ended
    :param returns: its undiscounted return
    :param lengths: its number of steps
    :param seconds: the time spent in ``learn`` until then
    """

    steps: Array
    returns: Array
    lengths: Array
    seconds: Array

    def __len__(self) -> int:
        return len(self.steps)


class EpisodeLog:
    """Keeps the episodes as packed bytes, since a long run has millions and a Python object for each would be large.

    :param rows: what :meth:`rows` gave when the model was saved
    """

    def __init__(self, rows: Array | None = None) -> None:
        self._bytes = bytearray(b"" if rows is None else rows.tobytes())
        self._seconds = float(rows["seconds"][-1]) if rows is not None and len(rows) else 0.0
        self._clock_origin: float | None = None

    def start(self, n_steps: int) -> None:
        """Start the clock, for training that goes on from this step count. At 0 the record starts afresh."""
        self.forget_after(n_steps)
        self._clock_origin = time.perf_counter() - (self._seconds if n_steps else 0.0)

    def stop(self) -> None:
        """Stop the clock, so that the time between two calls of ``learn`` is not counted."""
        self._seconds, self._clock_origin = self._now(), None

    def add(self, n_steps: int, infos: list[dict[str, Any]]) -> None:
        """Take the last infos of episodes that ended at this step count. On Atari, a lost life has no record."""
        seconds = self._now()
        for info in infos:
            if record := info.get("episode"):
                self._bytes += _PACKED.pack(n_steps, _number(record["r"]), int(_number(record["l"])), seconds)

    def forget_after(self, n_steps: int) -> None:
        """Drop the episodes that ended after this step count."""
        del self._bytes[self._size_until(n_steps) :]

    def rows(self, n_steps: int) -> Array:
        """A copy of the episodes up to this step count, as a structured array."""
        return np.frombuffer(self._bytes[: self._size_until(n_steps)], _ROW)

    def curve(self, n_steps: int) -> LearningCurve:
        """The episodes up to this step count."""
        rows = self.rows(n_steps)
        return LearningCurve(
            rows["steps"].copy(), rows["returns"].copy(), rows["lengths"].astype(int), rows["seconds"].astype(float)
        )

    def _now(self) -> float:
        return self._seconds if self._clock_origin is None else time.perf_counter() - self._clock_origin

    def _size_until(self, n_steps: int) -> int:
        offsets = range(0, len(self._bytes), _PACKED.size)
        return _PACKED.size * bisect_right(offsets, n_steps, key=lambda at: _PACKED.unpack_from(self._bytes, at)[0])


def _number(value: Any) -> float:
    """A wrapper's record may hold arrays or tensors of one element."""
    return value.item() if hasattr(value, "item") else value
