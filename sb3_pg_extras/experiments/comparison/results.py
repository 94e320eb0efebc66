"""Finished runs, and the CSV files that hold them."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, repeat
from pathlib import Path
from typing import Any, get_type_hints

from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.persistence.files import write_atomically

RESULTS, CURVES, EVALUATIONS = "results.csv", "curves.csv", "evaluations.csv"
#: The most points that a run's curve has.
CURVE_POINTS = 50
#: A spreadsheet reads a cell that starts like this as a formula, so it gets a quote in front. Reading removes one
#: quote, so text that starts with a quote gets another.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Run:
    """One algorithm, trained on one env with one seed. All but the lists are the columns of ``results.csv``.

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
    :param curve_episodes: For each row of ``curve``, the training episodes so far. Empty if they were not recorded.
    :param eval_curve: With ``eval_freq``, rows of env steps, seconds, the score then, and the training episodes so far
    :param sweep: The swept keys with this run's values, as JSON
    :param model: The path of the final model's zip, if it was kept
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
    curve_episodes: list[int] = field(default_factory=list)
    eval_curve: list[list[float]] = field(default_factory=list)
    sweep: str = "{}"
    model: str = field(default="", compare=False)


@dataclass(frozen=True)
class RunWithModel:
    """A run with its model's files by their paths in a run folder. They travel as bytes, since no disk is shared."""

    run: Run
    files: dict[str, bytes]


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result: one line, and the traceback if there was an exception."""

    cause: str
    traceback: str = ""


Outcome = Run | RunWithModel | Failure

_COLUMNS = [column.name for column in fields(Run) if "curve" not in column.name]
_CURVE_COLUMNS = ["algorithm", "env", "seed", "steps", "train_seconds", "episode_return", "episodes"]
#: The columns that a folder may lack, with what stands in for them.
_OPTIONAL = {"episodes": "", "sweep": "{}", "model": ""}


def write_results(runs: Sequence[Run], folder: Path) -> None:
    """Write ``results.csv`` and ``curves.csv`` in a folder, and ``evaluations.csv`` if any run has such a curve."""
    points = (
        [run.algorithm, run.env, run.seed, *point, episodes]
        for run in runs
        for point, episodes in zip(run.curve, chain(run.curve_episodes, repeat("")), strict=False)
    )
    _write_csv(folder / CURVES, _CURVE_COLUMNS, points)
    if evaluations := [[run.algorithm, run.env, run.seed, *point] for run in runs for point in run.eval_curve]:
        _write_csv(folder / EVALUATIONS, _CURVE_COLUMNS, evaluations)
    # A model's path is written from the folder, so that the folder can be moved.
    rows = (vars(run) | {"model": run.model and Path(os.path.relpath(run.model, folder)).as_posix()} for run in runs)
    _write_csv(folder / RESULTS, _COLUMNS, ([row[name] for name in _COLUMNS] for row in rows))


def read_results(*folders: str | Path) -> list[Run]:
    """Return the runs of one or more comparisons, from their CSV files alone."""
    runs, types = [], get_type_hints(Run)
    for folder in map(Path, folders):
        with blame(f"{folder} does not hold the CSV files of sb3-pg compare"):
            curves = _read_curves(folder / CURVES)
            evaluations = _read_curves(folder / EVALUATIONS) if (folder / EVALUATIONS).is_file() else {}
            for row in _read_csv(folder / RESULTS, _COLUMNS):
                cells = {name: types[name](cell) for name, cell in zip(_COLUMNS, row, strict=True)}
                points = curves.get(tuple(row[:3]), [])
                cells |= {
                    "curve": [point[:3] for point in points],
                    "curve_episodes": [point[3] for point in points if point[3] is not None],
                    "eval_curve": evaluations.get(tuple(row[:3]), []),
                    "model": _find_model(folder, cells["model"]),
                }
                runs.append(Run(**cells))
    return runs


def _read_curves(path: Path) -> Mapping[tuple[str, ...], list[list[Any]]]:
    """Return the points of each algorithm, env and seed."""
    curves = defaultdict(list)
    for *run, steps, seconds, value, episodes in _read_csv(path, _CURVE_COLUMNS):
        curves[tuple(run)].append([int(steps), float(seconds), float(value), int(episodes) if episodes else None])
    return curves


def _find_model(folder: Path, name: str) -> str:
    # Reports that were moved aside, as to earlier_1, leave their models in the folder above.
    return next((str(path) for path in (folder / name, folder / ".." / name) if path.is_file()), "")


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
            rows = (_OPTIONAL | row for row in csv.DictReader(file))
            return [[row[name].removeprefix("'") for name in columns] for row in rows]
    finally:
        csv.field_size_limit(limit)
