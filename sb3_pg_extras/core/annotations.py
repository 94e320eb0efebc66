"""What makes sense as the value of an argument. A constructor says so in its annotations, which are checked."""

import math
from collections.abc import Callable
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike

from sb3_pg_extras.core.schedules import Scheduled, linear_start
from sb3_pg_extras.persistence.pickled_code import SavedSchedule


class Rule(NamedTuple):
    """What a value must be, in words and as a test, and how to tidy one that passes."""

    words: str
    test: Callable[[Any], bool]
    tidy: Callable[[Any], Any] = lambda value: value
    is_schedule: bool = False

    def __repr__(self) -> str:
        return self.words


def number(words: str, test: Callable[[float], bool], kind: type = float) -> Rule:
    """The rule for a finite number that passes a test. With ``kind=int`` it must be whole, as 1e3 is."""

    def passes(value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        return is_number and (kind is float or value == int(value)) and test(value)

    return Rule(f"a {'whole ' * (kind is int)}number {words}", passes, kind)


def _for_each_action(rule: Rule) -> Rule:
    return Rule(
        f"{rule.words}, or one for each action",
        lambda values: all(map(rule.test, np.asarray(values, dtype=object).ravel())),
        lambda values: np.asarray(values, dtype=float).tolist(),
    )


def _schedule(rule: Rule) -> Rule:
    def test(value: Any) -> bool:
        # A function may start from zero, as a warm-up does, so its values are checked as it is used.
        is_function = callable(value) or SavedSchedule.is_entry(value)
        return is_function or rule.test(linear_start(value) if isinstance(value, str) else value)

    def tidy(value: Any) -> Any:
        return float(value) if rule.test(value) else SavedSchedule(value) if SavedSchedule.is_entry(value) else value

    return Rule(f"{rule.words}, or a schedule such as 'lin_0.01'", test, tidy, is_schedule=True)


_FINITE = number("that is finite", lambda value: True)
_POSITIVE = number("above 0", lambda value: value > 0)
_NOT_NEGATIVE = number("of at least 0", lambda value: value >= 0)

Finite = Annotated[float, _FINITE]
NotNegative = Annotated[float, _NOT_NEGATIVE]
Share = Annotated[float, number("from 0 to 1", lambda value: 0 <= value <= 1)]
ShrinkingFactor = Annotated[float, number("above 0 and below 1", lambda value: 0 < value < 1)]
Count = Annotated[int, number("of at least 1", lambda value: value >= 1, int)]
CountOrZero = Annotated[int, number("of at least 0", lambda value: value >= 0, int)]
Period = Annotated[int, number("of at least -1", lambda value: value >= -1, int)]
Seed = Annotated[int, number(f"from 0 to {2**32 - 1}", lambda value: 0 <= value < 2**32, int)]
Rate = Annotated[Scheduled, _schedule(_NOT_NEGATIVE)]
PositiveSchedule = Annotated[Scheduled, _schedule(_POSITIVE)]
ActionCenter = Annotated[ArrayLike, _for_each_action(_FINITE)]
ActionScale = Annotated[ArrayLike, _for_each_action(_POSITIVE)]

_PLAIN_TYPES: dict[Any, Rule] = {
    NoneType: Rule("None", lambda value: value is None),
    bool: Rule("True or False", lambda value: isinstance(value, bool | np.bool_), bool),
    dict: Rule("a dict", lambda value: isinstance(value, dict)),
    Callable: Rule("a function", callable),
}


def _rules(annotation: Any) -> list[Rule | None]:
    """A rule for each alternative in an annotation, or None for one that is not checked here."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [rule for part in parts for rule in _rules(part)]
    if origin is Literal:
        return [Rule(" or ".join(map(repr, parts)), lambda value: isinstance(value, str) and value in parts)]
    if origin is Annotated:
        return [next((part for part in parts if isinstance(part, Rule)), None)]
    return [next((rule for kind, rule in _PLAIN_TYPES.items() if kind is (origin or annotation)), None)]


def has_rule(annotation: Any) -> bool:
    """Whether an annotation uses one of this module's, such as :data:`Count`."""
    return any(isinstance(part, Rule) or has_rule(part) for part in get_args(annotation))


def takes_schedule(annotation: Any) -> bool:
    """Whether an argument with this annotation may change over a run."""
    return any(rule is not None and rule.is_schedule for rule in _rules(annotation))


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value of an argument, tidied, or a ValueError that says what its annotation allows."""
    rules = _rules(annotation)
    for rule in rules:
        if rule is None or rule.test(value):
            return value if rule is None else rule.tidy(value)
    raise ValueError(f"{name} must be {', or '.join(map(repr, rules))}, not {value!r}")
