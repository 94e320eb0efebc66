"""From the runs on several envs to normalised scores, and the figures that compare the algorithms across them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from sb3_pg_extras.experiments.comparison.aggregates import (
    aggregate_iqm,
    normalize_scores,
    performance_profile,
    probability_of_improvement,
    seeds_needed,
    stratified_interval,
)
from sb3_pg_extras.experiments.comparison.groups import group_runs
from sb3_pg_extras.experiments.comparison.intervals import Ends
from sb3_pg_extras.experiments.comparison.results import Run
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.hints import nearest

#: For each env, the returns that count as 0 and as 1.
References = Mapping[str, tuple[float, float]]
#: Up to this many algorithms, every pair is reported. Twelve would make 66 pairs, which nobody reads.
MAX_FOR_ALL_PAIRS = 5


@dataclass(frozen=True)
class Aggregate:
    """The normalised scores of a comparison. A method gives a figure with its 95% interval, or with None for that.

    :param scores: For each algorithm, best first, an array of its seeds' scores for each env
    :param references: For each env, the returns that count as 0 and as 1
    :param is_default_scale: Those are the worst and the best run's, not the user's
    :param left_out: The algorithms that have no run on some env
    """

    scores: dict[str, list[np.ndarray]]
    references: dict[str, tuple[float, float]]
    is_default_scale: bool
    left_out: list[str]

    def iqm(self, name: str) -> tuple[float, Ends | None]:
        """Return an algorithm's interquartile mean over the runs of all envs."""
        return float(aggregate_iqm(self.scores[name])), stratified_interval(aggregate_iqm, self.scores[name])

    def profile(self, name: str, thresholds: ArrayLike) -> tuple[np.ndarray, Ends | None]:
        """Return the share of an algorithm's runs that score above each threshold."""
        statistic = partial(performance_profile, thresholds=thresholds)
        return statistic(self.scores[name]), stratified_interval(statistic, self.scores[name], n_resamples=2000)

    def improvement(self, name: str, other: str) -> tuple[float, Ends | None]:
        """Return the chance that a run of one algorithm beats a run of another, on a random env."""
        both = self.scores[name], self.scores[other]
        return float(probability_of_improvement(*both)), stratified_interval(probability_of_improvement, *both)

    def pairs(self) -> list[tuple[str, str]]:
        """Return the pairs that the reports show: all of them, or among many algorithms the best with each other."""
        best, *others = self.scores
        if len(self.scores) <= MAX_FOR_ALL_PAIRS:
            return list(combinations(self.scores, 2))
        return [(best, other) for other in others]

    def notes(self) -> list[str]:
        """Return the sentences that a reader of the figures needs: the scale, and what is missing."""
        source = "the worst and the best run here" if self.is_default_scale else "the given reference scores"
        scales = "; ".join(f"{env} from {low:.6g} to {high:.6g}" for env, (low, high) in self.references.items())
        notes = [f"On each env, 0 and 1 stand for {source}: {scales}."]
        if flat := [env for env, (low, high) in self.references.items() if low == high]:
            notes.append(f"All runs on {', '.join(flat)} have the same return, which counts as 0.5.")
        counts, needed = (
            {len(task) for scores in self.scores.values() for task in scores},
            seeds_needed(len(self.references)),
        )
        if len(counts) > 1:
            notes.append("The numbers of seeds differ. Each env has the same weight, and failed runs do not count.")
        if self.left_out:
            notes.append(f"Left out for lack of a run on some env: {'; '.join(self.left_out)}.")
        limit = f", and need {needed} seeds on each" if min(counts) < needed else ""
        return [*notes, f"The 95% intervals are from a bootstrap over seeds, stratified by env{limit}."]


def complete_contenders(runs: Sequence[Run]) -> list[str]:
    """Return the algorithms that have a run on every env."""
    first, *others = group_runs(runs).values()
    return [name for name in first if all(name in groups for groups in others)]


def check_references(reference_scores: References, envs: Collection[str]) -> dict[str, tuple[float, float]]:
    """Return the reference scores of these envs. Those of other envs are ignored, so one table can serve a suite."""
    expect("reference_scores", reference_scores, Mapping, 'give a dictionary, as in {"CartPole-v1": (20, 500)}')
    checked = {}
    for env in envs:
        if env not in reference_scores:
            near_miss = nearest(env, map(str, reference_scores.keys() - set(envs)))
            remedy = f"is {near_miss!r} meant for it?" if near_miss else "give them for every env, or for none"
            raise ValueError(f"--reference-scores has none for {env}; {remedy}")
        with blame(f"--reference-scores: {env} needs two numbers, the returns that count as 0 and as 1"):
            low, high = map(float, reference_scores[env])
        if not -math.inf < low < high < math.inf:
            raise ValueError(
                f"--reference-scores: {env} has {low:g} and {high:g}; give a finite low, then a higher one"
            )
        checked[env] = low, high
    return checked


def aggregate(runs: Sequence[Run], reference_scores: References | None = None) -> Aggregate:
    """Put the final returns of all envs on one scale.

    :param runs: From ``compare`` or ``read_results``
    :param reference_scores: For each env, the returns that count as 0 and as 1, such as a random and an expert
        policy's. The default is the lowest and the highest final return of any of the runs on that env.
    """
    if not (names := complete_contenders(runs)):
        raise ValueError("no algorithm has a finished run on every env; leave out the runs of the envs that some lack")
    returns = {
        env: {name: [run.final_return for run in group] for name, group in groups.items()}
        for env, groups in group_runs(runs).items()
    }
    if reference_scores is None:
        references = {env: (min(map(min, on.values())), max(map(max, on.values()))) for env, on in returns.items()}
    else:
        references = check_references(reference_scores, returns)
    scores = {name: [normalize_scores(returns[env][name], *references[env]) for env in returns] for name in names}
    ranked = dict(sorted(scores.items(), key=lambda item: -float(aggregate_iqm(item[1]))))
    left_out = [name for name in dict.fromkeys(run.algorithm for run in runs) if name not in scores]
    return Aggregate(ranked, references, reference_scores is None, left_out)
