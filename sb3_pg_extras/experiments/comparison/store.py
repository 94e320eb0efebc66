"""The folder of a comparison: a file for each finished run, and the reports on the latest set of runs."""

import json
import logging
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from sb3_pg_extras.experiments.comparison.across_tasks import References, complete_contenders
from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.plots import plot, plot_aggregate, plot_sweep
from sb3_pg_extras.experiments.comparison.reports import table
from sb3_pg_extras.experiments.comparison.results import (
    CURVES,
    EVALUATIONS,
    RESULTS,
    Failure,
    Run,
    RunWithModel,
    read_results,
    write_results,
)
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.persistence.files import write_atomically

logger = logging.getLogger(__name__)

TABLE, PLOT, SWEEP, AGGREGATE = "table.md", "curves.png", "sweep.png", "aggregate.png"
REPORTS = (RESULTS, CURVES, EVALUATIONS, TABLE, PLOT, SWEEP, AGGREGATE)


@dataclass(frozen=True)
class Store:
    """Keeps every run that was ever finished in a folder, under its key."""

    folder: Path

    def create(self) -> None:
        """Make the folder, and find out before any training whether it can be written."""
        with blame(f"cannot write to the folder {self.folder} (choose another with -f)"):
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
            for folder in (self.folder, self.folder / "runs"):
                tempfile.TemporaryFile(dir=folder).close()

    def _path(self, job: Job) -> Path:
        stem = re.sub(r"\W+", "-", f"{job.config.algo}_{job.config.env}")[:80]
        return self.folder / "runs" / f"{stem}_seed{job.config.seed}_{job.key}.json"

    def _model_folder(self, job: Job) -> Path:
        return self.folder / "models" / self._path(job).stem

    def load(self, job: Job) -> Run | None:
        """Return a job's result if it is finished, and has its model if the job asks for that."""
        path, model = self._path(job), str(next(self._model_folder(job).glob("*.zip"), ""))
        if not path.is_file() or (job.keep_model and not model):
            return None
        try:
            return replace(Run(**json.loads(path.read_bytes())), algorithm=job.name, sweep=job.sweep, model=model)
        except (ValueError, TypeError):
            logger.warning("%s is damaged, so its run is made again", path)
            return None

    def save(self, job: Job, run: Run | RunWithModel) -> Run:
        """Record that a job is finished, and return its run."""
        if isinstance(run, RunWithModel):
            for name, content in run.files.items():
                write_atomically(self._model_folder(job) / name, content)
            run = run.run
        write_atomically(self._path(job), json.dumps(asdict(run)).encode())
        self._path(job).with_suffix(".log").unlink(missing_ok=True)
        return run

    def save_failure(self, job: Job, failure: Failure) -> str:
        """Keep a failure's traceback, and return the line that reports it."""
        if not failure.traceback:
            return f"{job}: {failure.cause}"
        write_atomically(path := self._path(job).with_suffix(".log"), failure.traceback.encode(errors="replace"))
        return f"{job}: {failure.cause} (traceback in {path})"

    def write_reports(self, runs: Sequence[Run], reference_scores: References | None = None) -> list[Path]:
        """Write the CSV files, the table and the plots, and return their paths."""
        self._move_other_reports_aside(runs)
        write_results(runs, self.folder)
        write_atomically(self.folder / TABLE, f"{table(runs, reference_scores)}\n".encode())
        plot(runs, self.folder / PLOT)
        if any(json.loads(run.sweep) for run in runs):
            plot_sweep(runs, self.folder / SWEEP)
        if len({run.env for run in runs}) > 1:
            if complete_contenders(runs):
                plot_aggregate(runs, self.folder / AGGREGATE, reference_scores=reference_scores)
            else:
                # The picture may be there from before an env was added, and would pass for one of all the envs.
                (self.folder / AGGREGATE).unlink(missing_ok=True)
        return [path for name in REPORTS if (path := self.folder / name).exists()]

    def _move_other_reports_aside(self, runs: Sequence[Run]) -> None:
        earlier = [path for name in REPORTS if (path := self.folder / name).exists()]
        if earlier and not self._is_contained_in(runs):
            aside = next(path for number in count(1) if not (path := self.folder / f"earlier_{number}").exists())
            aside.mkdir()
            for path in earlier:
                path.replace(aside / path.name)
            logger.warning("%s held the results of another comparison; they are now in %s", self.folder, aside)

    def _is_contained_in(self, runs: Sequence[Run]) -> bool:
        with suppress(ValueError):
            by_name = {(run.algorithm, run.env, run.seed): run for run in runs}
            return all(by_name.get((run.algorithm, run.env, run.seed)) == run for run in read_results(self.folder))
        return False
