"""The parts of an error message: where the input came from, and what was probably meant."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType, UnionType

#: Top-level module to what ``pip install`` needs for it.
_REQUIREMENTS = {
    **dict.fromkeys(["rl_zoo3", "optuna", "pandas", "requests", "seaborn"], '".[zoo]"'),
    **dict.fromkeys(["dask", "distributed"], '".[dask]"'),
    "sb3_contrib": "sb3-contrib",
    "tensorboard": "tensorboard",
}


class EntryError(ValueError):
    """A config file's entry does not fit the algorithm."""


def nearest(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that is spelled most like ``word``, whatever the case, or None if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(word: object, choices: Iterable[str]) -> str:
    """Return the remedy for an unknown word: the nearest choice, or else all of them."""
    choices = sorted(choices)
    match = nearest(word, choices)
    return f"did you mean {match!r}?" if match else f"choose from {', '.join(choices) or 'nothing: it takes none'}"


def expect(name: str, value: object, kind: type | UnionType, remedy: str) -> None:
    """Refuse an argument of the wrong type, saying what it is and what to give instead."""
    if not isinstance(value, kind):
        found = f"the class {value.__name__}" if isinstance(value, type) else f"of type {type(value).__name__}"
        raise ValueError(f"{name} is {found}; {remedy}")


def describe(error: BaseException) -> str:
    """Return an exception as one line, with its type unless it is one that is raised with a message for users."""
    text = " ".join(str(error).split())
    if text and isinstance(error, (ValueError, OSError, ImportError)):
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
    """
    Import a module that may not be installed.

    :raises ModuleNotFoundError: with the install command, if what is missing is one of our optional dependencies
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or module).partition(".")[0]
        if missing not in _REQUIREMENTS:
            remedy = "check the spelling, and install it, run from its folder or add that folder to PYTHONPATH"
            raise ModuleNotFoundError(f"{error}; {remedy}", name=missing) from error
        requirement = _REQUIREMENTS[missing]
        place = " in the checkout of sb3-pg-extras" if "[" in requirement else ""
        message = f"{missing} is not installed; run{place}: pip install {requirement}"
        raise ModuleNotFoundError(message, name=missing) from error
