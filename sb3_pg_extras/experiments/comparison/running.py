"""Run a comparison: make the runs that are not finished, and report on all of them."""

import logging
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from loky import cpu_count
from tqdm import tqdm

from sb3_pg_extras.experiments.comparison.across_tasks import References, check_references
from sb3_pg_extras.experiments.comparison.cluster import connect, run_on_cluster
from sb3_pg_extras.experiments.comparison.contenders import Contender, refuse_repeats, share_settings
from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.planning import plan
from sb3_pg_extras.experiments.comparison.results import Failure, Run
from sb3_pg_extras.experiments.comparison.store import Store
from sb3_pg_extras.experiments.comparison.workers import Outcomes, run_locally
from sb3_pg_extras.experiments.config.hyperparams import positive_integer
from sb3_pg_extras.experiments.config.names import find_env
from sb3_pg_extras.experiments.errors import expect
from sb3_pg_extras.experiments.runs.building import check_scheduler

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """A comparison that has ended.

    :param runs: The finished runs, by env, algorithm and seed
    :param failures: A line for each run that failed, with its cause
    :param files: The CSV files, the table and the plots that were written
    """

    runs: list[Run]
    failures: list[str]
    files: list[Path]


def compare(
    algos: str | Contender | Sequence[str | Contender],
    envs: str | Sequence[str],
    folder: str | Path = "comparison",
    *,
    n_seeds: int = 10,
    seed: int = 0,
    n_timesteps: int | None = None,
    eval_episodes: int = 20,
    conf_file: str | Path | None = None,
    defaults: bool = False,
    hyperparams: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Collection[Any]] | None = None,
    reference_scores: References | None = None,
    eval_freq: int | None = None,
    keep_models: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    vec_env: str = "dummy",
    device: str = "cpu",
    n_workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Train each algorithm on each env with each seed, and write the CSV files, the table and the plots.

    The runs are made in spawned processes, so a script must call this under ``if __name__ == "__main__":``.
    ``env_kwargs``, ``gym_packages``, ``vec_env`` and ``device`` are as in ``resolve_config``.

    :param algos: Zoo keys, ``package:Class`` names, or ``Contender`` objects
    :param envs: The envs' ids
    :param folder: Where the results go. Runs that are finished there are not made again.
    :param n_seeds: The runs of each algorithm on each env
    :param seed: The first seed; the others follow it
    :param n_timesteps: The budget of every run, in place of each entry's own
    :param eval_episodes: The episodes that score a final policy
    :param conf_file: A yaml file that fits every algorithm, in place of the shipped ones
    :param defaults: Use no config, not even the shipped ones
    :param hyperparams: Keys that replace the entries', each for the algorithms that take it
    :param sweep: Keys with a list of values each. An algorithm takes part with every combination of those it takes.
    :param reference_scores: For each env, the two returns that count as 0 and 1 across tasks, as in ``aggregate``
    :param eval_freq: Also score the policy every so many env steps, for the evaluation curves
    :param keep_models: Save each final model. A run's ``model`` is the path.
    :param n_workers: The runs at one time on this machine; None is one for each core that this process may use
    :param scheduler: The address of a Dask scheduler, whose workers then make the runs
    :param progress: Report each run on stderr as it ends
    :raises ValueError: for bad input, before any run starts. A run that fails raises nothing: see ``failures``.
    """
    check_scheduler(scheduler)
    if scheduler is not None and n_workers is not None:
        raise ValueError("--n-workers has no effect with --scheduler; set the workers' --nthreads instead")
    if vec_env == "workers":
        raise ValueError("a comparison gives each run one core, so it has no use for workers; choose another vec_env")
    n_workers = _local_workers(n_workers)
    expect("folder", folder, str | os.PathLike, "give a path")
    expect("seed", seed, Integral, "give the first seed as a whole number, and their number as n_seeds")
    expect("hyperparams", hyperparams, Mapping | None, "give a dictionary of keywords")
    seeds = range(seed, seed + positive_integer("n_seeds", n_seeds))
    eval_episodes = positive_integer("eval_episodes", eval_episodes)
    eval_freq = None if eval_freq is None else positive_integer("eval_freq", eval_freq)
    contenders = [algo if isinstance(algo, Contender) else Contender(algo) for algo in _listed("algos", algos)]
    contenders = share_settings(contenders, conf_file, hyperparams or {}, {} if sweep is None else sweep, defaults)
    envs = _listed("envs", envs)
    refuse_repeats(ids := [find_env(env, gym_packages)[0] for env in envs], "keep one")
    if reference_scores is not None:
        reference_scores = check_references(reference_scores, ids)
        if len(ids) == 1:
            logger.warning("--reference-scores has no effect with one env, since it is for the figures across tasks")
    make_job = partial(Job, eval_episodes=eval_episodes, eval_freq=eval_freq, keep_model=keep_models)
    settings = {"n_timesteps": n_timesteps, "env_kwargs": env_kwargs, "gym_packages": gym_packages, "device": device}
    jobs = plan(contenders, envs, seeds, make_job, vec_env=vec_env, **settings)
    store = Store(Path(folder))
    failures = _complete(jobs, store, n_workers, scheduler, progress)
    runs = [run for job in jobs if (run := store.load(job))]
    files = store.write_reports(runs, reference_scores) if runs else []
    _warn_of_extra_steps(runs)
    return Comparison(runs, failures, files)


def _local_workers(n_workers: int | None) -> int:
    n_workers = cpu_count() if n_workers is None else positive_integer("n_workers", n_workers)
    # Each worker has a pipe, and Windows limits how many one process can wait on.
    return min(n_workers, 61) if sys.platform == "win32" else n_workers


def _listed(name: str, values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not listed:
        raise ValueError(f"{name} is empty; give at least one")
    return listed


def _complete(jobs: list[Job], store: Store, n_workers: int, scheduler: str | None, progress: bool) -> list[str]:
    """Make the runs that are not finished, and return the failures."""
    # Other load on the machine comes and goes. Taking the runs seed by seed makes it slow every algorithm alike.
    waiting = sorted((job for job in jobs if store.load(job) is None), key=lambda job: job.config.seed)
    with ExitStack() as stack:
        if scheduler is not None and waiting:
            outcomes = run_on_cluster(waiting, stack.enter_context(connect(scheduler)))
        else:
            outcomes = run_locally(waiting, n_workers)
        store.create()
        try:
            return _collect(stack.enter_context(closing(outcomes)), store, len(waiting), len(jobs), progress)
        except KeyboardInterrupt:
            logger.warning("The finished runs are kept in %s; the same command makes the rest", store.folder)
            raise


def _warn_of_extra_steps(runs: list[Run]) -> None:
    """A last batch is always finished, which favours large batches when the budget is small."""
    over = dict.fromkeys(f"{run.algorithm} on {run.env}" for run in runs if run.steps > 1.2 * run.budget)
    if over:
        remedy = "for a fair ranking, raise -n or make the batches smaller"
        logger.warning("Some runs went more than 20%% past their budget (%s); %s", ", ".join(over), remedy)


def _collect(outcomes: Outcomes, store: Store, n_waiting: int, n_jobs: int, progress: bool) -> list[str]:
    """Save each outcome as it comes, and return the failures."""
    failures, n_finished = [], n_jobs - n_waiting
    if progress:
        print(f"{n_finished} of {n_jobs} runs are already finished in {store.folder}", file=sys.stderr)
    # With disable=None, tqdm draws its bar only on a terminal. The line for each run also reaches a log file.
    with tqdm(outcomes, total=n_waiting, unit="run", smoothing=0, leave=False, disable=not progress or None) as bar:
        for number, (job, outcome) in enumerate(bar, n_finished + 1):
            if isinstance(outcome, Failure):
                failures.append(store.save_failure(job, outcome))
                line = f"{job}: FAILED: {outcome.cause}"
            else:
                run = store.save(job, outcome)
                line = f"{job}: return {run.final_return:.6g} after {run.train_seconds:.1f} s"
            if progress:
                bar.write(f"[{number}/{n_jobs}] {line}", file=sys.stderr)
    return failures
