"""Arguments that may change over a run: a number, a function of the progress remaining, or ``"lin_0.01"``."""

import base64
import functools
import math
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

Scheduled = float | str | Callable[[float], float]

#: The arguments that take a schedule.
SCHEDULED = ("learning_rate", "critic_learning_rate", "target_kl", "step_size", "delta_std")

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def linear_start(text: str) -> float | None:
    """The x of ``"lin_x"``, or None for any other text."""
    try:
        return float(text.removeprefix("lin_")) if text.startswith("lin_") else None
    except ValueError:
        return None


def value_at(name: str, schedule: Scheduled, progress_remaining: float) -> float:
    """The value of the argument ``name``. ``"lin_x"`` falls in a straight line from x to 0, as in the zoo."""
    if isinstance(schedule, str) and (start := linear_start(schedule)) is not None:
        value = start * progress_remaining
    else:
        value = float(schedule(progress_remaining) if callable(schedule) else schedule)
    if not 0 <= value < math.inf:
        raise ValueError(f"The schedule for {name} gave {value} at {progress_remaining:.3g}: it must stay at least 0")
    return value


def holds_bytecode(encoded: str) -> bool:
    """Whether a base64 pickle holds a function's own code, which can crash any other version of Python."""
    return b"_make_function" in base64.b64decode(encoded)


class SavedSchedule(dict[str, Any]):
    """A pickled function that is unpickled only when training calls it, so that evaluation never depends on it.

    It is a dict so that it saves as plain JSON.
    """

    @classmethod
    def of(cls, argument: str, function: Callable[[float], float]) -> "SavedSchedule":
        """Pickle the function that was given for an argument."""
        if isinstance(function, cls):
            return function
        return cls(argument=argument, python=PYTHON, pickle=base64.b64encode(cloudpickle.dumps(function)).decode())

    @functools.cached_property
    def function(self) -> Callable[[float], float]:
        """The function itself."""
        problem = f"The saved schedule for {self['argument']}"
        remedy = f"give it again, as in load(path, {self['argument']}=...)"
        if self["python"] != PYTHON and holds_bytecode(self["pickle"]):
            raise ValueError(f"{problem} is code for Python {self['python']}, and this is {PYTHON}: {remedy}")
        try:
            return pickle.loads(base64.b64decode(self["pickle"]))
        except (ImportError, AttributeError) as error:
            raise ValueError(f"{problem} cannot be rebuilt here ({error}): {remedy}") from error

    def __call__(self, progress_remaining: float) -> float:
        return self.function(progress_remaining)
