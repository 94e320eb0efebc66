"""The parts of an error message: where the bad input came from, and what to do about it."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, UnionType

#: Top-level module to what ``pip install`` needs for it. Pip adds an extra to the installed package, wherever that
#: came from.
_REQUIREMENTS = {
    **dict.fromkeys(["rl_zoo3", "optuna", "pandas", "requests", "seaborn"], '"sb3-pg-extras[zoo]"'),
    **dict.fromkeys(["dask", "distributed"], '"sb3-pg-extras[dask]"'),
    "sb3_contrib": "sb3-contrib",
    "tensorboard": "tensorboard",
}
#: The exceptions whose messages are written for users, and so need neither their type nor a traceback.
USER_ERRORS = (ValueError, OSError, ImportError)


class EntryError(ValueError):
    """A config file's entry does not fit the algorithm."""


def expect(name: str, value: object, kind: type | UnionType, remedy: str) -> None:
    """Refuse an argument of the wrong type, saying what it is and what to give instead."""
    if not isinstance(value, kind):
        found = f"the class {value.__name__}" if isinstance(value, type) else f"of type {type(value).__name__}"
        raise ValueError(f"{name} is {found}; {remedy}")


def describe(error: BaseException) -> str:
    """Return an exception as one line, with its type unless it is one of the ``USER_ERRORS``."""
    text = " ".join(str(error).split())
    if text and isinstance(error, USER_ERRORS):
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")


@contextmanager
def blame(place: str, kind: type[ValueError] = ValueError) -> Iterator[None]:
    """Raise whatever fails inside as a ``ValueError`` that starts with the place of the input at fault."""
    try:
        yield
    except Exception as error:
        raise kind(f"{place}: {describe(error)}") from error


def require(module: str) -> ModuleType:
    """Import a module that may not be installed.

    :raises ModuleNotFoundError: with the install command, if what is missing is one of our optional dependencies
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or module).partition(".")[0]
        if missing not in _REQUIREMENTS:
            remedy = "check the spelling, and install it, run from its folder or add that folder to PYTHONPATH"
            raise ModuleNotFoundError(f"{error}; {remedy}", name=missing) from error
        message = f"{missing} is not installed; run: pip install {_REQUIREMENTS[missing]}"
        raise ModuleNotFoundError(message, name=missing) from error
