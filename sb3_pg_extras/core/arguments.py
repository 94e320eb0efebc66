"""The constructors' arguments. Each one's annotation says what makes sense as its value, and is checked."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, Union, get_args, get_origin

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pg_extras.core.schedules import Scheduled, linear_start
from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.persistence.pickled_code import SavedSchedule

#: The most unknowns in a dense solve, and the most weights for coordinate differences. Both need size² memory.
MAX_DENSE = 5_000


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
PolicyName = str | type[ActorCriticPolicy]

_PLAIN_TYPES: dict[Any, Rule] = {
    NoneType: Rule("None", lambda value: value is None),
    bool: Rule("True or False", lambda value: isinstance(value, bool | np.bool_), bool),
    dict: Rule("a dict", lambda value: isinstance(value, dict)),
    Callable: Rule("a function", callable),
}


class SharedArguments(TypedDict, total=False):
    """The keywords that every algorithm takes. :class:`PolicyGradient` describes them."""

    normalize_observations: bool | Literal["auto"]
    action_center: ArrayLike | None
    action_scale: ArrayLike | None
    use_sde: bool
    sde_sample_freq: int
    rollout_buffer_class: type[RolloutBuffer] | None
    rollout_buffer_kwargs: dict[str, Any] | None
    stats_window_size: int
    tensorboard_log: str | None
    policy_kwargs: dict[str, Any] | None
    verbose: int
    seed: int | None
    device: th.device | str
    _init_setup_model: bool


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


def attribute_of(argument: str) -> str:
    """The attribute in which a model keeps an argument. SB3 gives one of them a private name."""
    return "_stats_window_size" if argument == "stats_window_size" else argument


def constructor_arguments(classes: Iterable[type]) -> dict[str, Any]:
    """The annotation of each keyword of these classes' constructors. Where they differ, the first class decides."""
    constructors = [vars(cls)["__init__"] for cls in classes if "__init__" in vars(cls)]
    return {
        name: parameter.annotation
        for constructor in reversed(constructors)
        for name, parameter in inspect.signature(constructor).parameters.items()
        if name != "self" and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


_BATCH_SIZES = ("n_steps", "n_episodes", "n_delta")
_STEP_SIZES = ("target_kl", "learning_rate")
#: Arguments of PPO, A2C or another method here: what becomes of each, and the arguments that do its job, best first.
_FOREIGN: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(_BATCH_SIZES, ("this method counts its batch in other units", _BATCH_SIZES)),
    "vf_coef": ("the actor and the critic share no loss here", ("critic_learning_rate",)),
    "n_epochs": ("the actor takes one step a batch, and only a critic makes several passes", ("n_critic_updates",)),
    "batch_size": ("the actor learns from the whole batch at once, and there is no critic network", _BATCH_SIZES),
    "clip_range": ("no ratio is clipped here, and the step rule limits the change of the policy", _STEP_SIZES),
    "clip_range_vf": ("the critic's updates are not clipped", ()),
    "max_grad_norm": ("by default, the size of a step does not depend on that of the gradient", _STEP_SIZES),
    "target_kl": ("this method's step is not scaled by its KL", ("learning_rate",)),
    "step_size": ("only NPG takes a plain step of this size", _STEP_SIZES),
    "gae_lambda": ("this method learns from whole returns, as λ = 1 would", ()),
    "ent_coef": ("this method has no entropy bonus", ("delta_std",)),
    "normalize_advantage": ("by default, this method's step does not depend on the scale of the rewards", ()),
    **dict.fromkeys(
        ("use_rms_prop", "rms_prop_eps"),
        ("optimizer_class and optimizer_kwargs in policy_kwargs set the optimiser", ()),
    ),
}


def explain_foreign(name: str, known: Collection[str]) -> str | None:
    """What to do about an argument that another algorithm takes and this one does not, or None if it is not one."""
    if name not in _FOREIGN:
        return None
    reason, counterparts = _FOREIGN[name]
    counterpart = next((other for other in counterparts if other in known), None)
    return f"{reason}; did you mean {counterpart!r}?" if counterpart else f"{reason}; leave {name!r} out"


def refuse_unknown(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise a TypeError, with what was probably meant, if any of the given keywords is not known."""
    for name in given:
        if name not in known:
            hint = explain_foreign(name, known) or suggestion(name, known)
            raise TypeError(f"{owner} has no argument {name!r}: {hint}")


def refuse_dense(what: str, size: int, alternative: str) -> None:
    """Raise a ValueError if a size × size matrix would be too large."""
    if size > MAX_DENSE:
        raise ValueError(f"{what} would have {size:,} unknowns, over the limit of {MAX_DENSE:,}: use {alternative}")
