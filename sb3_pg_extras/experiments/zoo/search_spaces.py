"""What the zoo's ``--optimize`` searches, for each of our algorithms."""

from typing import Any

#: A tuple is a range that is searched on a log scale, and a list is a set of choices.
_Space = dict[str, tuple[float, float] | list[Any]]

_EPISODIC: _Space = {"n_episodes": [4, 8, 16, 32, 64], "gamma": [0.99, 0.995, 0.999, 1.0]}
_FIXED_LENGTH: _Space = {
    "n_steps": [128, 256, 512, 1024, 2048, 4096],
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.993, 0.995, 0.999],
    "gae_lambda": [0.7, 0.8, 0.9, 0.95, 0.98, 1.0],
}
_PERTURBED: _Space = {"n_delta": [4, 8, 16, 32], "top_fraction": [0.5, 0.75, 1.0], "delta_std": (0.01, 0.5)}
_LIKELIHOOD_RATIO: _Space = {**_EPISODIC, "learning_rate": (3e-4, 0.1), "baseline": ["optimal", "mean"]}
_TRUST_REGION: _Space = {
    **_FIXED_LENGTH,
    "target_kl": (1e-3, 0.2),
    "cg_damping": (1e-3, 10.0),
    "learning_rate": (1e-4, 1e-2),
    "n_critic_updates": [5, 10, 20],
    "std_step_scale": (0.1, 1.0),
}

#: The policy is not searched: the zoo would put a trial's ``policy_kwargs`` in place of all of the config's.
SEARCH_SPACES: dict[str, _Space] = {
    "reinforce": _LIKELIHOOD_RATIO,
    "gpomdp": {**_LIKELIHOOD_RATIO, "baseline": ["optimal", "mean", "value"]},
    "enac": {**_EPISODIC, "target_kl": (1e-3, 0.1), "ridge": (0.01, 10.0)},
    "td_ac": {
        **_FIXED_LENGTH,
        "n_steps": [32, 64, 128, 256, 512, 1024],
        "learning_rate": (1e-4, 0.02),
        "ent_coef": (1e-6, 0.05),
    },
    "npg": _TRUST_REGION,
    "nac": {**_FIXED_LENGTH, "target_kl": (1e-3, 0.1), "damping": (1e-3, 1.0)},
    "pg_trpo": _TRUST_REGION,
    "fdpg": {**_PERTURBED, "learning_rate": (1e-3, 0.3)},
    "pgpe": {**_PERTURBED, "learning_rate": (0.05, 3.0), "std_learning_rate": (0.01, 0.3)},
}


def sample_params(algo: str, trial: Any, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Draw an algorithm's keywords for an Optuna trial. After ``algo``, these are the arguments that the zoo passes."""
    for name, values in SEARCH_SPACES[algo].items():
        if isinstance(values, tuple):
            trial.suggest_float(name, *values, log=True)
        else:
            trial.suggest_categorical(name, values)
    return convert_params(trial.params)


def convert_params(params: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that the stored parameters of a trial stand for."""
    kwargs = dict(params)
    if "top_fraction" in kwargs:
        kwargs["n_top"] = round(kwargs.pop("top_fraction") * kwargs["n_delta"])
    return kwargs
