"""From algorithms, envs and settings to the checked jobs of a comparison."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from sb3_pg_extras.core.perturbed import PerturbationAlgorithm
from sb3_pg_extras.experiments.comparison.contenders import Contender, expand_sweeps
from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.comparison.sweeps import name_suffix
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig, resolve_config
from sb3_pg_extras.experiments.errors import EntryError, blame
from sb3_pg_extras.experiments.runs.building import make_callbacks, make_model, open_env

logger = logging.getLogger(__name__)

_CLASS_DEFAULTS = {"conf_file": Path(__file__).with_name("class_defaults.yml"), "entry": "default"}


def plan(
    contenders: Sequence[Contender], envs: Sequence[str], seeds: range, make_job: Callable[..., Job], **settings: Any
) -> list[Job]:
    """Return a job for each env, contender and seed, after building each pair's env and model once to check them.

    :param contenders: As they were given, with their whole sweeps
    :param make_job: ``Job``, with the fields that are the same for all
    :param settings: The keywords of ``resolve_config`` that are the same for all
    """
    is_budget_swept = any("n_timesteps" in contender.sweep for contender in contenders)
    if is_budget_swept and settings["n_timesteps"] is not None:
        raise ValueError("the budget is given by both -n and --sweep n_timesteps; keep one")
    everyone, jobs = expand_sweeps(contenders), []
    for env in envs:
        runs = [resolve_run(_config(contender, env, contenders, seed=seeds[0], **settings)) for contender in everyone]
        _refuse_equal_points(everyone, runs)
        for contender, run in zip(everyone, runs, strict=True):
            with blame(f"{contender.label} on {env}"), open_env(run) as trial_env:
                make_model(run, trial_env)
                make_callbacks(run)
                run.config.check_recordable()
                versions = software(run)
            with blame(f"{contender.label} on {env}: its settings are recorded, so use only numbers, text and lists"):
                json.dumps(run.config.to_dict(), sort_keys=True)
            job = partial(make_job, name=contender.label, versions=versions, sweep=json.dumps(_point(contender)))
            jobs += [job(config=replace(run.config, seed=seed)) for seed in seeds]
        if not is_budget_swept and len({run.config.hyperparams["n_timesteps"] for run in runs}) > 1:
            logger.warning("The budgets on %s differ between the algorithms; -n gives them all the same one", env)
        _warn_of_shared_rate(runs)
    return jobs


def _point(contender: Contender) -> dict[str, Any]:
    """Return the swept values of a contender from ``expand_sweeps``."""
    return {key: value for key, (value,) in contender.sweep.items()}


def _refuse_equal_points(contenders: Sequence[Contender], runs: Sequence[ResolvedRun]) -> None:
    """Refuse two swept values that are spelled differently but make the same run, as lin_0.02 and lin_2e-2 do."""
    grids = defaultdict(list)
    for contender, run in zip(contenders, runs, strict=True):
        grids[contender.label.removesuffix(name_suffix(json.dumps(_point(contender))))].append((contender, run.config))
    for (first, config), (second, other) in (pair for grid in grids.values() for pair in combinations(grid, 2)):
        if config == other:
            raise ValueError(f"--sweep: {first.label!r} and {second.label!r} have the same config; keep one")


def _warn_of_shared_rate(runs: Sequence[ResolvedRun]) -> None:
    rates = {(issubclass(run.algorithm, PerturbationAlgorithm), run.arguments.get("learning_rate")) for run in runs}
    if any(perturbs and rate is not None and (False, rate) in rates for perturbs, rate in rates):
        remedy = "give each its own, with --hyperparams ALGO=learning_rate:VALUE"
        logger.warning("FDPG and PGPE need a far larger learning_rate than the other algorithms; %s", remedy)


def _config(contender: Contender, env: str, everyone: Sequence[Contender], **settings: Any) -> RunConfig:
    settings |= _CLASS_DEFAULTS if contender.defaults else {"conf_file": contender.conf_file}
    try:
        config = resolve_config(
            contender.algo, env, hyperparams={**contender.hyperparams, **_point(contender)}, **settings
        )
    except EntryError as error:
        is_shared = sum(other.conf_file == contender.conf_file for other in everyone) > 1
        if contender.conf_file and is_shared:
            raise ValueError(f"{error} (--conf-file ALGO=FILE gives a file to one algorithm alone)") from error
        raise
    except ValueError as error:
        if contender.sweep:
            raise ValueError(f"{contender.label}: {_blame_sweep_too(str(error))}") from error
        raise
    return replace(config, origin=_blame_sweep_too(config.origin)) if contender.sweep else config


def _blame_sweep_too(message: str) -> str:
    """Swept values reach a config as hyperparameters, so its messages name only that flag."""
    return message.replace("--hyperparams", "--sweep or --hyperparams", 1)
