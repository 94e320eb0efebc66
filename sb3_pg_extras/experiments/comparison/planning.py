"""From algorithms, envs and settings to the checked jobs of a comparison."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_pg_extras.core.perturbed import PerturbationAlgorithm
from sb3_pg_extras.experiments.building import close_env, make_callbacks, make_env, make_model
from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config import RunConfig, resolve_config
from sb3_pg_extras.experiments.errors import EntryError, blame, expect, suggestion
from sb3_pg_extras.experiments.hyperparams import RUN_KEYS
from sb3_pg_extras.experiments.names import algorithm_class, canonical_algo, keywords, split_env
from sb3_pg_extras.registry import ALGORITHMS

logger = logging.getLogger(__name__)

_CLASS_DEFAULTS = {"conf_file": Path(__file__).with_name("class_defaults.yml"), "entry": "default"}


@dataclass(frozen=True)
class Contender:
    """
    An algorithm with settings of its own, which go before those that the comparison gives to all.

    :param algo: A zoo key, ``trpo`` for our TRPO, or ``package:Class``
    :param name: Its name in the results. The default is the class's name for ours, and ``package:Class`` for others.
    :param conf_file: A yaml file in the zoo's layout
    :param hyperparams: Keys that replace the entry's
    :param defaults: Use no config, not even the shipped one
    """

    algo: str
    name: str | None = None
    conf_file: str | Path | None = None
    hyperparams: Mapping[str, Any] = field(default_factory=dict)
    defaults: bool = False

    def __post_init__(self) -> None:
        expect("a contender's name", self.name, str | None, "give text")
        expect("a contender's hyperparams", self.hyperparams, Mapping, "give a dictionary of keywords")

    @property
    def label(self) -> str:
        algo = canonical_algo(self.algo)
        return self.name or ALGORITHMS.get(algo, algo)


def share_settings(
    contenders: Sequence[Contender], conf_file: str | Path | None, hyperparams: Mapping[str, Any], defaults: bool
) -> list[Contender]:
    """
    Return the contenders with the settings that were given to all.

    A hyperparameter goes to the algorithms that take it. A file is never split: half of a tuned config is not tuned.
    """
    labels = [contender.label for contender in contenders]
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise ValueError(f"{repeated[0]} is given twice; keep one, or in Python give each Contender a name")
    listed = [keywords(algorithm_class(canonical_algo(contender.algo))) for contender in contenders]
    taken = [{*RUN_KEYS, *(hyperparams if names is None else names)} for names in listed]
    for key in hyperparams:
        without = [label for label, keys in zip(labels, taken, strict=True) if key not in keys]
        if without == labels:
            raise ValueError(f"--hyperparams: no algorithm here takes {key!r}; {suggestion(key, set().union(*taken))}")
        if without:
            logger.warning(
                "--hyperparams: %r is not a key of %s, so it goes only to the rest", key, " or ".join(without)
            )
    shared = []
    for contender, keys in zip(contenders, taken, strict=True):
        if not (contender.conf_file or contender.defaults):
            contender = replace(contender, conf_file=conf_file, defaults=defaults)
        if contender.conf_file and contender.defaults:
            raise ValueError(
                f"{contender.label} is given both --defaults and the config {contender.conf_file}; drop one"
            )
        fitting = {key: value for key, value in hyperparams.items() if key in keys}
        shared.append(replace(contender, hyperparams={**fitting, **contender.hyperparams}))
    return shared


def plan(
    contenders: Sequence[Contender], envs: Sequence[str], seeds: range, eval_episodes: int, **settings: Any
) -> list[Job]:
    """
    Return a job for each env, contender and seed, after building each pair's env and model once to check them.

    :param contenders: From ``share_settings``
    :param envs: The envs' ids
    :param seeds: The seeds of each pair
    :param eval_episodes: The episodes that score a final policy
    :param settings: Keywords of ``resolve_config`` that are the same for all
    """
    ids = Counter(split_env(env)[0] for env in envs)
    if repeated := [env for env, times in ids.items() if times > 1]:
        raise ValueError(f"{repeated[0]} is given twice; keep one")
    jobs = []
    for env in envs:
        configs = [_resolve(contender, env, contenders, seed=seeds[0], **settings) for contender in contenders]
        for contender, config in zip(contenders, configs, strict=True):
            with blame(f"{contender.label} on {env}"):
                _build(config)
                config.check_recordable()
                job = Job(contender.label, config, eval_episodes, software(config))
            with blame(f"{contender.label} on {env}: its settings are recorded, so use only numbers, text and lists"):
                json.dumps(config.to_dict(), sort_keys=True)
            jobs += [replace(job, config=replace(config, seed=seed)) for seed in seeds]
        _warn_if_unfair(configs, env)
    return jobs


def _warn_if_unfair(configs: Sequence[RunConfig], env: str) -> None:
    if len({config.hyperparams["n_timesteps"] for config in configs}) > 1:
        logger.warning("The budgets on %s differ between the algorithms; -n gives them all the same one", env)
    perturbing: set[Any] = set()
    others: set[Any] = set()
    for config in configs:
        rates = perturbing if issubclass(algorithm_class(config.algo), PerturbationAlgorithm) else others
        rates.add(config.hyperparams.get("learning_rate"))
    if perturbing & others - {None}:
        remedy = "give each its own, with --hyperparams ALGO=learning_rate:VALUE"
        logger.warning("FDPG and PGPE need a far larger learning_rate than the other algorithms; %s", remedy)


def _resolve(contender: Contender, env: str, everyone: Sequence[Contender], **settings: Any) -> RunConfig:
    settings |= _CLASS_DEFAULTS if contender.defaults else {"conf_file": contender.conf_file}
    try:
        return resolve_config(contender.algo, env, hyperparams=contender.hyperparams, **settings)
    except EntryError as error:
        is_shared = sum(other.conf_file == contender.conf_file for other in everyone) > 1
        if contender.conf_file and is_shared:
            raise ValueError(f"{error} (--conf-file ALGO=FILE gives a file to one algorithm alone)") from error
        raise


def _build(config: RunConfig) -> None:
    env = make_env(config)
    try:
        make_model(config, env)
        make_callbacks(config)
    finally:
        close_env(env)
