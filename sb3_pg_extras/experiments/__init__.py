"""Yaml configs, run folders and evaluation: the ``sb3-pg`` command as Python functions."""

from sb3_pg_extras.experiments.config.run_config import RunConfig, evaluation_seed, resolve_config
from sb3_pg_extras.experiments.runs.building import make_callbacks, make_env, make_model
from sb3_pg_extras.experiments.runs.evaluation import Episodes, evaluate, run_episodes
from sb3_pg_extras.experiments.runs.resuming import resolve_start
from sb3_pg_extras.experiments.runs.training import TrainedRun, TrainOptions, train
from sb3_pg_extras.experiments.sb3_internals import close_env
from sb3_pg_extras.experiments.storage.folders import RunFolder
from sb3_pg_extras.experiments.storage.saved import ModelFile
from sb3_pg_extras.experiments.zoo.registration import register_with_zoo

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
