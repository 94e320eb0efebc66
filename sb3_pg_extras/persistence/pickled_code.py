"""Users' functions in a saved model. Only the version of Python that pickled their bytecode can run it."""

import base64
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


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

    @staticmethod
    def is_entry(value: Any) -> bool:
        """Whether a value is one of these as a zip gives it back, which is as a plain dict."""
        return isinstance(value, dict) and "pickle" in value and "python" in value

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
