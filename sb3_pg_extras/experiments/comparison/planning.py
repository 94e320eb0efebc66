"""From algorithms, envs and settings to the checked jobs of a comparison."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_pg_extras.core.perturbed import PerturbationAlgorithm
from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config.hyperparams import RUN_KEYS, only
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo, find_env, keywords
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig, resolve_config
from sb3_pg_extras.experiments.errors import EntryError, blame, expect
from sb3_pg_extras.experiments.runs.building import make_callbacks, make_model, open_env
from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.registry import ALGORITHMS

logger = logging.getLogger(__name__)

_CLASS_DEFAULTS = {"conf_file": Path(__file__).with_name("class_defaults.yml"), "entry": "default"}


@dataclass(frozen=True)
class Contender:
    """An algorithm with settings of its own, which go before those that the comparison gives to all.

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
    """Return the contenders with the settings that were given to all.

    A hyperparameter goes to the algorithms that take it. A file is never split, since its values were tuned together.
    """
    labels = [contender.label for contender in contenders]
    _refuse_repeats(labels, "keep one, or in Python give each Contender a name")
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
        shared.append(replace(contender, hyperparams={**only(hyperparams, keys), **contender.hyperparams}))
    return shared


def plan(
    contenders: Sequence[Contender], envs: Sequence[str], seeds: range, eval_episodes: int, **settings: Any
) -> list[Job]:
    """Return a job for each env, contender and seed, after building each pair's env and model once to check them.

    ``settings`` are the keywords of ``resolve_config`` that are the same for all.
    """
    _refuse_repeats([find_env(env, settings["gym_packages"])[0] for env in envs], "keep one")
    jobs = []
    for env in envs:
        runs = [resolve_run(_config(contender, env, contenders, seed=seeds[0], **settings)) for contender in contenders]
        for contender, run in zip(contenders, runs, strict=True):
            with blame(f"{contender.label} on {env}"), open_env(run) as trial_env:
                make_model(run, trial_env)
                make_callbacks(run)
                run.config.check_recordable()
                versions = software(run)
            with blame(f"{contender.label} on {env}: its settings are recorded, so use only numbers, text and lists"):
                json.dumps(run.config.to_dict(), sort_keys=True)
            jobs += [Job(contender.label, replace(run.config, seed=seed), eval_episodes, versions) for seed in seeds]
        _warn_if_unfair(runs, env)
    return jobs


def _refuse_repeats(names: Sequence[str], remedy: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]} is given twice; {remedy}")


def _warn_if_unfair(runs: Sequence[ResolvedRun], env: str) -> None:
    if len({run.config.hyperparams["n_timesteps"] for run in runs}) > 1:
        logger.warning("The budgets on %s differ between the algorithms; -n gives them all the same one", env)
    rates = {(issubclass(run.algorithm, PerturbationAlgorithm), run.arguments.get("learning_rate")) for run in runs}
    if any(perturbs and rate is not None and (False, rate) in rates for perturbs, rate in rates):
        remedy = "give each its own, with --hyperparams ALGO=learning_rate:VALUE"
        logger.warning("FDPG and PGPE need a far larger learning_rate than the other algorithms; %s", remedy)


def _config(contender: Contender, env: str, everyone: Sequence[Contender], **settings: Any) -> RunConfig:
    settings |= _CLASS_DEFAULTS if contender.defaults else {"conf_file": contender.conf_file}
    try:
        return resolve_config(contender.algo, env, hyperparams=contender.hyperparams, **settings)
    except EntryError as error:
        is_shared = sum(other.conf_file == contender.conf_file for other in everyone) > 1
        if contender.conf_file and is_shared:
            raise ValueError(f"{error} (--conf-file ALGO=FILE gives a file to one algorithm alone)") from error
        raise
