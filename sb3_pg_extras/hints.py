"""Spelling hints for error messages."""

import difflib
from collections.abc import Iterable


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
