"""Between a policy's state as ``predict`` takes it, a tuple of arrays, and as the package keeps it, one row an env."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_pg_extras.maths import Array

#: The shape of each array in the tuple. The last axis but one counts the envs.
Shapes = Sequence[tuple[int, ...]]


def state_rows(state: Any, episode_start: Any, shapes: Shapes) -> Array:
    """The rows for ``predict``'s arguments: zeros where an episode starts, and everywhere if there is no state."""
    n_envs = shapes[0][-2]
    parts = [np.zeros(shape) for shape in shapes] if state is None else [np.asarray(part) for part in state]
    if (found := [part.shape for part in parts]) != list(shapes):
        raise ValueError(
            f"For {n_envs} observation(s), state must be a tuple of arrays with the shapes {list(shapes)}, not "
            f"{found}: pass the state that predict returned last, or None at first"
        )
    rows = np.hstack([np.moveaxis(part, -2, 0).reshape(n_envs, -1) for part in parts])
    if episode_start is not None:
        if np.size(episode_start) not in (1, n_envs):
            raise ValueError(f"episode_start has {np.size(episode_start)} entries: give one for each of {n_envs} envs")
        rows[np.broadcast_to(np.asarray(episode_start, bool).ravel(), n_envs)] = 0
    return rows


def state_tuple(rows: Array, shapes: Shapes) -> tuple[Array, ...]:
    """The state that ``predict`` returns."""
    ends = np.cumsum([math.prod(shape) // shape[-2] for shape in shapes])
    return tuple(
        np.moveaxis(part.reshape(len(rows), *shape[:-2], shape[-1]), 0, -2).copy()
        for part, shape in zip(np.split(rows, ends[:-1], axis=1), shapes, strict=True)
    )
