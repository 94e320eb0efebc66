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

from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.reports import plot, table
from sb3_pg_extras.experiments.comparison.results import CURVES, RESULTS, Failure, Run, read_results, write_results
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.persistence.files import write_atomically

logger = logging.getLogger(__name__)

TABLE, PLOT = "table.md", "curves.png"
REPORTS = (RESULTS, CURVES, TABLE, PLOT)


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

    def load(self, job: Job) -> Run | None:
        """Return a job's result if it is finished."""
        path = self._path(job)
        try:
            return replace(Run(**json.loads(path.read_bytes())), algorithm=job.name) if path.is_file() else None
        except (ValueError, TypeError):
            logger.warning("%s is damaged, so its run is made again", path)
            return None

    def save(self, job: Job, run: Run) -> None:
        """Record that a job is finished."""
        write_atomically(self._path(job), json.dumps(asdict(run)).encode())
        self._path(job).with_suffix(".log").unlink(missing_ok=True)

    def save_failure(self, job: Job, failure: Failure) -> str:
        """Keep a failure's traceback, and return the line that reports it."""
        if not failure.traceback:
            return f"{job}: {failure.cause}"
        write_atomically(path := self._path(job).with_suffix(".log"), failure.traceback.encode(errors="replace"))
        return f"{job}: {failure.cause} (traceback in {path})"

    def write_reports(self, runs: Sequence[Run]) -> None:
        """Write the CSV files, the table and the plot. Earlier ones are moved aside if they hold any other run."""
        earlier = [path for name in REPORTS if (path := self.folder / name).exists()]
        if earlier and not self._is_contained_in(runs):
            aside = next(path for number in count(1) if not (path := self.folder / f"earlier_{number}").exists())
            aside.mkdir()
            for path in earlier:
                path.replace(aside / path.name)
            logger.warning("%s held the results of another comparison; they are now in %s", self.folder, aside)
        write_results(runs, self.folder)
        write_atomically(self.folder / TABLE, f"{table(runs)}\n".encode())
        plot(runs, self.folder / PLOT)

    def _is_contained_in(self, runs: Sequence[Run]) -> bool:
        with suppress(ValueError):
            by_name = {(run.algorithm, run.env, run.seed): run for run in runs}
            return all(by_name.get((run.algorithm, run.env, run.seed)) == run for run in read_results(self.folder))
        return False
