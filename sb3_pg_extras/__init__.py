"""The classical policy-gradient methods as Stable-Baselines3 algorithms."""

import importlib
from typing import TYPE_CHECKING, Any

from sb3_pg_extras.env_ids import register_envs

if TYPE_CHECKING:
    from sb3_pg_extras.api import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [  # noqa: F405
    "ENAC",
    "FDPG",
    "GPOMDP",
    "NAC",
    "NPG",
    "PGPE",
    "REINFORCE",
    "TRPO",
    "ActorCriticAlgorithm",
    "Batch",
    "ControllerPolicy",
    "EpisodicAlgorithm",
    "LearningCurve",
    "LinearPolicy",
    "MlpLstmPolicy",
    "PolicyGradient",
    "TDActorCritic",
    "VectorEnvAdapter",
    "WorkerVecEnv",
    "load",
    "load_vec_normalize",
    "plot_learning_curve",
]

register_envs()


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command answers ``--help`` without waiting for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("sb3_pg_extras.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
