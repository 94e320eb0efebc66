"""Arguments that may change over a run: a number, a function of the progress remaining, or ``"lin_0.01"``."""

import math
from collections.abc import Callable

Scheduled = float | str | Callable[[float], float]

#: The arguments that take a schedule in any of the methods, for reading configs.
SCHEDULED = ("learning_rate", "critic_learning_rate", "target_kl", "step_size", "delta_std")


def linear_start(text: str) -> float | None:
    """The x of ``"lin_x"``, or None for any other text."""
    try:
        return float(text.removeprefix("lin_")) if text.startswith("lin_") else None
    except ValueError:
        return None


def value_at(name: str, schedule: Scheduled, progress_remaining: float) -> float:
    """The value of the argument ``name``. ``"lin_x"`` falls in a straight line from x to 0, as in the zoo."""
    if isinstance(schedule, str):
        if (start := linear_start(schedule)) is None:
            raise ValueError(f"{name} must be a number or a schedule such as 'lin_0.01', not {schedule!r}")
        value = start * progress_remaining
    else:
        value = float(schedule(progress_remaining) if callable(schedule) else schedule)
    if not 0 <= value < math.inf:
        raise ValueError(f"The schedule for {name} gave {value} at {progress_remaining:.3g}: it must stay at least 0")
    return value
