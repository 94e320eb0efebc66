"""What the zoo's ``--optimize`` searches, for each of our algorithms."""

from typing import Any

import torch

#: A tuple is a range that is searched on a log scale, and a list is a set of choices.
_Space = dict[str, tuple[float, float] | list[Any]]

_NETWORKS = {"linear": [], "tiny": [16], "small": [32, 32], "medium": [64, 64]}
_ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}

_EPISODIC: _Space = {"n_episodes": [4, 8, 16, 32, 64], "gamma": [0.99, 0.995, 0.999, 1.0]}
_FIXED_LENGTH: _Space = {
    "n_steps": [128, 256, 512, 1024, 2048, 4096],
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
    "learning_rate": (1e-4, 1e-2),
}
_PERTURBED: _Space = {"n_delta": [2, 4, 8, 16, 32], "delta_std": (0.01, 1.0), "learning_rate": (1e-3, 0.3)}
_LIKELIHOOD_RATIO: _Space = {**_EPISODIC, "learning_rate": (3e-4, 0.1), "baseline": ["optimal", "mean"]}
_TRUST_REGION: _Space = {**_FIXED_LENGTH, "target_kl": (1e-3, 0.1), "cg_damping": (1e-3, 1.0)}

SEARCH_SPACES: dict[str, _Space] = {
    "reinforce": _LIKELIHOOD_RATIO,
    "gpomdp": _LIKELIHOOD_RATIO,
    "enac": {**_EPISODIC, "target_kl": (1e-3, 0.1)},
    "td_ac": {**_FIXED_LENGTH, "n_steps": [8, 16, 32, 64, 128, 256, 512], "ent_coef": (1e-6, 0.05)},
    "npg": _TRUST_REGION,
    "nac": {**_FIXED_LENGTH, "target_kl": (1e-3, 0.1)},
    "pg_trpo": {**_TRUST_REGION, "n_critic_updates": [5, 10, 20]},
    "fdpg": _PERTURBED,
    "pgpe": _PERTURBED,
}


def sample_params(algo: str, trial: Any, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Draw an algorithm's keywords for an Optuna trial. After ``algo``, these are the arguments that the zoo passes."""
    space: _Space = {**SEARCH_SPACES[algo], "net_arch": list(_NETWORKS), "activation_fn": list(_ACTIVATIONS)}
    for name, values in space.items():
        if isinstance(values, tuple):
            trial.suggest_float(name, *values, log=True)
        else:
            trial.suggest_categorical(name, values)
    return convert_params(trial.params)


def convert_params(params: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that the stored parameters of a trial stand for."""
    kwargs = dict(params)
    net_arch, activation = list(_NETWORKS[kwargs.pop("net_arch")]), _ACTIVATIONS[kwargs.pop("activation_fn")]
    return {**kwargs, "policy_kwargs": {"net_arch": net_arch, "activation_fn": activation}}
