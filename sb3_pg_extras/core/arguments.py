"""The constructors' shared arguments, and what makes sense as a value of each argument."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_pg_extras.core.schedules import SavedSchedule, value_at

#: The most unknowns in a dense solve, and the most weights for coordinate differences. Both need size² memory.
MAX_DENSE = 5_000


class SharedArguments(TypedDict, total=False):
    """The keywords that every algorithm takes. :class:`PolicyGradient` describes them."""

    normalize_observations: bool | str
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


class Rule(NamedTuple):
    """What a value must be, in words and as a test, and how to tidy one that passes."""

    words: str
    test: Callable[[Any], bool]
    tidy: Callable[[Any], Any] = lambda value: value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _number(words: str, test: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {words}", lambda value: _is_number(value) and test(value), float)


def _whole(least: int, most: float = math.inf) -> Rule:
    words = f"a whole number of at least {least}" + (f" and at most {most}" if most < math.inf else "")
    return Rule(words, lambda value: _is_number(value) and value == int(value) and least <= value <= most, int)


def _or(rule: Rule, other: str | None) -> Rule:
    return Rule(
        f"{rule.words}, or {other!r}",
        lambda value: value is other or (isinstance(value, str) and value == other) or rule.test(value),
        lambda value: value if value is None or isinstance(value, str) else rule.tidy(value),
    )


def _each(rule: Rule) -> Rule:
    """One number, or a list or an array of them."""
    return Rule(
        f"{rule.words}, or one for each action",
        lambda values: all(map(rule.test, np.asarray(values, dtype=object).ravel())),
        lambda values: np.asarray(values, dtype=float).tolist(),
    )


def _one_of(*names: str, functions: bool = False) -> Rule:
    words = f"one of {', '.join(map(repr, names))}" + (", or a function" if functions else "")
    return Rule(words, lambda value: (isinstance(value, str) and value in names) or (functions and callable(value)))


def _schedule(rule: Rule) -> Rule:
    def test(value: Any) -> bool:
        if isinstance(value, str):
            try:
                return value.startswith("lin_") and rule.test(value_at("", value, 1.0))
            except ValueError:
                return False
        # A function may start from zero, as a warm-up does; its values are checked as it is used.
        return callable(value) or rule.test(value)

    return Rule(f"{rule.words}, or a schedule such as 'lin_0.01'", test, lambda x: float(x) if _is_number(x) else x)


_FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_), bool)
_SHARE = _number("from 0 to 1", lambda value: 0 <= value <= 1)
_POSITIVE = _number("above 0", lambda value: value > 0)
_NOT_NEGATIVE = _number("of at least 0", lambda value: value >= 0)
_ANY_NUMBER = _number("that is finite", lambda value: True)
_DICT = Rule("a dict", lambda value: isinstance(value, dict))

RULES = {
    **dict.fromkeys(("gamma", "gae_lambda"), _SHARE),
    **dict.fromkeys(("cg_damping", "damping", "ridge", "std_learning_rate"), _NOT_NEGATIVE),
    **dict.fromkeys(("ent_coef", "alive_bonus_offset"), _ANY_NUMBER),
    **dict.fromkeys(("n_steps", "n_episodes", "n_delta", "batch_size", "max_episode_length"), _whole(1)),
    **dict.fromkeys(("cg_max_steps", "gmres_max_steps", "line_search_max_iter", "sub_sampling_factor"), _whole(1)),
    **dict.fromkeys(("normalize_advantage", "normalize_gradient", "use_sde"), _FLAG),
    **dict.fromkeys(("discount_scores", "common_random_numbers", "deterministic"), _FLAG),
    **dict.fromkeys(("policy_kwargs", "rollout_buffer_kwargs"), _DICT),
    "normalize_observations": _or(_FLAG, "auto"),
    "action_center": _or(_each(_ANY_NUMBER), None),
    "action_scale": _or(_each(_POSITIVE), None),
    "stats_window_size": _whole(1),
    "n_critic_updates": _whole(0),
    "sde_sample_freq": _whole(-1),
    "seed": _or(_whole(0, 2**32 - 1), None),
    "n_top": _or(_whole(1), None),
    **dict.fromkeys(("learning_rate", "critic_learning_rate"), _schedule(_NOT_NEGATIVE)),
    "target_kl": _schedule(_POSITIVE),
    "delta_std": _schedule(_POSITIVE),
    "step_size": _schedule(_POSITIVE),
    "line_search_shrinking_factor": _number("above 0 and below 1", lambda value: 0 < value < 1),
    "forgetting": _SHARE,
    "baseline": _one_of("auto", "optimal", "mean", "none"),
    "baseline_degree": _or(_whole(0), "auto"),
    "regression": _one_of("least_squares", "instrumented", "time_variant"),
    "differences": _one_of("spsa", "regression", "coordinate"),
    "critic_features": _one_of("auto", "quadratic", "linear", functions=True),
    "solver": _one_of("auto", "direct", "gmres"),
}


def checked(name: str, value: Any) -> Any:
    """The value of an argument, tidied (1e3 becomes 1000 where a count is needed), or a ValueError that names it."""
    rule = RULES[name]
    if isinstance(value, dict) and "pickle" in value and "python" in value:
        return SavedSchedule(value)
    if not rule.test(value):
        raise ValueError(f"{name} must be {rule.words}, not {value!r}")
    return rule.tidy(value)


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
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(sorted(known))}"
            raise TypeError(f"{owner} has no argument {name!r}: {explain_foreign(name, known) or hint}")


def refuse_dense(what: str, size: int, alternative: str) -> None:
    """Raise a ValueError if a size × size matrix would be too large."""
    if size > MAX_DENSE:
        raise ValueError(f"{what} would have {size:,} unknowns, over the limit of {MAX_DENSE:,}: use {alternative}")
