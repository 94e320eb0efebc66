"""The values of a sweep: their checks, and how they are spelled in a contender's name."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sb3_pg_extras.experiments.errors import blame, expect

#: Refuses a range or an array of millions before it is copied.
MAX_VALUES = 1000


def check_sweep(sweep: Mapping[str, Collection[Any]], hyperparams: Collection[str]) -> dict[str, list[Any]]:
    """Return a sweep with a list of plain values for each key. ``hyperparams`` are the keys that are fixed."""
    example = 'as in {"gamma": [0.9, 0.99]}'
    expect("sweep", sweep, Mapping, f"give a dictionary of lists, {example}")
    checked = {}
    for key, values in sweep.items():
        if not isinstance(values, Collection) or isinstance(values, str | bytes | Mapping) or len(values) == 0:
            raise ValueError(f"sweep: {key!r} has no list of values; give one, {example}")
        if len(values) > MAX_VALUES:
            raise ValueError(f"--sweep: {key!r} has {len(values):,} values; give at most {MAX_VALUES:,}")
        if key in hyperparams:
            raise ValueError(f"{key!r} is in both --sweep and --hyperparams; keep one")
        checked[key] = [value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values]
        with blame(f"sweep: {key} is recorded, so use only numbers, text and lists, and a class's import path"):
            json.dumps(checked[key])
    return checked


def spell(value: Any) -> str:
    """Return a value much as it is typed after ``--sweep``."""
    if isinstance(value, dict):
        return "dict(" + ", ".join(f"{key}={spell(item)}" for key, item in value.items()) + ")"
    return value if isinstance(value, str) else repr(value)


def name_suffix(sweep: str, but: str | None = None) -> str:
    """Return what a run's ``sweep`` adds to its name, such as ``, gamma=0.9``. The key ``but`` is left out."""
    return "".join(f", {key}={spell(value)}" for key, value in json.loads(sweep).items() if key != but)
