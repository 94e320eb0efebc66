"""The constructors' shared arguments, and the errors for an argument that is unknown or too large."""

import inspect
from collections.abc import Collection, Iterable
from typing import Any, Literal, TypedDict

import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pg_extras.hints import suggestion

#: The most unknowns in a dense solve, and the most weights for coordinate differences. Both need size² memory.
MAX_DENSE = 5_000

PolicyName = str | type[ActorCriticPolicy]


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
