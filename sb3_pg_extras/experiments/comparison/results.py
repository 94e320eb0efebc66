"""Finished runs, and the two CSV files that hold them."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.persistence.files import write_atomically

RESULTS, CURVES = "results.csv", "curves.csv"
#: The most points that a run's curve has.
CURVE_POINTS = 50
#: A spreadsheet reads a cell that starts like this as a formula, so it gets a quote in front. Reading removes one
#: quote, so text that starts with a quote gets another.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Run:
    """One algorithm, trained on one env with one seed. All but ``curve`` are the columns of ``results.csv``.

    :param algorithm: The name in the table and the legend
    :param env: The env's id
    :param seed: The seed of training
    :param budget: The env steps that were asked for
    :param steps: The env steps that were taken, since a last batch is finished past the budget
    :param final_return: The final policy's mean return, with deterministic actions
    :param train_seconds: The duration of ``learn()``
    :param eval_episodes: The episodes behind ``final_return``
    :param key: A digest of everything that decides the result
    :param config: The resolved config without its seed, as JSON
    :param versions: The packages' versions and digests of the source code and the inputs, as JSON
    :param curve: Rows of env steps, seconds and the mean return of the training episodes since the row before
    """

    algorithm: str
    env: str
    seed: int
    budget: int
    steps: int
    final_return: float
    train_seconds: float
    eval_episodes: int
    key: str
    config: str
    versions: str
    curve: list[list[float]]


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result: one line, and the traceback if there was an exception."""

    cause: str
    traceback: str = ""


_COLUMNS = [field.name for field in fields(Run) if field.name != "curve"]
_CURVE_COLUMNS = ["algorithm", "env", "seed", "steps", "train_seconds", "episode_return"]


def write_results(runs: Sequence[Run], folder: Path) -> None:
    """Write ``results.csv`` and ``curves.csv`` in a folder."""
    points = ([run.algorithm, run.env, run.seed, *point] for run in runs for point in run.curve)
    _write_csv(folder / CURVES, _CURVE_COLUMNS, points)
    _write_csv(folder / RESULTS, _COLUMNS, ([getattr(run, name) for name in _COLUMNS] for run in runs))


def read_results(*folders: str | Path) -> list[Run]:
    """Return the runs of one or more comparisons, from ``results.csv`` and ``curves.csv`` alone."""
    runs, types = [], get_type_hints(Run)
    for folder in map(Path, folders):
        with blame(f"{folder} does not hold the CSV files of sb3-pg compare"):
            curves = defaultdict(list)
            for algorithm, env, seed, steps, seconds, value in _read_csv(folder / CURVES, _CURVE_COLUMNS):
                curves[algorithm, env, seed].append([int(steps), float(seconds), float(value)])
            for row in _read_csv(folder / RESULTS, _COLUMNS):
                cells = {name: types[name](cell) for name, cell in zip(_COLUMNS, row, strict=True)}
                runs.append(Run(**cells, curve=curves[row[0], row[1], row[2]]))
    return runs


def _write_csv(path: Path, columns: list[str], rows: Iterable[list[Any]]) -> None:
    text = io.StringIO()
    guarded = ([f"'{cell}" if type(cell) is str and cell.startswith(_GUARDED) else cell for cell in r] for r in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *guarded])
    write_atomically(path, text.getvalue().encode())


def _read_csv(path: Path, columns: list[str]) -> list[list[str]]:
    # A config with a long list in it is one cell, of more than the 131,072 characters that csv allows.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [[row[name].removeprefix("'") for name in columns] for row in csv.DictReader(file)]
    finally:
        csv.field_size_limit(limit)
