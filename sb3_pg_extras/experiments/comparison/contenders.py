"""Who takes part in a comparison: the algorithms, each with its share of the settings and of the sweeps."""

import json
import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from sb3_pg_extras.experiments.comparison.sweeps import check_sweep, name_suffix
from sb3_pg_extras.experiments.config.hyperparams import RUN_KEYS, only, without
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo, keywords
from sb3_pg_extras.experiments.errors import expect
from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.registry import ALGORITHMS

logger = logging.getLogger(__name__)

#: Each contender is built once before training and gets a line in the plots. A larger grid is rarely meant.
MAX_CONTENDERS = 1000


@dataclass(frozen=True)
class Contender:
    """An algorithm with settings of its own, which go before those that the comparison gives to all.

    :param algo: A zoo key, ``trpo`` for our TRPO, or ``package:Class``
    :param name: Its name in the results. The default is the class's name for ours, and ``package:Class`` for others.
    :param conf_file: A yaml file in the zoo's layout
    :param hyperparams: Keys that replace the entry's
    :param defaults: Use no config, not even the shipped one
    :param sweep: Keys with a list of values each. Every combination takes part, under the name with the values added.
    """

    algo: str
    name: str | None = None
    conf_file: str | Path | None = None
    hyperparams: Mapping[str, Any] = field(default_factory=dict)
    defaults: bool = False
    sweep: Mapping[str, Collection[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        expect("a contender's name", self.name, str | None, "give text")
        expect("a contender's hyperparams", self.hyperparams, Mapping, "give a dictionary of keywords")
        vars(self)["sweep"] = check_sweep(self.sweep, self.hyperparams)

    @property
    def label(self) -> str:
        algo = canonical_algo(self.algo)
        return self.name or ALGORITHMS.get(algo, algo)


def share_settings(
    contenders: Sequence[Contender],
    conf_file: str | Path | None,
    hyperparams: Mapping[str, Any],
    sweep: Mapping[str, Collection[Any]],
    defaults: bool,
) -> list[Contender]:
    """Return the contenders with the settings that were given to all.

    A key goes to the algorithms that take it. A file is never split, since its values were tuned together.
    """
    refuse_repeats([contender.label for contender in contenders], "keep one, or in Python give each Contender a name")
    sweep = check_sweep(sweep, hyperparams)
    fixed = _keys_taken(contenders, hyperparams, "--hyperparams")
    swept = _keys_taken(contenders, sweep, "--sweep")
    for key in sweep:
        takers = [contender for contender, keys in zip(contenders, swept, strict=True) if key in keys]
        if all(key in contender.hyperparams or key in contender.sweep for contender in takers):
            raise ValueError(f"--sweep: every algorithm that takes {key!r} has a setting of its own for it; drop one")
    shared = []
    for contender, fixed_keys, swept_keys in zip(contenders, fixed, swept, strict=True):
        if not (contender.conf_file or contender.defaults):
            contender = replace(contender, conf_file=conf_file, defaults=defaults)
        if contender.conf_file and contender.defaults:
            raise ValueError(
                f"{contender.label} is given both --defaults and the config {contender.conf_file}; drop one"
            )
        _keys_taken([contender], contender.sweep, f"--sweep for {contender.label}")
        its_values = {**without(only(hyperparams, fixed_keys), contender.sweep), **contender.hyperparams}
        its_sweep = {**without(only(sweep, swept_keys), contender.hyperparams), **contender.sweep}
        shared.append(replace(contender, hyperparams=its_values, sweep=its_sweep))
    return shared


def _keys_taken(contenders: Sequence[Contender], given: Collection[str], flag: str) -> list[set[str]]:
    """Return the keys that each contender takes. Refuse a given key that none takes, and warn if only some do."""
    listed = [keywords(algorithm_class(canonical_algo(contender.algo))) for contender in contenders]
    taken = [{*RUN_KEYS, *(given if names is None else names)} for names in listed]
    for key in given:
        lacking = [contender.label for contender, keys in zip(contenders, taken, strict=True) if key not in keys]
        if len(lacking) == len(contenders):
            raise ValueError(f"{flag}: no algorithm here takes {key!r}; {suggestion(key, set().union(*taken))}")
        if lacking:
            logger.warning("%s: %r is not a key of %s, so it goes only to the rest", flag, key, " or ".join(lacking))
    return taken


def expand_sweeps(contenders: Sequence[Contender]) -> list[Contender]:
    """Return a contender for each point of each one's grid. The sweep of each has one value for each key."""
    size = sum(math.prod(map(len, contender.sweep.values())) for contender in contenders)
    if size > MAX_CONTENDERS:
        remedy = "give fewer values, or sweep the keys one after the other"
        raise ValueError(f"--sweep makes {size:,} contenders, and the limit is {MAX_CONTENDERS:,}; {remedy}")
    expanded = []
    for contender in contenders:
        for values in product(*contender.sweep.values()):
            point = dict(zip(contender.sweep, values, strict=True))
            name = contender.label + name_suffix(json.dumps(point))
            expanded.append(replace(contender, name=name, sweep={key: [value] for key, value in point.items()}))
    refuse_repeats([contender.label for contender in expanded], "keep one")
    return expanded


def refuse_repeats(names: Sequence[str], remedy: str) -> None:
    """Raise a ``ValueError`` for the first name that occurs twice."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{repeated[0]} is given twice; {remedy}")
