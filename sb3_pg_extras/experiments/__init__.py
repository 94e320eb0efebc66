"""Yaml configs, run folders and evaluation: the ``sb3-pg`` command as Python functions."""

from sb3_pg_extras.experiments.building import close_env, make_callbacks, make_env, make_model
from sb3_pg_extras.experiments.config import RunConfig, evaluation_seed, resolve_config
from sb3_pg_extras.experiments.evaluation import Episodes, evaluate, run_episodes
from sb3_pg_extras.experiments.folders import RunFolder
from sb3_pg_extras.experiments.saved import ModelFile
from sb3_pg_extras.experiments.starts import resolve_start
from sb3_pg_extras.experiments.training import TrainedRun, TrainOptions, train
from sb3_pg_extras.experiments.zoo import register_with_zoo

__all__ = [
    "Episodes",
    "ModelFile",
    "RunConfig",
    "RunFolder",
    "TrainOptions",
    "TrainedRun",
    "close_env",
    "evaluate",
    "evaluation_seed",
    "make_callbacks",
    "make_env",
    "make_model",
    "register_with_zoo",
    "resolve_config",
    "resolve_start",
    "run_episodes",
    "train",
]
