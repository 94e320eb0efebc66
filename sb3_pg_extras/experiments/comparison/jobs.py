"""One run of a comparison: what decides it, and how it is trained and scored."""

import hashlib
import json
import math
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.comparison.recording import EvaluationCurve, TrainingCurve
from sb3_pg_extras.experiments.comparison.results import Run, RunWithModel
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config.hyperparams import without
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig, evaluation_seed
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml
from sb3_pg_extras.experiments.runs.building import make_callbacks, make_model, open_env
from sb3_pg_extras.experiments.runs.evaluation import run_on_new_env
from sb3_pg_extras.experiments.storage.folders import RunFolder
from sb3_pg_extras.experiments.storage.saved import record_env

# A worker keeps running the code that it imported even if the files are edited, so it reads each file only once.
_read_once = cache(Path.read_bytes)


@dataclass(frozen=True)
class Job:
    """A run that is still to be made. The fields are as in ``Run`` or ``compare``; ``software`` gives ``versions``."""

    name: str
    config: RunConfig
    eval_episodes: int
    versions: dict[str, str]
    sweep: str = "{}"
    eval_freq: int | None = None
    keep_model: bool = False

    def __str__(self) -> str:
        return f"{self.name} on {self.config.env}, seed {self.config.seed}"

    @property
    def key(self) -> str:
        """A digest of everything that decides the result, which the name does not."""
        decisive = [
            self.config.to_dict(),
            self.eval_episodes,
            self.eval_freq,
            evaluation_seed(self.config),
            self.versions,
        ]
        return hashlib.sha256(dump_yaml(decisive, sort_keys=True)).hexdigest()[:16]

    @property
    def settings(self) -> str:
        """The config as JSON, without the seed."""
        return json.dumps(without(self.config.to_dict(), ["seed"]), sort_keys=True)


def execute(job: Job) -> Run | RunWithModel:
    """Train a job in this process and score its final policy."""
    _check_software(job, run := resolve_run(job.config))
    config, budget = job.config, job.config.hyperparams["n_timesteps"]
    with open_env(run) as env:
        model, callbacks = make_model(run, env), make_callbacks(run)
        # SB3's own logger would leave a folder in the temporary directory for each run.
        model.set_logger(Logger(None, []))
        score = partial(_score, model, run.for_evaluation(), job.eval_episodes)
        curve = TrainingCurve(budget)
        evaluations = EvaluationCurve(job.eval_freq, score, curve) if job.eval_freq else None
        model.learn(budget, callback=[curve, *callbacks, *([evaluations] if evaluations else [])])
        steps, seconds = int(model.num_timesteps), curve.seconds()
        final_return = score()
        files = _model_files(model, config) if job.keep_model else {}
    finished = Run(
        algorithm=job.name,
        env=config.env,
        seed=config.seed,
        budget=budget,
        steps=steps,
        final_return=final_return,
        train_seconds=seconds,
        eval_episodes=job.eval_episodes,
        key=job.key,
        config=job.settings,
        versions=json.dumps(job.versions),
        curve=curve.points,
        curve_episodes=curve.episodes,
        eval_curve=[*evaluations.points, [steps, seconds, final_return, curve.n_episodes]] if evaluations else [],
        sweep=job.sweep,
    )
    return RunWithModel(finished, files) if job.keep_model else finished


def _score(model: BaseAlgorithm, run: ResolvedRun, n_episodes: int) -> float:
    score = run_on_new_env(model, run, n_episodes).mean_return
    if not math.isfinite(score):
        raise ValueError(f"the policy's return is {score} after {model.num_timesteps} steps; check the env's rewards")
    return score


def _model_files(model: BaseAlgorithm, config: RunConfig) -> dict[str, bytes]:
    """Return the files of a run folder that holds the model, with the zip last."""
    if isinstance(model, PolicyGradient):
        record_env(model, config)
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder.create(Path(scratch), config)
        folder.write_record(config, {}, ())
        folder.save(model, folder.final_model)
        paths = [*folder.records.iterdir(), folder.final_model]
        return {path.relative_to(folder.path).as_posix(): path.read_bytes() for path in paths}


def _check_software(job: Job, run: ResolvedRun) -> None:
    """Refuse to make a result that would be filed under versions other than its own."""
    found = software(run, _read_once)
    # The env may write to a file that the config names, so the digest of the inputs is allowed to have changed.
    for name in sorted((found.keys() | job.versions.keys()) - {"inputs"}):
        if found.get(name) != job.versions.get(name):
            raise ValueError(
                f"the worker has {name} {found.get(name, 'missing')}, but the comparison began with "
                f"{job.versions.get(name, 'none')}; give every machine the same packages and code, and start again"
            )
