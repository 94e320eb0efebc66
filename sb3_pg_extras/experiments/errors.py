"""The parts of an error message: where the bad input came from, and what to do about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import UnionType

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
